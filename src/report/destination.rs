//! Where `--report` goes. It may lie outside the fence, or behind links that the command controls.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, UnlinkatFlags, access, unlinkat};

use super::json::Heading;
use crate::config::{Host, Masker, Policy, lies_in_temp};
use crate::error::{Context, Error, Result};
use crate::rules::Action;
use crate::rules::paths::is_within;
use crate::sys::fs::{Dir, open_no_links, random_word};
use crate::sys::paths::Origin;
use crate::sys::thread::Broker;

pub enum Destination {
    /// A descriptor, device or FIFO, opened at once.
    Stream(File),
    /// Made in one step at the end.
    File(PathBuf),
}

pub enum Writer {
    Stream(File),
    /// Making a file takes rights on its folder, which the monitor does not get.
    File(Broker<Vec<u8>, Result<()>>),
}

/// Says whether a fenced command can make an entry at a path.
type IsExposed<'a> = &'a dyn Fn(&Path) -> bool;

impl Destination {
    /// A bad path is found here, before the command runs. An earlier run's report is removed.
    pub fn open(path: &Path, policy: &Policy) -> Result<Self> {
        Self::open_in(path, &policy.host, &|at| policy.allows(Action::Create, at))
    }

    fn open_in(path: &Path, host: &Host, is_exposed: IsExposed) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(Error::new("--report takes a file").hint("for stdout, give /dev/stdout"));
        }
        if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|at| path.starts_with(at))
        {
            return File::options().append(true).open(path).map(Self::Stream).context(step(path));
        }
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || host.working_dir.join(path).symlink_metadata().is_ok_and(|found| found.is_dir());
        let path = &if is_folder { path.join(new_name()) } else { path.to_owned() };
        let file = locate_in(path, host, is_exposed)?;
        if file
            .symlink_metadata()
            .is_ok_and(|found| found.file_type().is_fifo() || found.file_type().is_char_device())
        {
            let opened = open_no_links(&file, OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NOCTTY);
            return opened.map(|stream| Self::Stream(stream.into())).context(step(path));
        }
        let folder = file.ancestors().skip(1).find(|above| above.exists()).unwrap_or(&file);
        let is_usable =
            if folder.is_dir() { access(folder, AccessFlags::W_OK) } else { Err(Errno::ENOTDIR) };
        is_usable
            .context(step(path))
            .map_err(|error| error.hint("name a file in a folder that you can write"))?;
        if let Ok((folder, name)) = Dir::holding(&file) {
            let _ = unlinkat(folder, name, UnlinkatFlags::NoRemoveDir);
        }
        Ok(Self::File(path.to_owned()))
    }

    pub(super) fn into_writer(self, policy: &Arc<Policy>) -> Result<Writer> {
        let (path, policy) = match self {
            Self::Stream(stream) => return Ok(Writer::Stream(stream)),
            Self::File(path) => (path, policy.clone()),
        };
        let write =
            move |json: Vec<u8>| write_file(&locate(&path, &policy)?, &json).context(step(&path));
        Broker::start(write).map(Writer::File).context("cannot start a thread")
    }
}

impl Writer {
    pub fn write(&self, json: Vec<u8>) -> Result<()> {
        match self {
            Self::Stream(stream) => (&*stream).write_all(&json).context("cannot write the report"),
            Self::File(broker) => broker.call(json).context("cannot write the report")?,
        }
    }
}

/// For a run that has failed with no policy to go by. If this fails too, the first error says enough.
pub fn report_failure(
    path: &Path,
    error: &Error,
    command: &[OsString],
    started: SystemTime,
    host: &Host,
) {
    let json =
        Heading { command, started, policy: None, masker: &Masker::new(host) }.of_failure(error);
    let is_exposed = |at: &Path| is_within(at, &host.working_dir) || lies_in_temp(at, host);
    match Destination::open_in(path, host, &is_exposed) {
        Ok(Destination::Stream(mut stream)) => _ = stream.write_all(&json),
        Ok(Destination::File(path)) => {
            _ = locate_in(&path, host, &is_exposed).map(|file| write_file(&file, &json))
        }
        Err(_) => {}
    }
}

/// The names sort by time.
fn new_name() -> String {
    format!("fenced-{}-{}.json", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S"), random_word())
}

fn write_file(file: &Path, json: &[u8]) -> std::io::Result<()> {
    let (folder, name) = file.parent().zip(file.file_name()).ok_or(Errno::EISDIR)?;
    Dir::create(folder, 0o777)?.replace(name, json, 0o666)
}

fn step(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

/// Resolves all but the last name. A link that a command could have made must not lead out.
pub(super) fn locate(path: &Path, policy: &Policy) -> Result<PathBuf> {
    locate_in(path, &policy.host, &|at| policy.allows(Action::Create, at))
}

fn locate_in(path: &Path, host: &Host, is_exposed: IsExposed) -> Result<PathBuf> {
    let mut planted = None;
    let file = Origin::at(&host.working_dir)
        .walk(path, false, |link, target| {
            if is_exposed(link) {
                planted = Some(link.to_owned());
            }
            Ok::<_, Errno>(target)
        })
        .context(step(path))?;
    match planted {
        Some(link) if !is_exposed(&file) => {
            let why =
                format!("{}: the link {} leads outside the fence", step(path), link.display());
            Err(Error::new(why).hint("give --report the real path"))
        }
        _ => Ok(file),
    }
}
