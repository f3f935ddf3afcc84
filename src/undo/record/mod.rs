//! The two recorders: just in time under a supervisor, and by scanning.

mod journal;
mod live;
mod mirror;
mod recorder;
mod scope;
pub mod snapshot;

use std::path::PathBuf;

pub use journal::Journal;
pub use live::Live;

/// The name of the calling program. Finding it takes time, and most calls need none.
pub type Program<'a> = &'a dyn Fn() -> std::sync::Arc<str>;

/// What a call that is about to proceed may do.
pub enum Deed {
    On(PathBuf, Effect),
    Move { from: PathBuf, to: PathBuf, is_exchange: bool },
    Link { from: PathBuf, to: PathBuf },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Makes it, and fails if it exists.
    Create,
    /// Changes its bytes in place, or makes it.
    Write,
    Remove,
    /// Puts another file in its place, whether or not it exists.
    Replace,
    /// Changes its mode, owner or times.
    Metadata,
}
