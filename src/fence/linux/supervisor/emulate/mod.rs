//! Makes file calls in the place of the kernel, in a run that hides something in a writable folder.
//!
//! Landlock cannot hide such a file, and another thread can change a path after the supervisor has read
//! it. So no call that could read, empty, move, link or delete a file continues. The supervisor pins what
//! the paths lead to, judges that, and has an opener make the call on the pins.

mod call;
mod domains;
mod opener;
mod perform;
mod waiting;

pub use call::EmulatedCall;
pub use domains::Domains;
pub use perform::{Emulation, Performed};
