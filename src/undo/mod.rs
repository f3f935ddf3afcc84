//! Keeps what a command destroys inside the fence, and brings it back. See `docs/undo.md`.
//!
//! A recorder (`record`) writes a log of calls into the `store`. `versions` works out what really
//! changed, `slices` divides that into records, and `loss` says which of them to announce. A `view`
//! merges records, and `restore` takes a view back.
#![forbid(unsafe_code)]

mod announce;
pub mod expiry;
mod finalize;
mod git;
mod history;
mod loss;
mod overlap;
mod record;
mod records;
pub mod restore;
mod session;
mod slices;
pub mod space;
mod store;
mod tree;
mod versions;
mod view;

pub use finalize::interest;
pub use git::repositories;
pub use history::History;
pub use record::snapshot::{self, Snapshots};
pub use records::Record;
pub use session::{Session, method};
pub use store::{Change, Content, Head, Kind, Origin, Store, Time, is_shelf_of, try_lock};
pub use tree::Tree;
pub use view::View;
