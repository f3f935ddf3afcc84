//! What `doctor` finds out about this user's wiring and this project.

mod dangling_hooks;
mod self_test;
mod unbacked_files;

use std::process::{Command, Stdio};

pub use dangling_hooks::{DanglingHook, dangling_hooks};
pub use self_test::{SelfTest, self_test, settings_files};
pub use unbacked_files::{Unbacked, unbacked};

use crate::config::Policy;

/// The output of git, run fenced, since a repository's config can make it run anything.
fn git(policy: &Policy, arguments: &[&std::ffi::OsStr]) -> Option<String> {
    policy.project.git()?;
    let mut command = Command::new(std::env::current_exe().ok()?);
    command.args(["--quiet", "--no-undo", "--timeout", "20s", "--", "git", "--no-optional-locks"]);
    command.args(arguments).current_dir(policy.project.top()).stdin(Stdio::null());
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
