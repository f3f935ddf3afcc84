//! In a GitHub Actions step, a card also becomes an annotation and a part of the step's summary.

use std::io::Write;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use crate::config::Policy;
use crate::sys::fs;
use crate::text;

/// The runner cuts a message at 4,096 characters.
const LONGEST: usize = 3500;

/// The text is inert already.
pub fn annotate(text: &str, is_error: bool, policy: &Policy) {
    if is_step(policy) {
        let level = if is_error { "error" } else { "warning" };
        let message = text::shorten(text, LONGEST).replace('%', "%25").replace('\n', "%0A");
        // The command may have left its last line unfinished.
        text::to_stderr(&format!("\n::{level} title=fenced::{message}\n"));
    }
}

pub fn publish(card: &str, is_error: bool, summary: Option<&Path>, policy: &Policy) {
    let lines = card.lines().map(|line| line.trim_start_matches(['╭', '│', '╰', '─']).trim());
    let plain = lines.collect::<Vec<_>>().join("\n");
    annotate(plain.trim().trim_start_matches("fenced: "), is_error, policy);
    // The command may have left a link or a FIFO there.
    if let Some(Ok(mut summary)) =
        summary.map(|at| fs::open_file(at, OFlag::O_WRONLY | OFlag::O_APPEND))
    {
        // Every line of a card starts with its frame, so none can close the block.
        let _ = summary.write_all(format!("\n```text\n{card}```\n").as_bytes());
    }
}

/// The summary's file, resolved before the command can change the way to it.
pub fn step_summary(policy: &Policy) -> Option<PathBuf> {
    let named = policy.host.variable("GITHUB_STEP_SUMMARY")?;
    if !is_step(policy) {
        return None;
    }
    let file = super::destination::locate(named.as_ref(), policy).ok()?;
    file.symlink_metadata().is_ok_and(|found| found.is_file()).then_some(file)
}

fn is_step(policy: &Policy) -> bool {
    policy.host.variable("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}
