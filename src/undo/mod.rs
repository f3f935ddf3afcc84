//! Keeps what a command destroys inside the fence, and brings it back. See `docs/undo.md`.
#![forbid(unsafe_code)]

pub mod expiry;
mod finalize;
mod git;
mod ignored;
mod loss;
mod record;
pub mod restore;
mod session;
mod store;
mod tree;

pub use finalize::{Opened, adopt};
use record::Live;
pub use record::snapshot::{self, Snapshots};
pub use session::{Session, not_kept};
pub use store::{Change, Content, Head, Kind, Origin, Record, Store, Time};
pub use tree::Tree;
