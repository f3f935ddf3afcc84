//! The log parser, on lines from public logs and from other sandboxes' fixtures.

use super::Scratch;
use crate::config::Request;
use crate::fence::events::Target;
use crate::fence::macos::denial::{LoggedDenial, tagged_message};
use crate::fence::macos::processes;
use crate::rules::Rule;
use crate::sys::process::ProcessRow;

#[test]
fn published_lines_are_parsed() {
    #[rustfmt::skip]
    let lines = [
        ("Sandbox: go(4210) deny(1) file-read-metadata /opt", "go", Some(4210), "file-read-metadata", "/opt", 1),
        ("3 duplicate reports for Sandbox: maild(2087) deny(1) mach-lookup com.apple.contactsd.persistence", "maild", Some(2087), "mach-lookup", "com.apple.contactsd.persistence", 3),
        ("Sandbox: Craig-O-Clean(7163) deny(1) signal others [Safari(5085)] signum:15", "Craig-O-Clean", Some(7163), "signal", "others [Safari(5085)] signum:15", 1),
        ("Sandbox: sandbox-exec(27256) deny(1) forbidden-sandbox-reinit", "sandbox-exec", Some(27256), "forbidden-sandbox-reinit", "", 1),
        ("zsh(66592) deny(1) signal initproc signum:15", "zsh", Some(66592), "signal", "initproc signum:15", 1),
        ("maz(3769) deny(1) signal others [systemstatusd] signum:15", "maz", Some(3769), "signal", "others [systemstatusd] signum:15", 1),
        ("deny(1) lsopen", "", None, "lsopen", "", 1),
        ("Sandbox: mkdir(7) deny(1) file-write-create /Users/a/.cache", "mkdir", Some(7), "file-write-create", "/Users/a/.cache", 1),
        ("1 duplicate report for Sandbox: ls(41491) deny(1) file-read-metadata /Users/a", "ls", Some(41491), "file-read-metadata", "/Users/a", 1),
        ("Sandbox: Helper (Renderer)(123) deny(1) file-read-data /Users/a/My Files/x (1).txt", "Helper (Renderer)", Some(123), "file-read-data", "/Users/a/My Files/x (1).txt", 1),
        ("Sandbox: nc(46725) deny(1) network-outbound remote:*:443", "nc", Some(46725), "network-outbound", "remote:*:443", 1),
    ];
    for (line, program, pid, operation, target, times) in lines {
        assert_eq!(
            LoggedDenial::parse(line),
            Some(LoggedDenial { program, pid, operation, target, times })
        );
    }
    assert_eq!(LoggedDenial::parse("Filtering the log data using"), None);
}

#[test]
fn only_the_kernels_lines_with_this_runs_tag_count() {
    let line =
        |pid, tag| format!(r#"{{"eventMessage": "deny(1) lsopen\n{tag}", "processID": {pid}}}"#);
    let message = |line: String| tagged_message(line.as_bytes(), "ours");
    assert_eq!(message(line(0, "ours")).as_deref(), Some("deny(1) lsopen"));
    assert_eq!((message(line(77, "ours")), message(line(0, "theirs"))), (None, None));
}

#[test]
fn denials_become_blocks_only_where_the_fence_caused_them() {
    let scratch = Scratch::new();
    let policy = scratch.policy(&Request::default());
    let block = |what: &str| {
        let line = format!(
            "Sandbox: node(1) deny(1) {}",
            what.replace('~', scratch.top.join("home").to_str().unwrap())
        );
        LoggedDenial::parse(&line)
            .unwrap()
            .block(&policy.rules)
            .map(|block| (block.action.name(), block.rule, block.target))
    };
    std::fs::write(scratch.home("api/a b"), "").unwrap();
    let linked = block("forbidden-link-priv<file-write*> ~/api/a b ~/web/c d");
    assert_eq!(linked, Some(("link", Rule::Outside, Target::Path(scratch.home("api/a b")))));
    assert_eq!(block("file-write-create ~/.cache").unwrap().0, "create");
    let other = |words: &str| Target::Other(words.to_owned());
    assert_eq!(
        block("file-write-unlink ~/api"),
        Some(("delete", Rule::Outside, Target::Path(scratch.home("api"))))
    );
    assert_eq!(block("file-write-create ~/web/fenced.toml").unwrap().1, Rule::Protected);
    assert_eq!(
        block("signal others [Safari(5085)] signum:15"),
        Some(("signal", Rule::Outside, other("SIGTERM to Safari(5085)")))
    );
    assert_eq!(
        block("mach-lookup com.apple.analyticsd"),
        Some(("system", Rule::Optional, other("mach-lookup com.apple.analyticsd")))
    );
    assert_eq!(
        (block("file-write-unlink ~/missing"), block("signal others [x] signum:0")),
        (None, None)
    );
}

#[test]
fn only_an_unbroken_line_of_parents_makes_a_process_ours() {
    let row = |(pid, parent, group)| ProcessRow {
        threads: 1,
        is_dead: false,
        pid,
        parent,
        group,
        name: "x".into(),
        started: 1,
    };
    let all =
        [(10, 9, 10), (11, 10, 9), (12, 11, 12), (13, 1, 9), (14, 1, 14), (15, 8, 9)].map(row);
    let pids = |found: Vec<ProcessRow>| found.iter().map(|row| row.pid).collect::<Vec<_>>();
    assert_eq!(pids(processes::below(10, &all)), [11, 12]);
    let orphans = processes::orphans_in(9, &all);
    assert_eq!(orphans.iter().map(|process| process.pid.as_raw()).collect::<Vec<_>>(), [13]);
    let orphaned_and_reused = [row((12, 1, 12)), ProcessRow { started: 2, ..row((11, 1, 9)) }];
    assert_eq!(pids(processes::below(10, &orphaned_and_reused)), [12]);
}
