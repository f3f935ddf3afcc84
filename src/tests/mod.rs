//! Tests of the crate as a whole.

mod circles;
mod fuzz;
mod imports;
#[cfg(target_os = "linux")]
pub mod monitor;
