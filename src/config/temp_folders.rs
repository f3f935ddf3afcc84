//! The machine's temp folders.

use std::path::Path;

use super::Host;
use crate::rules::paths::{is_below, is_within};

pub const SHARED: [&str; 2] = ["/tmp", "/var/tmp"];
/// POSIX semaphores and message queues live here whatever TMPDIR says, so every mode has them.
pub const ALWAYS: [&str; 2] = ["/dev/shm", "/dev/mqueue"];

/// A home that lies in temp lasts as long as its user does.
pub fn lies_in_temp(path: &Path, host: &Host) -> bool {
    let usual =
        SHARED.iter().chain(&ALWAYS).filter_map(|folder| host.resolve(folder.as_ref()).ok());
    let mut folders = usual.chain(host.path_variable("TMPDIR")).chain(host.system_temp.clone());
    folders.any(|temp| {
        let is_in_home =
            host.home.as_ref().is_some_and(|home| is_within(home, &temp) && is_within(path, home));
        is_below(path, &temp) && !is_in_home
    })
}
