//! In a GitHub Actions step, a card also becomes an annotation and a part of the step's summary.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use crate::policy::{Host, OnBlock, Policy};
use crate::text;

/// The runner cuts a message at 4,096 characters.
const LONGEST: usize = 3500;

/// The card's names are inert already.
pub fn publish(card: &str, policy: &Policy) {
    if policy.host.variable("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return;
    }
    let level = if policy.on_block.value == OnBlock::Warn { "warning" } else { "error" };
    let lines = card.lines().map(|line| line.trim_start_matches(['╭', '│', '╰', '─']).trim());
    let plain = lines.collect::<Vec<_>>().join("\n");
    let plain = text::shorten(plain.trim().trim_start_matches("fenced: "), LONGEST);
    let message = plain.replace('%', "%25").replace('\n', "%0A");
    // The command may have left its last line unfinished.
    text::to_stderr(&format!("\n::{level} title=fenced::{message}\n"));
    let _ = summarise(card, &policy.host);
}

fn summarise(card: &str, host: &Host) -> std::io::Result<()> {
    let Some(path) = host.variable("GITHUB_STEP_SUMMARY") else { return Ok(()) };
    // The command may have left a link or a FIFO there.
    let mut summary = OpenOptions::new()
        .append(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    // Every line of a card starts with its frame, so none can close the block.
    summary.write_all(format!("\n```text\n{card}```\n").as_bytes())
}
