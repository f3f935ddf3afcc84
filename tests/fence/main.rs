//! Drives the real binary. Every victim is a file or process that the test made.

// Some helpers serve only the Linux tests.
#![cfg_attr(target_os = "macos", allow(dead_code, unused_imports))]

mod admission;
mod advice;
mod agents;
mod agreement;
mod caches;
mod card;
mod closed;
mod commands;
mod credentials;
mod files;
mod git;
mod git_config;
mod guide;
mod held;
mod hidden_around;
mod hidden_inside;
#[cfg(target_os = "linux")]
mod hostile;
mod limits;
mod network;
mod patterns;
mod protect;
mod rights;
mod secrets;
mod sockets;
mod support;
mod terminal;
mod trust;
mod undo;
mod wrapper;
mod writes;

#[cfg(target_os = "linux")]
mod ci;
#[cfg(target_os = "linux")]
mod loopback;
#[cfg(target_os = "linux")]
mod refusals;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod syscalls;
#[cfg(target_os = "linux")]
mod traps;
