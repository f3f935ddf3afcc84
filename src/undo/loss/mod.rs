//! Tells a loss from routine work. The result shapes messages and the order of expiry, but never what is kept.

mod checkouts;
mod evidence;
mod interest;
mod judge;
mod overwrite;
mod resets;
mod temp;
mod words;

pub use interest::{Interest, interest, output_folder_of};
pub use judge::{Background, judge};
pub use resets::resets;
