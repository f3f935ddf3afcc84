mod deadline;
mod dispositions;
pub mod probe;
pub mod pty;
mod world;

use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use deadline::Finish;
pub use world::{Mode, World, snapshot};

pub const FENCED: &str = env!("CARGO_BIN_EXE_fenced");
/// Only a test that is failing waits this long. Emulated kernels are slow.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Ran {
    pub status: std::process::ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(!self.status.success() && self.status.code() != Some(125), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn succeeds_silently(self) -> Self {
        assert_eq!((self.status.code(), &*self.stderr), (Some(0), ""), "{self:#?}");
        self
    }

    /// Finds `words` on stderr, wherever the card's lines break.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.flat_stderr().contains(words), "no {words:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.flat_stderr().contains(words), "{words:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "{self:#?}");
        self
    }

    /// Finds `words` on stdout.
    #[track_caller]
    pub fn lists(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn has_no_card(self) -> Self {
        self.never_says("fenced: blocked")
    }

    fn flat_stderr(&self) -> String {
        self.stderr.split_whitespace().filter(|&word| word != "│").collect::<Vec<_>>().join(" ")
    }
}

pub trait Run {
    fn run(&mut self) -> Ran;
    /// For output that need not be text.
    fn raw_output(&mut self) -> Output;
    /// Runs it with `-c LINE`.
    fn line(&mut self, line: &str) -> Ran;
    /// Starts it with `-c LINE`, and with its output piped.
    fn start(&mut self, line: &str) -> Child;
    /// Runs it with this on stdin.
    fn fed(&mut self, input: &str) -> Ran;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        self.raw_output().into()
    }

    fn raw_output(&mut self) -> Output {
        let started = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        started.unwrap_or_else(|error| panic!("{self:?}: {error}")).output_in_time()
    }

    fn line(&mut self, line: &str) -> Ran {
        self.args(["-c", line]).run()
    }

    fn start(&mut self, line: &str) -> Child {
        self.args(["-c", line]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn fed(&mut self, input: &str) -> Ran {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap();
        // It may exit without reading.
        let _ = std::io::Write::write_all(&mut child.stdin.take().unwrap(), input.as_bytes());
        child.output_in_time().into()
    }
}

/// A process of the test's own, which ends when this is dropped.
pub struct Victim(pub Child);

impl Victim {
    pub fn new() -> Self {
        use std::os::unix::process::CommandExt;
        Self(Command::new("cat").stdin(Stdio::piped()).process_group(0).spawn().unwrap())
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    /// Ends it by closing its stdin. A fatal signal sent earlier would have got there first.
    pub fn was_signalled(mut self) -> bool {
        drop(self.0.stdin.take());
        !self.0.status_in_time().success()
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The first letter of `ps`'s state, or `None` for a process that has gone.
pub fn state_of(pid: &str) -> Option<char> {
    let listed = Command::new("ps").args(["-o", "state=", "-p", pid.trim()]).run();
    listed.stdout.trim().chars().next().filter(|&state| state != 'Z')
}

/// Whether a test that needs something this machine lacks must be skipped. CI skips nothing.
#[must_use]
pub fn lacks(what: &str, is_there: bool) -> bool {
    if !is_there {
        assert!(
            std::env::var_os("CI").is_none(),
            "a test cannot be skipped in CI; it needs {what}"
        );
        eprintln!("skipped: needs {what}");
    }
    !is_there
}

#[must_use]
pub fn lacks_program(name: &str) -> bool {
    lacks(name, Command::new("sh").line(&format!("command -v {name}")).status.success())
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Whether undo has only the scanning recorder, as on macOS.
pub fn always_scans() -> bool {
    cfg!(target_os = "macos") || std::env::var_os("FENCED_TEST_SCAN").is_some()
}
