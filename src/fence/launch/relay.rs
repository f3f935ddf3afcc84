//! Passes an unobserved command's stderr through, reading it for signs of blocks.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::sys::stat::fstat;
use nix::unistd::{dup2_stderr, dup2_stdout};

use crate::error::{Context, Result};
use crate::fence::dispatch::Dispatch;
use crate::sys::descriptors::{is_inherited, wait_readable};

const CHUNK: usize = 16 * 1024;
const LONGEST_LINE: usize = 8192;
/// The largest pipe holds 1 MiB. A leftover that keeps writing must not hold up the exit.
const MOST_CHUNKS_TO_DRAIN: usize = 1024 * 1024 / CHUNK;

pub struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    /// After `2>&1` both streams take the pipe, which keeps their lines in order.
    carries_stdout: bool,
}

pub struct Relay(Arc<Mutex<Option<StreamState>>>);

struct StreamState {
    from: Arc<PipeReader>,
    to: File,
    /// The line that has not ended yet.
    line: Vec<u8>,
    dispatch: Arc<Dispatch>,
}

impl Pipe {
    /// `None` for a terminal, which the command must keep, and for a closed stderr.
    pub fn for_stderr() -> Result<Option<Self>> {
        if io::stderr().is_terminal() || !is_inherited(io::stderr().as_fd()) {
            return Ok(None);
        }
        let (reader, writer) = io::pipe().context("cannot make a pipe")?;
        let identity =
            |found: nix::Result<libc::stat>| found.map(|file| (file.st_dev, file.st_ino));
        let carries_stdout = is_inherited(io::stdout().as_fd())
            && identity(fstat(io::stdout())) == identity(fstat(io::stderr()));
        Ok(Some(Self { reader, writer, carries_stdout }))
    }

    pub fn become_stderr(&self) -> Result<()> {
        if self.carries_stdout {
            dup2_stdout(&self.writer).context("cannot redirect stdout")?;
        }
        dup2_stderr(&self.writer).context("cannot redirect stderr")
    }

    pub fn relay(self, dispatch: &Arc<Dispatch>) -> Result<Relay> {
        dispatch.flags.is_inferred.store(true, SeqCst);
        let to = io::stderr().as_fd().try_clone_to_owned().context("cannot copy stderr")?.into();
        let from = Arc::new(self.reader);
        let flow =
            StreamState { from: from.clone(), to, line: Vec::new(), dispatch: dispatch.clone() };
        let shared = Arc::new(Mutex::new(Some(flow)));
        let relay = Relay(shared.clone());
        let pump = move || {
            let relay = Relay(shared);
            while relay.pass_on().is_some() {
                wait_readable([from.as_fd()], None);
            }
        };
        crate::sys::thread::spawn(pump).context("cannot start a thread")?;
        Ok(relay)
    }
}

impl Relay {
    /// Passes on all that has been written, so that the card comes after it. Returns whether some
    /// process may still write more.
    pub fn drain(&self) -> bool {
        let mut passes = (0..MOST_CHUNKS_TO_DRAIN).map(|_| self.pass_on());
        passes.find(|passed| *passed != Some(true)) != Some(None)
    }

    /// Whether there was anything to pass on, or `None` once either end has closed.
    fn pass_on(&self) -> Option<bool> {
        let mut flow = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let passed = flow.as_mut()?.pass_on();
        if passed.is_none() {
            // Closing the pipe gives the command the SIGPIPE that it would have had.
            *flow = None;
        }
        passed
    }
}

impl StreamState {
    fn pass_on(&mut self) -> Option<bool> {
        if wait_readable([self.from.as_fd()], Some(Duration::ZERO)) == [false] {
            return Some(false);
        }
        let mut chunk = [0; CHUNK];
        let length = (&*self.from).read(&mut chunk).ok()?;
        let bytes: &[u8] = if length == 0 { b"\n" } else { &chunk[..length] };
        let open = length > 0 && write_patiently(&mut self.to, bytes);
        self.scan(bytes);
        open.then_some(true)
    }

    fn scan(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(LONGEST_LINE - self.line.len()));
            if piece.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&self.line);
                if let Some(block) = self.dispatch.classifier.infer(&line) {
                    self.dispatch.denied(block, None);
                }
                self.line.clear();
            }
        }
    }
}

/// False once the reader has gone. Another program may have made the stream non-blocking.
fn write_patiently(to: &mut File, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        match to.write(bytes).map_err(|error| error.kind()) {
            Ok(written) => bytes = &bytes[written..],
            Err(io::ErrorKind::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            Err(io::ErrorKind::Interrupted) => {}
            Err(kind) => return kind != io::ErrorKind::BrokenPipe,
        }
    }
    true
}
