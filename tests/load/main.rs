//! Load and faults: `cargo test --release --test load`. It takes minutes, and needs Linux and python3.
#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports)]
#[path = "../fence/support/mod.rs"]
mod support;

mod faults;
mod volume;
