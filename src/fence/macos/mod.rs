//! The macOS back end: a generated Seatbelt profile, applied by `sandbox-exec`.
//!
//! All of it is compiled and tested on every host. What needs a Mac is in `sys::macos`.

mod regex;
mod rules;
mod sbpl;

#[cfg(any(target_os = "macos", test))]
mod backend;
#[cfg(any(target_os = "macos", test))]
mod denial;
#[cfg(any(target_os = "macos", test))]
mod log;
#[cfg(any(target_os = "macos", test))]
mod processes;
#[cfg(any(target_os = "macos", test))]
mod proxy;
#[cfg(any(target_os = "macos", test))]
mod stage;
#[cfg(test)]
mod tests;
#[cfg(any(target_os = "macos", test))]
mod tools;
#[cfg(any(target_os = "macos", test))]
mod variables;

#[cfg(any(target_os = "macos", test))]
pub use backend::Seatbelt;
#[cfg(test)]
pub use denial::LoggedDenial;
pub use sbpl::SeatbeltProfile;
