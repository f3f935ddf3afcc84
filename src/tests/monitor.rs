//! Faults in the monitor, injected as an observer. The test binary stands in for fenced.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;

use crate::fence::events::{Observer, Outcome, PendingCall, Progress};
use crate::sys::{fs, signals, state};

const FAULT: &str = "FENCED_TEST_FAULT";

extern "C" fn act_as_fenced() {
    if std::env::var_os(FAULT).is_some() {
        std::process::exit(crate::main());
    }
}
crate::sys::before_tests!(act_as_fenced);

/// Only test builds have this.
pub fn fault() -> Option<Arc<dyn Observer>> {
    let fault = Fault(std::env::var(FAULT).ok()?);
    if fault.0 == "stray" {
        fault.stray("control");
    }
    Some(Arc::new(fault))
}

struct Fault(String);

impl Fault {
    /// Tries to make, change and remove files in home, and prints how many of those worked.
    fn stray(&self, thread: &str) {
        let home = PathBuf::from(std::env::var_os("HOME").unwrap());
        let worked = [
            std::fs::write(home.join(format!("new-{thread}")), "").is_ok(),
            std::fs::write(home.join(format!("{thread}-1")), "stray").is_ok(),
            std::fs::remove_file(home.join(format!("{thread}-2"))).is_ok(),
            state::create_dir(&home.join(format!("folder-{thread}"))).is_ok(),
        ];
        eprintln!("{thread}: {}", worked.iter().filter(|&&worked| worked).count());
    }

    fn strike(&self, place: &str) {
        match &*self.0 {
            "stray" => self.stray(place),
            stall if stall == place => std::thread::sleep(Duration::from_secs(600)),
            _ => {}
        }
    }
}

impl Observer for Fault {
    fn before_change(&self, call: &PendingCall) -> Progress {
        self.strike(if call.may_be_slow { "worker" } else { "supervisor" });
        Progress::NeedsTime
    }

    fn finished(&self, _: &Outcome) {
        self.strike("main");
    }
}

fn fenced(home: &Path, fault: &str, words: &[&str]) -> Command {
    std::fs::create_dir_all(home.join("project")).unwrap();
    let mut fenced = Command::new(std::env::current_exe().unwrap());
    fenced.current_dir(home.join("project")).env_clear().env("PATH", "/usr/bin:/bin");
    fenced.env("HOME", home).env("TMPDIR", home.join("tmp")).env(FAULT, fault);
    std::fs::create_dir_all(home.join("tmp")).unwrap();
    fenced.args(["--temp", "private"]).args(words).stderr(Stdio::piped());
    fenced
}

#[test]
fn a_stray_write_fails_on_every_thread_of_the_monitor() {
    for (has_state, has_bases) in [(false, true), (true, true), (true, false)] {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        for base in [".cache", ".config", ".local/share", ".local/state"] {
            if has_bases {
                std::fs::create_dir_all(home.join(base)).unwrap();
            }
        }
        if has_state {
            fs::Dir::create(&home.join(".local/state/fenced"), 0o700).unwrap();
        }
        for thread in ["control", "supervisor", "worker", "main"] {
            (1..=2).for_each(|at| std::fs::write(home.join(format!("{thread}-{at}")), "").unwrap());
        }
        let ran = fenced(&home, "stray", &["mkdir", "made"]).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        // While it may have to make `~/.cache` or the like, it can make empty folders.
        let made = u8::from(!has_bases);
        assert_eq!(said, format!("control: 4\nsupervisor: {made}\nworker: {made}\nmain: {made}\n"));
        assert!(
            home.join("project/made").exists() && home.join(".local/state/fenced/undo").exists()
        );
    }
}

#[test]
fn a_stalled_observer_holds_up_neither_a_timeout_nor_a_signal() {
    let mut runs = Vec::new();
    for place in ["supervisor", "worker", "main"] {
        let line = "echo started >&2; (mkdir made &); exec sleep 600";
        for (words, expected) in [
            (&["--timeout", "1s", "-c", line][..], (Some(124), None)),
            (&["-c", line], (None, Some(libc::SIGTERM))),
        ] {
            let home = tempfile::tempdir().unwrap();
            let mut run = fenced(home.path(), place, words).spawn().unwrap();
            run.stderr.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
            expected.1.inspect(|&signal| signals::send(Pid::from_raw(run.id() as i32), signal));
            runs.push((run, expected, home));
        }
    }
    for (run, expected, _home) in runs {
        let status = run.wait_with_output().unwrap().status;
        assert_eq!((status.code(), status.signal()), expected);
    }
}
