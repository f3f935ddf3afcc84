//! Tells the command's pseudo-terminals from the user's other windows.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::caller::Caller;
use crate::linux::proc::{self, Fields, Stat};

/// A terminal is the command's if it controls the caller, or a fenced process holds its master.
pub fn is_ours(path: &Path, caller: &Caller) -> bool {
    let Some(index) = path.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()) else {
        // `ptmx`, which makes new ones.
        return true;
    };
    let controls =
        |process: Stat| path.metadata().is_ok_and(|device| device.rdev() == process.terminal);
    Stat::of(caller.thread).is_some_and(controls)
        || holds_master(caller.thread, index)
        || proc::descendants().iter().any(|process| holds_master(process.pid, index))
}

fn holds_master(pid: i32, index: u32) -> bool {
    let is_master = |fd: &i32| {
        std::fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|file| file.ends_with("ptmx"))
    };
    proc::numbered_entries(format!("/proc/{pid}/fd")).filter(is_master).any(|fd| {
        Fields::read(pid, &format!("fdinfo/{fd}")).and_then(|info| info.number("tty-index", 0))
            == Some(index)
    })
}
