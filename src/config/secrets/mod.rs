//! Keeps credentials from a command, and leaves it the settings that they stand in.

mod mask;
mod project;
mod redact;
pub mod remembered;
mod tokens;
mod variables;

pub use mask::Masker;
pub use project::{in_project, is_secret_file};
pub use redact::{Redacted, holds_secret, redact};
pub use variables::{Withheld, withheld_variables};
