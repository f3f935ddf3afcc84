//! `fenced`.
#![no_main]

fenced::entry_point!(fenced::main);
