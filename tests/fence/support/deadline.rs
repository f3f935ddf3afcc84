//! Waits that end, so that a fence which hangs fails its test and not the whole suite.

use std::process::{Child, ExitStatus, Output};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Longer than the slowest command of the load tests.
const LONGEST_COMMAND: Duration = Duration::from_secs(600);

pub trait Finish {
    /// Its status, and all that it wrote to its pipes.
    fn output_in_time(self) -> Output;
    fn status_in_time(&mut self) -> ExitStatus;
}

impl Finish for Child {
    #[track_caller]
    fn output_in_time(self) -> Output {
        let (pid, (sender, receiver)) = (Pid::from_raw(self.id() as i32), channel());
        // The rule is for fenced, which counts its threads before it forks.
        #[allow(clippy::disallowed_methods)]
        std::thread::spawn(move || sender.send(self.wait_with_output()));
        let Ok(output) = receiver.recv_timeout(LONGEST_COMMAND) else {
            // The pipes are read before the child is reaped, so the pid is still the child's.
            let _ = kill(pid, Signal::SIGKILL);
            panic!("the command never ended");
        };
        output.unwrap()
    }

    #[track_caller]
    fn status_in_time(&mut self) -> ExitStatus {
        drop(self.stdin.take());
        let started = Instant::now();
        loop {
            if let Some(status) = self.try_wait().unwrap() {
                return status;
            }
            assert!(started.elapsed() < LONGEST_COMMAND, "the command never ended");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
