//! Every change to fenced's state folder goes through here.
//!
//! The monitor's Landlock domain can name that folder only if it exists, and a run that records
//! nothing must leave nothing in home. So until it exists, a broker makes these calls instead.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::channel;

use nix::fcntl::{AT_FDCWD, AtFlags};

use super::fs::Dir;
use super::thread::Broker;

type StateWork = Box<dyn FnOnce() + Send>;

static BROKER: OnceLock<(PathBuf, Broker<StateWork, ()>)> = OnceLock::new();

/// For a monitor that is about to confine itself while `folder` is missing.
pub fn start_broker(folder: &Path) -> io::Result<()> {
    let _ = BROKER.set((folder.to_owned(), Broker::start(|work: StateWork| work())?));
    Ok(())
}

pub fn create_dir(path: &Path) -> io::Result<()> {
    change([path], |[path]| DirBuilder::new().recursive(true).mode(0o700).create(path))
}

/// Opens a file for writing. A new one is private.
pub fn open(path: &Path, how: fn(&mut OpenOptions) -> &mut OpenOptions) -> io::Result<File> {
    change([path], move |[path]| how(File::options().write(true).mode(0o600)).open(path))
}

pub fn replace(path: &Path, contents: Vec<u8>) -> io::Result<()> {
    change([path], move |[path]| super::fs::replace(path, &contents, 0o600))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    change([from, to], |[from, to]| fs::rename(from, to))
}

/// Gives a file elsewhere a second name here. No link is followed on the way to it.
pub fn link(source: &Path, path: &Path) -> io::Result<()> {
    let (folder, name) = Dir::holding(source)?;
    let name = name.to_owned();
    change([path], move |[path]| {
        Ok(nix::unistd::linkat(folder, &*name, AT_FDCWD, path, AtFlags::empty())?)
    })
}

/// Gives a file of the state folder a second name there.
pub fn share(from: &Path, to: &Path) -> io::Result<()> {
    change([from, to], |[from, to]| fs::hard_link(from, to))
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    change([path], |[path]| fs::remove_file(path))
}

pub fn remove_dir(path: &Path) -> io::Result<()> {
    change([path], |[path]| fs::remove_dir(path))
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    change([path], |[path]| fs::remove_dir_all(path))
}

fn change<const N: usize, T: Send + 'static>(
    paths: [&Path; N],
    call: impl FnOnce([&Path; N]) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let Some((folder, broker)) = BROKER.get() else { return call(paths) };
    let is_inside = |path: &&Path| {
        let rest = path.strip_prefix(folder);
        rest.is_ok_and(|rest| rest.components().all(|step| step != Component::ParentDir))
    };
    if !paths.iter().all(is_inside) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (paths, (reply, answer)) = (paths.map(Path::to_owned), channel());
    broker.call(Box::new(move || _ = reply.send(call(paths.each_ref().map(|at| &**at)))))?;
    answer.recv().map_err(io::Error::other)?
}
