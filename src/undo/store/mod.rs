//! Where records live: a shelf for each root in `undo/`, and on it a folder for each record.

mod birth;
pub mod content;
pub mod encoding;
mod format;
mod layout;
pub mod packs;
mod stamp;
mod time;

pub use content::{Content, Kept, Piece, Sum};
pub use format::*;
pub use layout::*;
pub use stamp::{FileId, Kind, Stamp};
pub use time::Time;
