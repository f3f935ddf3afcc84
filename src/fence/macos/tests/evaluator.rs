//! Evaluates printed profile text by Seatbelt's three rules of precedence. It panics on any form,
//! operation or filter that it does not know, so the names below are the closed list in use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::fence::macos::SeatbeltProfile;

const OPERATIONS: &str = "default appleevent-send file-clone file-ioctl file-mount file-read* file-read-data file-unmount file-write* \
    file-write-create file-write-data file-write-unlink iokit-open ipc-posix-sem ipc-posix-shm ipc-sysv-sem ipc-sysv-shm job-creation lsopen \
    iokit-get-properties mach-priv-task-port mach-lookup mach-register process-info-pidinfo system-sched network-bind network-inbound network-outbound process-exec process-fork process-info* pseudo-tty signal sysctl-read sysctl-write \
    system-fcntl system-socket user-preference-read user-preference-write";
/// Filters that compare their arguments with a fact about the attempt.
const FACTS: &str = "control-name remote extension fcntl-command global-name ioctl-command iokit-registry-entry-class iokit-user-client-class sysctl-name target vnode-type";

#[derive(Debug)]
enum Form {
    Word(String),
    List(Vec<Form>),
}

struct Rule {
    allows: bool,
    operations: Vec<String>,
    filters: Vec<Form>,
}

pub struct Sandbox {
    rules: Vec<Rule>,
    parameters: Vec<PathBuf>,
}

impl Sandbox {
    pub fn of(profile: &SeatbeltProfile) -> Self {
        Self::parse(&profile.text, profile.parameters.clone())
    }

