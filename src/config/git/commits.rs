//! Reads what commits hold. git does the reading, with no command from the repository's config.
//!
//! For a trusted file, each object is checked against its id here. git does not check that, and an
//! earlier fenced command could write the repository.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use gix_hash::ObjectId;

use super::objects::from_hex;
use crate::config::Host;
use crate::config::temp_folders::lies_in_temp;
use crate::rules::paths::is_within;
use crate::sys::descriptors::wait_readable;

const LARGEST_OBJECT: u64 = 64 << 20;
/// Less than the guard has for a whole line, so that a git that hangs is ended and not left behind.
const PATIENCE: Duration = Duration::from_millis(1800);

pub enum Unreadable {
    NoGit,
    NoCommit,
    NoFile,
    Damaged,
}

/// A running `git cat-file`.
pub struct ObjectReader(Child);

impl ObjectReader {
    pub fn start(top: &Path, host: &Host) -> Result<Self, Unreadable> {
        let mut command = git_command(top, host).ok_or(Unreadable::NoGit)?;
        command.args(["cat-file", "--batch"]).current_dir(top);
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        started.map(Self).map_err(|_| Unreadable::NoGit)
    }

    pub fn commit_named(&mut self, name: &str) -> Result<ObjectId, Unreadable> {
        let (id, _) = self.read(&format!("{name}^{{commit}}"))?.ok_or(Unreadable::NoCommit)?;
        // A branch or a tag can be given the name of an id.
        let is_id = name.len() >= 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_id && !id.to_string().starts_with(&name.to_lowercase()) {
            Err(Unreadable::Damaged)
        } else {
            Ok(id)
        }
    }

    /// `path` starts at the top of the checkout.
    pub fn file_in(&mut self, commit: ObjectId, path: &Path) -> Result<Vec<u8>, Unreadable> {
        let text = String::from_utf8_lossy(&self.content(commit)?).into_owned();
        let tree = text.lines().next().and_then(|line| from_hex(line.strip_prefix("tree ")?));
        let mut id = tree.ok_or(Unreadable::Damaged)?;
        for name in path {
            id = entry_in(&self.content(id)?, name.as_encoded_bytes(), id.as_bytes().len())
                .ok_or(Unreadable::NoFile)?;
        }
        self.content(id)
    }

    fn content(&mut self, id: ObjectId) -> Result<Vec<u8>, Unreadable> {
        match self.read(&id.to_string())? {
            Some((found, bytes)) if found == id => Ok(bytes),
            Some(_) => Err(Unreadable::Damaged),
            None => Err(Unreadable::NoFile),
        }
    }

    fn read(&mut self, name: &str) -> Result<Option<(ObjectId, Vec<u8>)>, Unreadable> {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return Err(Unreadable::NoGit);
        };
        // git answers each line in full, and says no more until the next.
        let (mut output, mut header) = (BufReader::new(output), String::new());
        let _ = writeln!(input, "{name}").and_then(|()| output.read_line(&mut header));
        let [id, kind, size] = header.split_whitespace().collect::<Vec<_>>()[..] else {
            return Ok(None);
        };
        let (Some(id), Ok(size @ ..LARGEST_OBJECT)) = (from_hex(id), size.parse::<u64>()) else {
            return Ok(None);
        };
        let mut bytes = vec![0; size as usize + 1];
        output.read_exact(&mut bytes).map_err(|_| Unreadable::Damaged)?;
        bytes.pop();
        let mut hasher = gix_hash::hasher(id.kind());
        hasher.update(format!("{kind} {size}\0").as_bytes());
        hasher.update(&bytes);
        if hasher.try_finalize().ok() == Some(id) {
            Ok(Some((id, bytes)))
        } else {
            Err(Unreadable::Damaged)
        }
    }
}

/// The output of a git command that changes nothing and runs no filter, in `checkout`. `own` is the top of the fenced project.
/// `None` if git fails or takes too long.
pub fn ask_git(words: &[&str], checkout: &Path, own: &Path, host: &Host) -> Option<Vec<u8>> {
    let mut command = git_command(own, host)?;
    command.args(words).current_dir(checkout).stdin(Stdio::null()).stderr(Stdio::null());
    let mut git = command.stdout(Stdio::piped()).spawn().ok()?;
    let output = git.stdout.take().and_then(read_in_time);
    if output.is_none() {
        let _ = git.kill();
    }
    git.wait().ok()?.success().then_some(output?)
}

fn read_in_time(mut pipe: ChildStdout) -> Option<Vec<u8>> {
    let (started, mut bytes, mut block) = (Instant::now(), Vec::new(), vec![0; 64 << 10]);
    loop {
        let left = PATIENCE.checked_sub(started.elapsed())?;
        if wait_readable([pipe.as_fd()], Some(left)) == [true] {
            match pipe.read(&mut block).ok()? {
                0 => return Some(bytes),
                count => bytes.extend(&block[..count]),
            }
        }
    }
}

/// git is kept from fetching and from its file monitor, which would run commands from the repository's config.
fn git_command(top: &Path, host: &Host) -> Option<Command> {
    // A package script has the project's own programs on PATH.
    let folders = host
        .program_folders()
        .iter()
        .filter(|folder| !is_within(folder, top) && !lies_in_temp(folder, host));
    let mut command =
        Command::new(folders.map(|folder| folder.join("git")).find(|program| program.is_file())?);
    command.args(["--no-replace-objects", "-c", "core.fsmonitor=false"]);
    command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "none").env("LC_ALL", "C");
    Some(command)
}

impl Drop for ObjectReader {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Each entry of a tree is a mode, a space, a name, a zero and an id. Links are passed over.
fn entry_in(mut tree: &[u8], wanted: &[u8], id_length: usize) -> Option<ObjectId> {
    loop {
        let label = tree.split_off(..tree.iter().position(|&byte| byte == 0)? + 1)?;
        let (mode, name) = label.split_at(label.iter().position(|&byte| byte == b' ')?);
        let id = tree.split_off(..id_length)?;
        if name[1..name.len() - 1] == *wanted && mode != b"120000" {
            return ObjectId::try_from(id).ok();
        }
    }
}
