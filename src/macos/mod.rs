//! The macOS back end: a generated Seatbelt profile, applied by `sandbox-exec`.
//!
//! Only `os` needs a Mac. The rest is compiled and tested on every host.

mod rules;
mod sbpl;

#[cfg(any(target_os = "macos", test))]
mod denial;
#[cfg(any(target_os = "macos", test))]
mod launcher;
#[cfg(any(target_os = "macos", test))]
mod log;
#[cfg(target_os = "macos")]
mod os;
#[cfg(any(target_os = "macos", test))]
mod processes;
#[cfg(any(target_os = "macos", test))]
mod stage;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub use denial::Denial;
#[cfg(target_os = "macos")]
pub use launcher::Seatbelt as NativeFence;
#[cfg(target_os = "macos")]
pub use os::{
    ancestors, ask_for_new_record, ask_running_fence, kernel_allows, mechanism, present_pass,
    temp_folders, working_dir_of,
};
pub use sbpl::Profile;
