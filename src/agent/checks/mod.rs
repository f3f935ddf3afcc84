//! What `doctor` finds out about this user's wiring and this project.

mod doomed;
mod firing;
mod unique;

use std::process::{Command, Stdio};

pub use doomed::{Doomed, doomed};
pub use firing::{Fired, fire};
pub use unique::{Unique, unique};

use crate::policy::Policy;

/// The output of git, run fenced, since a repository's config can make it run anything.
fn git(policy: &Policy, arguments: &[&std::ffi::OsStr]) -> Option<String> {
    policy.project.git()?;
    let mut command = Command::new(std::env::current_exe().ok()?);
    command.args(["--quiet", "--no-undo", "--timeout", "20s", "--", "git", "--no-optional-locks"]);
    command.args(arguments).current_dir(policy.project.top()).stdin(Stdio::null());
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
