//! The two recorders: just in time under a supervisor, and by scanning.

mod journal;
mod live;
mod mirror;
mod recorder;
mod scanning;
mod scope;
pub mod snapshot;
mod spelling;

use std::sync::Arc;
use std::time::Duration;

pub use journal::Journal;
pub use live::Live;
pub use scanning::Scanning;

use super::records::Record;

/// Content that has stood this long gets a version of its own. The promise is five seconds.
pub const STOOD: Duration = Duration::from_millis(4500);
/// A log is finalized at the first quiet moment after this long, so that it can expire.
const LONG_LOG: Duration = Duration::from_secs(60);

const NOT_COVERED: &str = "this run's undo does not cover it";

/// The name of the calling program. Finding it takes time, and most calls need none.
pub type Program<'a> = &'a dyn Fn() -> Arc<str>;

/// What a recorder has to report.
#[derive(Default)]
pub struct Recorded {
    pub ids: Vec<String>,
    /// Only the records with a loss, since a run may go on for weeks.
    pub losses: Vec<Record>,
    pub warnings: Vec<String>,
}

impl Recorded {
    fn add(&mut self, records: Vec<Record>) {
        let incomplete = records.iter().filter(|record| record.summary.is_incomplete);
        self.warnings.extend(
            incomplete
                .map(|at| format!("warning: undo could not write all of the record {}", at.id)),
        );
        self.ids.extend(records.iter().map(|record| record.id.clone()));
        self.losses.extend(records.into_iter().filter(|record| record.summary.loss.is_some()));
    }
}
