//! When a file was made, if that time stays the same for as long as the file lasts.
//!
//! overlayfs copies what a lower layer has at its first change. The copy keeps the inode number, and
//! gets a new time of birth. No other file can get that number, so what comes from a lower layer needs
//! no time of birth. What is made in the upper layer does need one, since numbers are reused there at
//! once. For a folder the two can be told apart. For a file they cannot.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use super::time::Time;
use crate::sys::os;

struct Overlay {
    device: u64,
    /// What is older than the youngest of these folders is taken to come from a lower layer.
    references: Vec<PathBuf>,
    made: OnceLock<Option<Time>>,
    /// The times that were given out, by inode. Should a lower layer be younger than that, the
    /// ids of its folders still hold for one run.
    given: Mutex<HashMap<u64, Time>>,
}

pub fn of(found: &Metadata) -> Option<Time> {
    let born = created(found);
    match Overlay::holding(found) {
        None => born,
        Some(overlay) if found.is_dir() => overlay.birth_of_folder(found, born?),
        Some(_) => None,
    }
}

fn created(found: &Metadata) -> Option<Time> {
    found.created().ok().map(Time::from)
}

impl Overlay {
    fn holding(found: &Metadata) -> Option<&'static Self> {
        static ALL: LazyLock<Vec<Overlay>> = LazyLock::new(|| {
            let overlay = |(device, references)| Overlay {
                device,
                references,
                made: OnceLock::new(),
                given: Mutex::default(),
            };
            os::overlays().into_iter().map(overlay).collect()
        });
        // Only a filesystem with no disk of its own has the major number 0.
        const MAJOR_BITS: u64 = 0xffff_f000_000f_ff00;
        if found.dev() & MAJOR_BITS != 0 {
            return None;
        }
        ALL.iter().find(|overlay| overlay.device == found.dev())
    }

    fn birth_of_folder(&self, folder: &Metadata, born: Time) -> Option<Time> {
        let youngest =
            || self.references.iter().filter_map(|path| created(&path.metadata().ok()?)).max();
        let made = self.made.get_or_init(youngest);
        let mut given = self.given.lock().unwrap_or_else(PoisonError::into_inner);
        // overlayfs counts one link for a folder that several layers have.
        if folder.nlink() == 1 {
            return given.get(&folder.ino()).copied();
        } else if Some(born) <= *made {
            return None;
        }
        given.insert(folder.ino(), born);
        Some(born)
    }
}
