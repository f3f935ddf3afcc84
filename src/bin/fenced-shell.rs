//! The entry point for agents. Like `fenced`, it starts without Rust's runtime.
#![no_main]

#[allow(unsafe_code)]
// SAFETY: `no_main` leaves this as the only `main` symbol.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    fenced::shell_main()
}