    pub fn parse(text: &str, parameters: Vec<PathBuf>) -> Self {
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(';'))
            .collect::<Vec<_>>()
            .join(" ");
        let token = Regex::new(r##"#?"[^"]*"|[()]|[^\s()]+"##).unwrap();
        let mut tokens = token.find_iter(&code).map(|found| found.as_str()).chain([")"]);
        let mut forms = read_list(&mut tokens).into_iter();
        assert_eq!(tokens.next(), None, "unbalanced");
        assert_eq!(format!("{:?}", forms.next().unwrap()), r#"List([Word("version"), Word("1")])"#);
        let sandbox = Self { rules: forms.map(rule).collect(), parameters };
        // Trying every filter once finds the unknown ones.
        for filter in sandbox.rules.iter().flat_map(|rule| &rule.filters) {
            sandbox.matches(filter, Path::new("/"), &[]);
        }
        sandbox
    }

    /// `facts` are such as `target same-sandbox` or `vnode-type DIRECTORY`.
    pub fn allows(&self, operation: &str, path: impl AsRef<Path>, facts: &[&str]) -> bool {
        let is_wildcard =
            |name: &str| name.strip_suffix('*').is_some_and(|family| operation.starts_with(family));
        // A specific operation beats its wildcard, in either order.
        let levels: [&dyn Fn(&str) -> bool; 3] =
            [&|name| name == operation, &is_wildcard, &|name| name == "default"];
        let verdict = levels.iter().find_map(|is_named| {
            let last_first = || {
                self.rules
                    .iter()
                    .rev()
                    .filter(|rule| rule.operations.iter().any(|name| is_named(name)))
            };
            // The last match wins, and a rule with no filter is only the fallback, wherever it stands.
            let matching = last_first().find(|rule| {
                rule.filters.iter().any(|filter| self.matches(filter, path.as_ref(), facts))
            });
            matching.or_else(|| last_first().find(|rule| rule.filters.is_empty()))
        });
        verdict.expect("no default").allows
    }

    fn matches(&self, filter: &Form, path: &Path, facts: &[&str]) -> bool {
        let Form::List(parts) = filter else { panic!("unknown filter {filter:?}") };
        let inner = |filter| self.matches(filter, path, facts);
        match (word(&parts[0]), &parts[1..]) {
            ("literal", [name]) => path == self.path(name),
            ("subpath", [name]) => path.starts_with(self.path(name)),
            ("prefix", [name]) => path
                .as_os_str()
                .as_encoded_bytes()
                .starts_with(self.path(name).as_os_str().as_encoded_bytes()),
            ("regex", [pattern]) => regex_matches(word(pattern), &path.to_string_lossy()),
            (
                filter @ ("global-name-prefix" | "sysctl-name-prefix" | "xpc-service-name-prefix"),
                [start],
            ) => {
                let start = format!(
                    "{} {}",
                    filter.trim_end_matches("-prefix"),
                    word(start).trim_matches('"')
                );
                facts.iter().any(|fact| fact.starts_with(&start))
            }
            ("require-not", [filter]) => !inner(filter),
            ("require-all", all @ [_, _, ..]) => {
                all.iter().filter(|filter| inner(filter)).count() == all.len()
            }
            (name, values @ [_, ..]) if FACTS.split(' ').any(|known| known == name) => {
                values.iter().any(|value| {
                    facts.contains(&&*format!("{name} {}", word(value).trim_matches('"')))
                })
            }
            _ => panic!("unknown filter {filter:?}"),
        }
    }

    fn path(&self, name: &Form) -> PathBuf {
        let path = match name {
            Form::Word(quoted) => PathBuf::from(quoted.trim_matches('"')),
            Form::List(call) => {
                assert_eq!((word(&call[0]), call.len()), ("param", 2));
                self.parameters[word(&call[1]).trim_matches(['"', 'P']).parse::<usize>().unwrap()]
                    .clone()
            }
        };
        let bytes = path.as_os_str().as_encoded_bytes();
        assert!(bytes == b"/" || bytes.starts_with(b"/") && !bytes.ends_with(b"/"), "{path:?}");
        path
    }
}

fn read_list<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Vec<Form> {
    let mut forms = Vec::new();
    loop {
        match tokens.next().expect("unbalanced") {
            ")" => return forms,
            "(" => forms.push(Form::List(read_list(tokens))),
            word => forms.push(Form::Word(word.to_owned())),
        }
    }
}

fn rule(form: Form) -> Rule {
    let Form::List(mut parts) = form else { panic!("unknown form {form:?}") };
    let allows = match word(&parts.remove(0)) {
        "allow" => true,
        "deny" => false,
        other => panic!("unknown form {other}"),
    };
    let mut rule = Rule { allows, operations: Vec::new(), filters: Vec::new() };
    for part in parts {
        match part {
            Form::Word(name) => {
                assert!(
                    OPERATIONS.split_whitespace().any(|known| known == name),
                    "unknown operation {name}"
                );
                rule.operations.push(name);
            }
            Form::List(ref with) if word(&with[0]) == "with" => {
                assert!(
                    matches!((word(&with[1]), with.len()), ("message", 3) | ("no-sandbox", 2)),
                    "unknown modifier {part:?}"
                );
            }
            filter => rule.filters.push(filter),
        }
    }
    rule
}

fn word(form: &Form) -> &str {
    let Form::Word(word) = form else { panic!("unknown form {form:?}") };
    word
}

fn regex_matches(quoted: &str, path: &str) -> bool {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    let text = quoted.strip_prefix("#\"").and_then(|rest| rest.strip_suffix('"')).unwrap();
    COMPILED.with_borrow_mut(|compiled| {
        compiled.entry(text.to_owned()).or_insert_with(|| Regex::new(text).unwrap()).is_match(path)
    })
}

#[test]
fn the_three_rules_of_precedence_hold() {
    let allows = |rules: &str, operation| {
        Sandbox::parse(&format!("(version 1) (deny default) {rules}"), Vec::new()).allows(
            operation,
            "/a/b",
            &[],
        )
    };
    let (long, short) =
        (r#"(allow file-write* (subpath "/a/b"))"#, r#"(deny file-write* (subpath "/a"))"#);
    assert!(
        !allows(&format!("{long} {short}"), "file-write-data")
            && allows(&format!("{short} {long}"), "file-write-data")
    );
    assert!(
        allows(&format!("{long} (deny file-write*)"), "file-write-data")
            && !allows(&format!("{short} (allow file-write*)"), "file-write-data")
    );
    let specific_first = format!(r#"(deny file-write-unlink (subpath "/a")) {long}"#);
    assert!(
        !allows(&specific_first, "file-write-unlink") && allows(&specific_first, "file-write-data")
    );
}

#[test]
fn unknown_forms_fail() {
    for form in [
        "(allow file-link*)",
        "(allow signal (suffix \"/\"))",
        "(import \"x\")",
        "(allow signal (regex #\"x(\"))",
        "(allow signal",
    ] {
        assert!(
            std::panic::catch_unwind(|| Sandbox::parse(&format!("(version 1) {form}"), Vec::new()))
                .is_err(),
            "{form}"
        );
    }
}
