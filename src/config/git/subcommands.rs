//! What git's subcommands do, as far as fenced has to know.

/// These write only what the repository tracks. `clean`, `apply`, `config` and `mv` are not among them.
#[rustfmt::skip]
pub const WRITE_TRACKED_FILES: &[&str] = &[
    "am", "bisect", "checkout", "checkout--worker", "cherry-pick", "clone", "merge", "pull",
    "read-tree", "rebase", "reset", "restore", "revert", "sparse-checkout", "stash", "switch",
];

/// These delete only what git tracks, or a worktree that the user has named.
#[rustfmt::skip]
pub const DELETE_ONLY_THEIR_OWN: &[&str] = &[
    "checkout", "cherry-pick", "merge", "pull", "rebase", "reset", "restore", "revert", "rm", "stash",
    "switch", "worktree",
];

/// These can discard uncommitted work. The others refuse to overwrite it, or merge with it.
#[rustfmt::skip]
pub const DISCARD_WORK: &[&str] = &[
    "checkout", "checkout-index", "clean", "mv", "read-tree", "reset", "restore", "rm", "submodule",
    "submodule--helper", "switch", "worktree",
];

/// These move the branch that is checked out, and start their message in its reflog with their name.
pub const MOVE_THE_CURRENT_BRANCH: &[&str] =
    &["am", "cherry-pick", "commit", "merge", "pull", "rebase", "reset", "revert"];

/// These refresh the index if they can, and carry on if not.
pub const REFRESH_THE_INDEX: &[&str] = &["describe", "diff", "status"];

/// These repack objects and refs, and move no ref. A commit or a fetch can start one in the background.
pub const REPACK: &[&str] = &["gc", "maintenance", "pack-refs"];
