//! The operating system: every `unsafe` block, and file access that is safe on hostile trees.
//!
//! Nothing here knows about rules or policy. `os` has the same functions on each system.
#![allow(unsafe_code)]

pub mod capacity;
pub mod descriptors;
pub mod fs;
#[cfg(target_os = "linux")]
pub mod linux;
#[cfg(target_os = "macos")]
pub mod macos;
pub mod net;
pub mod paths;
pub mod precondition;
pub mod probes;
pub mod process;
pub mod signals;
pub mod state;
pub mod thread;

#[cfg(target_os = "linux")]
pub use linux as os;
#[cfg(target_os = "macos")]
pub use macos as os;

/// Defines the C `main` of a `#![no_main]` binary.
///
/// Rust's runtime would ignore SIGPIPE and reopen closed standard descriptors, and the command has
/// to inherit both as the caller left them.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        #[allow(unsafe_code)]
        // SAFETY: `no_main` leaves this as the only `main` symbol.
        #[unsafe(no_mangle)]
        extern "C" fn main() -> std::ffi::c_int {
            $main()
        }
    };
}

/// Runs a function before the test harness starts, so that the test binary can stand in for fenced.
#[cfg(all(test, target_os = "linux"))]
macro_rules! before_tests {
    ($function:ident) => {
        #[allow(unsafe_code)]
        #[used]
        // SAFETY: the loader calls each entry of this section as a C function, which this is.
        #[unsafe(link_section = ".init_array")]
        static BEFORE_TESTS: extern "C" fn() = $function;
    };
}
#[cfg(all(test, target_os = "linux"))]
pub(crate) use before_tests;
