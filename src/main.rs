//! Starts without Rust's runtime, which would ignore SIGPIPE and reopen closed standard
//! descriptors. The command has to inherit both as the caller left them.
#![no_main]

#[allow(unsafe_code)]
// SAFETY: `no_main` leaves this as the only `main` symbol.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    fenced::main()
}
