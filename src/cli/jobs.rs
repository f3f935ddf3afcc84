//! `fenced jobs`.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::args::JobsArgs;
use super::running::{RunningJob, own_lineage, running_jobs};
use super::{control, print};
use crate::config::{Host, Project, Request, command_line};
use crate::error::{Error, Result};
use crate::fence::Backend;
use crate::sys::os;
use crate::text;

/// After TERM, and again after KILL.
const GRACE: Duration = Duration::from_secs(2);
const MOST_PIDS: usize = 8;

pub fn run<B: Backend>(args: &JobsArgs, request: &Request, host: &Host) -> Result<i32> {
    if cfg!(target_os = "macos") {
        return Err(Error::new("`fenced jobs` needs /proc, which macOS lacks")
            .hint("use `lsof -i` and `ps`"));
    }
    let mut jobs = if host.is_fenced() {
        control::jobs::<B>(&own_lineage()).ok_or_else(|| {
            Error::new("the fence around this command has no supervisor to ask")
                .hint("run `fenced jobs` outside it")
        })?
    } else {
        running_jobs(|_, _| true, &own_lineage(), host)
    };
    if let Some(id) = args.stop {
        return stop(id, &jobs);
    } else if !args.everywhere && !host.is_fenced() {
        let project = Project::find(request.root.as_deref(), host)?;
        jobs.retain(|job| {
            Path::new(&job.root).starts_with(project.top()) || project.root.starts_with(&job.root)
        });
    }
    if args.output.json {
        let objects: Vec<_> = jobs.iter().map(as_json).collect();
        return print(&format!("{}\n", json!({"version": 1, "jobs": objects}))).map(|()| 0);
    } else if jobs.is_empty() {
        text::say(if args.everywhere && !host.is_fenced() {
            "nothing fenced is running"
        } else {
            "nothing fenced is running under this root"
        });
    }
    let mut table = String::new();
    for job in &jobs {
        let age = text::ago(Duration::from_secs(job.age));
        let _ = writeln!(table, "{:<8}  {age:12}{}", job.id, title(job));
        let mut facts = vec![format!("pids {}", listed(job.pids.iter().map(|(pid, _)| pid)))];
        facts
            .extend((!job.ports.is_empty()).then(|| format!("ports {}", listed(job.ports.iter()))));
        facts.extend(job.session.as_ref().map(|session| session.title()));
        facts.extend(args.everywhere.then(|| format!("in {}", host.show(job.root.as_ref()))));
        let _ = writeln!(table, "          {}", facts.join(", "));
    }
    print(&table).map(|()| 0)
}

/// Says which runs have started with the rules as they were. `project` is `None` for a grant in every project.
pub fn say_which_need_a_restart(project: Option<&Project>, host: &Host) -> Result<()> {
    if cfg!(target_os = "macos") {
        return print("A fence that is running already gets that only when it is restarted.\n");
    }
    let mut lines = String::new();
    for run in os::fenced_runs(|_, _| true) {
        let is_affected = project.is_none_or(|project| {
            Project::at(run.root.clone().into(), host).identity() == project.identity()
        });
        if is_affected
            && let Some(oldest) = run.processes.iter().min_by_key(|process| process.ticks)
        {
            let program = oldest
                .arguments
                .first()
                .map(|word| text::inert(text::shorten(word, 60)))
                .unwrap_or_default();
            let _ = writeln!(
                lines,
                "  {program} (pid {}), in {}",
                oldest.pid,
                host.show(run.root.as_ref())
            );
        }
    }
    if lines.is_empty() {
        Ok(())
    } else {
        print(&format!(
            "These are running with the old rules, and need a restart to get that:\n{lines}"
        ))
    }
}

fn title(job: &RunningJob) -> String {
    text::inert(text::shorten(&command_line(&job.command), 100))
}

fn listed<T: ToString>(numbers: impl ExactSizeIterator<Item = T>) -> String {
    let more =
        numbers.len().checked_sub(MOST_PIDS + 1).map(|more| format!("and {} more", more + 1));
    numbers
        .take(MOST_PIDS)
        .map(|number| number.to_string())
        .chain(more)
        .collect::<Vec<_>>()
        .join(" ")
}

fn as_json(job: &RunningJob) -> serde_json::Value {
    json!({
        "id": job.id, "root": job.root, "command": job.command, "age": job.age, "ports": job.ports,
        "pids": job.pids.iter().map(|(pid, _)| pid).collect::<Vec<_>>(),
        "agent": job.session.as_ref().map(|session| &session.agent),
        "session": job.session.as_ref().map(|session| &session.id),
    })
}

/// Ends the job, and the jobs that it has started.
fn stop(id: i32, jobs: &[RunningJob]) -> Result<i32> {
    let job = jobs.iter().find(|job| job.id == id).ok_or_else(|| {
        Error::new(format!("there is no job {id} that can be stopped from here"))
            .hint("`fenced jobs` lists them")
    })?;
    let mut pids = job.pids.clone();
    for other in jobs {
        if pids.iter().any(|(pid, _)| *pid == other.parent) {
            pids.extend(&other.pids);
        }
    }
    let is_alive =
        |&(pid, ticks): &(i32, u64)| os::start_of(pid).is_some_and(|start| start.ticks == ticks);
    for signals in [&[Signal::SIGTERM, Signal::SIGCONT][..], &[Signal::SIGKILL]] {
        pids.retain(is_alive);
        for &signal in signals {
            pids.iter().for_each(|&(pid, _)| _ = kill(Pid::from_raw(pid), signal));
        }
        let started = Instant::now();
        while pids.iter().any(is_alive) && started.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    pids.retain(is_alive);
    if !pids.is_empty() {
        text::say(&format!("could not end pids {}", listed(pids.iter().map(|(pid, _)| pid))));
        return Ok(1);
    }
    print(&format!("Stopped {}\n", title(job))).map(|()| 0)
}
