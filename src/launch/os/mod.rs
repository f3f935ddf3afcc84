//! The wrapper's system calls that have no safe form.
#![allow(unsafe_code)]

pub mod descriptors;
pub mod probes;
pub mod process;
pub mod signals;
