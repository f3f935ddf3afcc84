//! Ends a job that runs away: with the machine's memory, processes or disk, past a cap, or with a delete.
//!
//! `watch` samples what is free, and has `usage` look at the command's processes only when that has
//! fallen. `trend` decides whether a job is the cause, and `stop` ends it. `delete` works from the calls
//! that the supervisor sees.

mod delete;
mod stop;
mod trend;
mod usage;
mod watch;
mod written;

pub use delete::DeleteGuard;
pub use stop::Tree;
pub use watch::{LimitWatch, guarded_here};
pub use written::WrittenFiles;
