//! The two recorders: just in time under a supervisor, and by scanning.

mod journal;
mod live;
mod mirror;
mod recorder;
mod scope;
pub mod snapshot;

pub use journal::Journal;
pub use live::Live;

/// The name of the calling program. Finding it takes time, and most calls need none.
pub type Program<'a> = &'a dyn Fn() -> std::sync::Arc<str>;
