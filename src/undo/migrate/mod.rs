//! Turns the records of formats 1 and 2 into format 3, one way. Nothing else reads those formats.
//!
//! An old record is removed only once its successor is on the disk, so a crash means doing it again.
//! One that an older fenced is still writing is left for later.

mod convert;
mod format1;
mod format2;
mod shelf;

pub use shelf::{all, unless_busy};
