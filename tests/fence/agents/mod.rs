//! Coding agents, played by shell lines. `tests/agents` runs the real ones.

mod guard;
mod shell;
mod whole;
mod wiring;
