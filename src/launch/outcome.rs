//! The end of a run: the report, the card, and the exit status.

use super::Launch;
use crate::policy::OnBlock;
use crate::report::{Exit, Gap, Ledger, Run, audit, card, github};
use crate::{text, undo};

const BLOCKED: i32 = 123;
const TIMED_OUT: i32 = 124;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited,
    TimedOut,
    /// By `on_block`.
    Stopped,
    /// The front was killed.
    Abandoned,
}

/// Returns how fenced itself is to exit.
pub fn conclude(
    launch: &mut Launch,
    ledger: &Ledger,
    gaps: &[Gap],
    recorded: &undo::Ending,
    exit: Exit,
    ending: Ending,
) -> Exit {
    let report = launch.report.take();
    let changes = launch.audit.changes(&launch.policy);
    let run = Run {
        policy: &launch.policy,
        command: &launch.command,
        title: launch.title(),
        ledger,
        gaps,
        changes: &changes,
        records: &recorded.ids,
        exit,
        timed_out: ending == Ending::TimedOut,
        stopped: ending == Ending::Stopped,
    };
    if let Some(timeout) = launch.timeout.filter(|_| run.timed_out) {
        launch.say(&format!("timed out after {timeout:?}"));
    }
    audit::describe(&changes, run.policy).iter().for_each(|line| launch.say(line));
    // Not even `--quiet` hides a loss.
    recorded.lines.iter().for_each(|line| text::say(line));
    if let Some(Err(error)) = report.map(|destination| destination.write(&run)) {
        error.print();
    }
    if let Some(card) = card::render(&run).filter(|_| !launch.quiet) {
        github::publish(&card, run.policy);
        text::to_stderr(&card);
    }
    let fails = ledger.total > 0 && launch.policy.on_block.value != OnBlock::Warn;
    match ending {
        Ending::TimedOut => Exit::Code(TIMED_OUT),
        Ending::Stopped => Exit::Code(BLOCKED),
        _ if fails && exit == Exit::Code(0) => Exit::Code(BLOCKED),
        _ => exit,
    }
}
