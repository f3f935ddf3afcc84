//! Keeps what a command destroys inside the fence, and brings it back. See `docs/undo.md`.
//!
//! `observe` writes down what is in the tree before each call, and `record` decides when a step
//! begins. `seal` makes records of a step. `log` gives the difference between the ends of any stretch
//! of them, which a `View` holds and `restore` takes back. `loss` says what is worth announcing.
#![forbid(unsafe_code)]

mod announce;
mod by_session;
mod disk;
pub mod expiry;
mod git;
mod history;
mod log;
mod loss;
mod marks;
mod migrate;
mod observe;
mod pending;
mod record;
mod records;
pub mod restore;
mod seal;
mod selection;
mod session;
pub mod space;
mod store;
mod summary;
mod view;

pub use announce::{LossState, loss_states};
pub use disk::Disk;
pub use git::{Repositories, repositories};
pub use history::History;
pub use log::Change;
pub use loss::{Interest, interest, output_folder_of};
pub use migrate::all as migrate;
pub use observe::refusal;
pub use record::{FileEdit, take_snapshot};
pub use records::Record;
pub use selection::Selection;
pub use session::{Method, Session, method};
pub use store::{Head, Kind, RecordOrigin, Store, Time, is_shelf_of, try_lock};
pub use view::{LostContents, View};
