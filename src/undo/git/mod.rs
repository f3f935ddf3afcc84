//! What undo has to know about git directories, so that it never corrupts one.

mod files;
pub mod refs;
mod reftable;
pub mod restore_rules;
pub mod worktrees;

pub use files::{Repositories, as_it_was, is_own_ref, is_staged_as, repositories};
