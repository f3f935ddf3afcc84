//! The Linux back end: Landlock, a seccomp filter, and a supervisor that answers the filter.

mod backend;
mod bpf;
mod calls;
mod filter;
mod landlock;
mod mode;
mod supervisor;

pub use backend::Linux;
