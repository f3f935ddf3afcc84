//! The log, and what follows from it. Nothing here looks at the disk.
//!
//! A log holds only what was seen: which file a folder's entry named, that file's metadata, and its
//! content. A recorder observes an entry before a call that could change it, and again afterwards. It
//! never says what the call did. `Trees` gives the tree at both ends of any stretch of a log, and
//! `Difference` compares the two. So a failed call, a chain of renames, an exchange, a hard link and a
//! moved folder need no code of their own.

mod difference;
mod identity;
mod observation;
mod part;
mod trees;

pub use difference::{Change, Difference};
pub use observation::{Digest, Entry, Moment, Observation};
pub use part::Part;

#[cfg(test)]
mod tests;
