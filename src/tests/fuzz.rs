//! Feeds this project's own parsers mutations of good input. None may panic.
//!
//! `FENCED_FUZZ_ROUNDS=1000000 cargo test fuzz` goes on for longer than the default.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fastrand::Rng;

use crate::agent::{guard, hook};
use crate::config::git::{config as git_config, objects};
use crate::config::settings::{self, expand, values};
use crate::config::{Host, Policy, Request};
use crate::fence::events::Classifier;
use crate::report::BlockClassifier;

const SPICE: [&[u8]; 24] = [
    b"\0",
    b"\n",
    b"\r",
    b" ",
    b"'",
    b"\"",
    b"\\",
    b"$",
    b"(",
    b")",
    b"{",
    b"}",
    b"[",
    b"]",
    b"/",
    b"..",
    b"-",
    b"=",
    b"*",
    b"\xff",
    b"\x80",
    "é".as_bytes(),
    "İ".as_bytes(),
    b"99999999999999999999",
];

fn fuzz(samples: &[&[u8]], parse: impl Fn(&[u8], &str, &Arc<Policy>)) {
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().canonicalize().unwrap();
    std::fs::create_dir(home.join("project")).unwrap();
    let host = Host::new(home.join("project"), [("HOME".into(), home.into())]);
    let policy = Arc::new(Policy::resolve(&Request::default(), &[], host).unwrap());
    let rounds = std::env::var("FENCED_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let mut random = Rng::with_seed(seed);
        let mut bytes = samples[random.usize(..samples.len())].to_vec();
        for _ in 0..random.usize(..5) {
            let (start, other) =
                (random.usize(..=bytes.len()), samples[random.usize(..samples.len())]);
            let end = bytes.len().min(start + random.usize(..4).pow(3));
            let piece = match random.u8(..4) {
                0 => vec![random.u8(..)],
                1 => other[random.usize(..other.len())..].to_vec(),
                2 => Vec::new(),
                _ => SPICE[random.usize(..SPICE.len())].to_vec(),
            };
            bytes.splice(start..end, piece);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            parse(&bytes, &String::from_utf8_lossy(&bytes), &policy)
        }));
        assert!(outcome.is_ok(), "seed {seed}: {}", bytes.escape_ascii());
    }
}

#[test]
fn policy_files() {
    let samples: [&[u8]; 4] = [
        b"writable = ['~/a', \"${HOME}/$$b\"]\ntemp = 'private'\n[undo]\nmax_size = '2GiB'\nmax_age = '7d'",
        b"hide = '$HOME'\n[guard]\noff = ['git-clean']",
        b"~/${HOME}/$HOME$$",
        b"1.5e3MiB",
    ];
    fuzz(&samples, |_, text, policy| {
        let _ = settings::parse(text, "fenced.toml".as_ref());
        let _ = (expand::expand(text, &policy.host), values::size(text), values::duration(text));
    });
}

#[test]
fn gits_files() {
    let entry = |name: &[u8]| [&[0; 61][..], b"\x03", name].concat();
    let plain = [
        b"DIRC\0\0\0\x02\0\0\0\x02",
        &entry(b"a/b\0\0\0\0\0\0\0")[..],
        &entry(b"a/c\0\0\0\0\0\0\0"),
        &[0; 20],
    ]
    .concat();
    let compressed =
        [b"DIRC\0\0\0\x04\0\0\0\x02", &entry(b"\0a/b\0")[..], &entry(b"\x01c\0"), &[0; 20]]
            .concat();
    for index in [&plain, &compressed] {
        let names: std::collections::BTreeSet<_> = objects::tracked(index).into_keys().collect();
        assert_eq!(names, ["a/b".into(), "a/c".into()].into());
    }
    let config = b"[core] # x\n\thooksPath = \"a\\\n b\"\n[filter \"x\\\"y\"]\nclean=z;c";
    fuzz(&[&plain, &compressed, config], |bytes, _, _| {
        objects::tracked(bytes);
        crate::config::git::syntax::parse(bytes)
            .iter()
            .flatten()
            .for_each(|(key, value)| _ = git_config::runs_a_program(key, &value.to_string_lossy()));
    });
}

#[test]
fn messages_and_log_lines() {
    let samples: [&[u8]; 4] = [
        "mkdir: cannot create directory ‘/no/such’: Permission denied\n".as_bytes(),
        b"/bin/sh: 1: cannot create ../x y: Permission denied (os error 13)\n",
        b"3 duplicate reports for Sandbox: a (b)(12) deny(1) file-link /no/a /no/b",
        b"Sandbox: kill(7) deny(1) signal others [Safari(5085)] signum:15",
    ];
    fuzz(&samples, |bytes, text, policy| {
        BlockClassifier::new(policy.clone()).infer(text);
        crate::fence::macos::LoggedDenial::parse(text).map(|denial| denial.block(&policy.rules));
        crate::text::shorten(&crate::text::quote(text), bytes.len() % 9);
    });
}

#[test]
fn what_the_relay_reads() {
    use crate::fence::net::{hello, proxy};
    let (whole, split) =
        (hello::tests::hello(&["example.com"], 500), hello::tests::hello(&["a.test", "b.test"], 9));
    let samples: [&[u8]; 7] = [
&whole, &split,
b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\nProxy-Authorization: Basic eDp5\r\n\r\n",
b"GET http://example.com:80/a?b HTTP/1.1\r\nHost: example.com\r\n\r\n",
b"HTTP/1.1 200 OK\r\nVia: x\r\n\r\n",
b"*.example.com:22",
b"\x12\x34\x01\0\0\x01\0\0\0\0\0\x01\x07example\x03com\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0",
];
    fuzz(&samples, |bytes, text, _| {
        let _ = (hello::read(bytes), proxy::parse_status(bytes));
        // A host that is accepted goes into a request to the user's proxy, and onto the card.
        let asked = proxy::parse_request(bytes).map(|request| request.to);
        for to in asked.into_iter().chain(crate::rules::Endpoint::parse(text).ok()) {
            assert!(to.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
            assert_eq!(crate::rules::Endpoint::parse(&to.to_string()), Ok(to));
        }
        #[cfg(target_os = "linux")]
        {
            use crate::fence::net::names::{Answer, reply};
            reply(bytes, |_, _| Answer::Address([198, 18, 0, 1].into()));
        }
    });
}

#[test]
fn shell_lines_and_hook_input() {
    let table = include_str!("../../tests/fence/agents/verdicts.txt").replace('⏎', "\n");
    let event = br#"{"tool_name": "apply_patch", "tool_input": {"command": "*** Add File: hooks/a\n+sh /tmp/x"}}"#;
    let lines = table.lines().filter(|line| !line.is_empty()).map(str::as_bytes);
    fuzz(&lines.chain([&event[..]; 30]).collect::<Vec<_>>(), |_, text, policy| {
        // The shell grammar's crate panics on a huge descriptor number. `contained` is there for that.
        if text.split(|at: char| !at.is_ascii_digit()).any(|digits| digits.len() > 9) {
            return;
        }
        let subject =
            serde_json::from_str::<hook::Event>(text).ok().and_then(|event| event.subject());
        guard::judge(&subject.unwrap_or(guard::Subject::Line(text.to_owned())), policy);
        hook::is_only_a_patch(text);
    });
}
