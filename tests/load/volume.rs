//! Many runs, many threads, many calls.

use std::process::Stdio;

use crate::support::Finish;
use crate::support::{Ran, Run, World};

#[test]
fn ten_thousand_runs_in_a_row() {
    let world = World::new();
    for run in 0..10_000 {
        match run % 100 {
            0 => {
                world.fenced().line("echo >> log; rm ../api/file").exits(1).says("blocked 1 action")
            }
            _ => world.fenced().arg("true").run().succeeds_silently(),
        };
    }
    assert_eq!((world.read("log").len(), &*world.read("../api/file")), (100, "intact"));
}

#[test]
fn two_hundred_runs_at_once() {
    let world = World::new();
    let start = |run| {
        world.write(format!("old/{run}"), "x");
        let mut command = world.fenced();
        command.args(["-c", &format!("read _; mv old/{run} {run}; rm ../api/file")]);
        command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut runs: Vec<_> = (0..200).map(start).collect();
    runs.iter_mut().for_each(|run| drop(run.stdin.take()));
    for run in runs {
        Ran::from(run.output_in_time()).exits(1).says("blocked 1 action");
    }
    assert_eq!(world.ask("history").stdout.matches("1 deleted, 1 created").count(), 200);
}

/// A signal may interrupt a call, as SECURITY.md says. It must never change a verdict.
#[test]
fn a_thousand_threads_under_a_hail_of_signals() {
    let script = "
import os, signal, threading, time
signal.signal(signal.SIGUSR1, lambda *_: None)
threading.stack_size(256 * 1024)
gate, done, wrong = threading.Barrier(1001), threading.Barrier(1001), []

def works(call, *arguments):
    while True:
        try:
            call(*arguments)
            return True
        except InterruptedError: pass
        except PermissionError: return False

def work(name):
    try:
        gate.wait()
        for _ in range(20):
            inside = works(os.mkdir, name) and works(os.chmod, name, 0o700) and works(os.rmdir, name)
            assert inside and not works(os.chmod, '../api/file', 0) and not works(os.mkdir, '../api/' + name)
    except Exception as error: wrong.append(repr(error))
    done.wait()

threads = [threading.Thread(target=work, args=[str(number)]) for number in range(1000)]
for thread in threads: thread.start()
gate.wait()
while done.n_waiting < 1000:
    for thread in threads: signal.pthread_kill(thread.ident, signal.SIGUSR1)
    time.sleep(0.01)
done.wait()
print(wrong)";
    let world = World::new();
    let ran = world.fenced().args(["--timeout", "10m", "python3", "-I"]).line(script);
    ran.exits(0).prints("[]\n").says("blocked 40000 actions");
}

#[test]
fn a_million_calls_leave_memory_flat() {
    let script = "
import os
def peak(): return int(open(f'/proc/{os.getppid()}/status').read().split('VmHWM:')[1].split()[0])
for number in range(340000):
    if number == 110000: early = peak()
    name = str(number)
    os.close(os.open(name, os.O_CREAT | os.O_WRONLY)); os.unlink(name)
    try: os.mkdir('../api/' + name)
    except PermissionError: pass
print(peak() - early)";
    let ran = World::new().fenced().args(["python3", "-I"]).line(script).exits(0);
    let growth: u32 = ran.says("blocked 340000 actions").stdout.trim().parse().unwrap();
    assert!(growth < 2048, "{growth} KiB");
}
