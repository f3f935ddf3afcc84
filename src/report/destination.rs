//! Where `--report` goes. It may lie outside the fence, or behind links that the command controls.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};

use crate::config::Policy;
use crate::error::{Context, Error, Result};
use crate::rules::Action;
use crate::sys::fs::{Dir, open_no_links};
use crate::sys::paths::Origin;
use crate::sys::thread::Broker;

pub enum Destination {
    /// A descriptor, device or FIFO, opened at once.
    Stream(File),
    /// Replaced in one step at the end.
    File(PathBuf),
}

pub enum Writer {
    Stream(File),
    /// Replacing a file takes rights on its folder, which the monitor does not get.
    File(Broker<Vec<u8>, Result<()>>),
}

impl Destination {
    /// A bad path is found here, before the command runs.
    pub fn open(path: &Path, policy: &Policy) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(Error::new("--report takes a file").hint("for stdout, give /dev/stdout"));
        }
        if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|at| path.starts_with(at))
        {
            return File::options().append(true).open(path).map(Self::Stream).context(step(path));
        }
        let file = locate(path, policy)?;
        match file.symlink_metadata().map(|found| found.file_type()) {
            Ok(kind) if kind.is_fifo() || kind.is_char_device() => {
                let opened =
                    open_no_links(&file, OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NOCTTY);
                return opened.map(|stream| Self::Stream(stream.into())).context(step(path));
            }
            Ok(kind) if kind.is_dir() => return Err(Errno::EISDIR).context(step(path)),
            _ => {}
        }
        access(file.parent().unwrap_or(&file), AccessFlags::W_OK)
            .context(step(path))
            .map_err(|error| error.hint("name a file in a writable folder that exists"))?;
        Ok(Self::File(path.to_owned()))
    }

    pub(super) fn into_writer(self, policy: &Arc<Policy>) -> Result<Writer> {
        let (path, policy) = match self {
            Self::Stream(stream) => return Ok(Writer::Stream(stream)),
            Self::File(path) => (path, policy.clone()),
        };
        let replace = move |json: Vec<u8>| {
            let file = locate(&path, &policy)?;
            let (folder, name) =
                file.parent().zip(file.file_name()).ok_or(Errno::EISDIR).context(step(&path))?;
            // The command may have cleaned the folder away.
            Dir::create(folder, 0o777)
                .and_then(|at| at.replace(name, &json, 0o666))
                .context(step(&path))
        };
        Broker::start(replace).map(Writer::File).context("cannot start a thread")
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

fn step(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

/// Resolves all but the last name. A link that a command could have made must not lead out.
pub(super) fn locate(path: &Path, policy: &Policy) -> Result<PathBuf> {
    let mut planted = None;
    let file = Origin::at(&policy.host.working_dir)
        .walk(path, false, |link, target| {
            if policy.allows(Action::Create, link) {
                planted = Some(link.to_owned());
            }
            Ok::<_, Errno>(target)
        })
        .context(step(path))?;
    match planted {
        Some(link) if !policy.allows(Action::Create, &file) => {
            let why =
                format!("{}: the link {} leads outside the fence", step(path), link.display());
            Err(Error::new(why).hint("give --report the real path"))
        }
        _ => Ok(file),
    }
}
