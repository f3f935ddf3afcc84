//! Keeps what a command destroys inside the fence, and brings it back. See `docs/undo.md`.
#![forbid(unsafe_code)]

pub mod expiry;
mod git;
mod ignored;
mod loss;
mod record;
pub mod restore;
mod seal;
mod session;
mod store;
mod tree;

pub use git::tracked;
pub use record::snapshot::{self, Snapshots};
pub use record::{Deed, Effect, Live};
pub use seal::{Opened, adopt};
pub use session::{Ending, Method, Session, not_kept};
pub use store::{Change, Content, Head, Kind, Origin, Record, Store, Time, make_folder};
pub use tree::Tree;
