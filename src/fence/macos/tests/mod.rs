//! What can be checked without a Mac. It tests against the documented behaviour, not the kernel.

mod evaluator;
#[cfg(target_os = "linux")]
mod launches;
mod log_lines;
mod profiles;

use std::path::{Path, PathBuf};

use crate::config::{Host, Policy, Request};

/// Names a folder with stand-ins for `sandbox-exec` and `log`. Only test builds read it.
pub const STAND_INS: &str = "FENCED_TEST_STAND_INS";

#[cfg(target_os = "linux")]
pub fn list_processes() -> Vec<crate::sys::process::ProcessRow> {
    let live = crate::sys::linux::proc::Stat::all().into_iter().filter(|found| !found.is_dead);
    live.map(crate::sys::linux::proc::Stat::into_row).collect()
}

#[cfg(target_os = "linux")]
pub fn is_administrator() -> bool {
    std::env::var_os("MAC").is_none_or(|kind| kind != "standard")
}

#[cfg(target_os = "linux")]
pub fn is_sandboxed() -> bool {
    std::env::var_os("MAC").is_some_and(|kind| kind == "sandboxed")
}

/// A throwaway home, with the project `web` and its sibling `api`.
struct Scratch {
    top: PathBuf,
    _folder: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let top = folder.path().canonicalize().unwrap();
        for inside in ["home/web", "home/api"] {
            std::fs::create_dir_all(top.join(inside)).unwrap();
        }
        Self { top, _folder: folder }
    }

    fn home(&self, path: impl AsRef<Path>) -> PathBuf {
        self.top.join("home").join(path)
    }

    fn policy(&self, request: &Request) -> Policy {
        let variables = [("HOME".into(), self.top.join("home").into())];
        Policy::resolve(request, &[], Host::new(self.home("web"), variables)).unwrap()
    }
}
