//! `fenced-shell`, the entry point for agents.
#![no_main]

fenced::entry_point!(fenced::shell_main);
