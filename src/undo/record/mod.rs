//! Decides when steps begin and end: call by call under a supervisor, or scan by scan.

mod edit;
mod ledger;
mod live;
mod scanning;
mod snapshot;

pub use edit::FileEdit;
pub use ledger::Recorded;
pub use live::Live;
pub use scanning::{Budget, Scanning};
pub use snapshot::take_snapshot;
