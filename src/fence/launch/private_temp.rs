//! A temp folder for one run, which is removed when this is dropped.

use std::path::PathBuf;

use crate::sys::thread::Broker;

pub struct PrivateTemp {
    folder: PathBuf,
    /// The monitor can empty the folder, but removing it takes a right on its parent.
    rmdir: Option<Broker<(), ()>>,
}

impl PrivateTemp {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, rmdir: None }
    }

    pub(super) fn start_broker(&mut self) -> std::io::Result<()> {
        let folder = self.folder.clone();
        self.rmdir = Some(Broker::start(move |()| _ = std::fs::remove_dir(&folder))?);
        Ok(())
    }
}

impl Drop for PrivateTemp {
    fn drop(&mut self) {
        if crate::sys::fs::remove_tree(&self.folder).is_err() {
            self.rmdir.iter().for_each(|rmdir| _ = rmdir.call(()));
        }
    }
}
