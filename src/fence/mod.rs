//! Starts a command and enforces `Rules` on it.
//!
//! `launch` is the same on every system. It reaches Linux or macOS only through [`Backend`], and
//! tells the rest of fenced what happened only through `events`.

mod backend;
mod dispatch;
pub mod events;
mod gap;
mod job;
mod job_table;
pub mod launch;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
pub mod macos;
pub mod net;

pub use backend::{Backend, EnforcementOptions};
pub use limits::guarded_here;
#[cfg(target_os = "linux")]
pub use linux::Linux as Native;
#[cfg(target_os = "macos")]
pub use macos::Seatbelt as Native;
