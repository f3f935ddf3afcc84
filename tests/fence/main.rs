//! Drives the real binary. Every victim is a file or process that the test made.

mod card;
mod closed;
mod support;
mod terminal;
mod wrapper;
mod writes;

#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod syscalls;
