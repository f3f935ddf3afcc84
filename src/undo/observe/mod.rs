//! Looks at the tree and writes down what is there: before each call, or by scanning.

mod baseline;
mod coverage;
mod hard_links;
mod notes;
mod recorder;
mod scan;
mod spelling;
mod step;
mod watch;

pub use baseline::{Baseline, Item, KeepFailure};
pub use notes::{Note, Risk};
pub use recorder::{ObservedCall, Recorder};
pub use scan::{Listing, refusal};
pub use step::{ClosedStep, Obstacle, STOOD, Step, has_stood};
pub use watch::{SLACK, Watch};
