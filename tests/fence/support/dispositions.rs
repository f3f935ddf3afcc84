//! `nohup` and `&` make a process ignore signals, and its children inherit that.
#![allow(unsafe_code)]

use std::sync::Once;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

extern "C" fn do_nothing(_: libc::c_int) {}

/// The tests go on ignoring such signals, by a handler, which their children do not inherit.
pub fn reset_for_children() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
            let handler = SigHandler::Handler(do_nothing);
            let handled = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
            // SAFETY: the handler does nothing, and the earlier action is only put back.
            unsafe {
                let earlier = sigaction(signal, &handled).unwrap();
                if !matches!(earlier.handler(), SigHandler::SigIgn) {
                    sigaction(signal, &earlier).unwrap();
                }
            }
        }
    });
}
