//! Coding agents, played by shell lines. `tests/agents` runs the real ones.

mod guard;
mod shell;
mod stakes;
mod unwatched;
mod whole;
mod wiring;
