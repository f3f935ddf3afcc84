//! Random stacks of files, tables and flags.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::{Fate, Host, OnBlock, Policy, Request, TempMode};
use crate::rules::{Action, Endpoint, Source};

/// The system's, the user's, one above the root, the root's, and a package's.
const FILES: [&str; 5] = [
    "system.toml",
    "home/.config/fenced/config.toml",
    "home/repo/fenced.toml",
    "home/repo/app/fenced.toml",
    "home/repo/app/package/fenced.toml",
];
const SYSTEM: usize = 0;
const PACKAGE: usize = 4;
const PATHS: [&str; 8] = [
    "home/one/file",
    "home/two/file",
    "home/keys/id",
    "home/repo/app/.env",
    "home/repo/app/package/.env",
    "home/repo/app/src/a.pem",
    "home/repo/app/src/main.c",
    "home/repo/app/.mcp.json",
];
const HOSTS: [&str; 3] = ["a.test", "db.corp.test", "other.corp.test"];

const RESTRICTIONS: [(&str, &str); 9] = [
    ("protect", "'src'"),
    ("protect", "'*.pem'"),
    ("hide", "'~/keys'"),
    ("hide", "'**/.env'"),
    ("network", "'off'"),
    ("temp", "'private'"),
    ("on_block", "'stop'"),
    ("timeout", "'1s'"),
    ("kernel_only", "false"),
];
const OTHERS: [(&str, &str); 19] = [
    ("writable", "'~/one'"),
    ("writable", "'${UNSET:-~/two}'"),
    ("writable", "'${UNSET:-}'"),
    ("unprotect", "'*.json'"),
    ("readable", "'~/keys/id'"),
    ("readable", "'~/repo/app/*/.env'"),
    ("hosts", "'a.test'"),
    ("hosts", "'*.corp.test'"),
    ("hosts", "'db.corp.test'"),
    ("network", "'open'"),
    ("temp", "'shared'"),
    ("on_block", "'warn'"),
    ("timeout", "'1h'"),
    ("quiet", "true"),
    ("kernel_only", "true"),
    ("empty", "'.env'"),
    ("keep_env", "'TOKEN'"),
    ("undo.method", "'scan'"),
    ("undo.max_size", "'1TB'"),
];

/// For each file, its own keys and those of its table.
#[derive(Clone)]
struct Stack {
    top: PathBuf,
    files: [[BTreeMap<&'static str, &'static str>; 2]; 5],
    request: Request,
}

impl Stack {
    fn at_random(top: &Path, random: &mut Rng) -> Self {
        let request = Request { profiles: vec!["own".to_owned()], ..Request::default() };
        let mut stack = Self { top: top.to_owned(), files: Default::default(), request };
        for _ in 0..random.usize(..14) {
            let choices = if random.bool() { &RESTRICTIONS[..] } else { &OTHERS };
            let (key, value) = choices[random.usize(..choices.len())];
            stack.files[random.usize(..FILES.len())][usize::from(random.u8(..4) == 0)]
                .insert(key, value);
        }
        stack.files[PACKAGE][0].insert("root", "false");
        if random.bool() {
            let locks =
                ["['writable', 'hosts']", "['undo', 'quiet', 'temp']", "['readable', 'unprotect']"];
            stack.files[SYSTEM][0].insert("locked", locks[random.usize(..locks.len())]);
        }
        if random.u8(..4) == 0 {
            stack.request.writable.push(top.join("home/two"));
        }
        stack.request.trust = random.u8(..3) == 0;
        stack
    }

    fn lines(&self, file: usize) -> Vec<(usize, &'static str)> {
        let keys = |table: usize| self.files[file][table].keys().map(move |key| (table, *key));
        keys(0).chain([(1, "")]).chain(keys(1)).collect()
    }

    fn resolve(&self) -> Policy {
        for (file, name) in FILES.iter().enumerate() {
            let line = |(table, key): (usize, &str)| match key {
                "" => "[profile.own]\n".to_owned(),
                key => format!("{key} = {}\n", self.files[file][table][key]),
            };
            let text: String = self.lines(file).into_iter().map(line).collect();
            std::fs::write(self.top.join(name), text).unwrap();
        }
        let variables = [("HOME", "home"), ("FENCED_SYSTEM_CONFIG", FILES[SYSTEM])];
        let variables = variables.map(|(name, path)| (name.into(), self.top.join(path).into()));
        let host = Host::new(self.top.join("home/repo/app/package"), variables);
        let resolved = Policy::resolve(&self.request, &[], host);
        resolved.unwrap_or_else(|error| panic!("{}\n{:?}", error.message, self.files))
    }

    /// All that the stack allows, as words.
    fn rights(&self) -> BTreeSet<String> {
        let (policy, mut rights) = (self.resolve(), BTreeSet::new());
        for (path, action) in
            PATHS.iter().flat_map(|path| [(path, Action::Write), (path, Action::Read)])
        {
            if policy.allows(action, &self.top.join(path)) {
                rights.insert(format!("{} {path}", action.name()));
            }
        }
        let reaches =
            |name: &&str| policy.judge_host(&Endpoint::parse(name).unwrap()).refusal().is_none();
        rights.extend(HOSTS.into_iter().filter(reaches).map(str::to_owned));
        let keys = &policy.run.keys;
        let settings = [
            ("shared temp", policy.run.temp.value == TempMode::Shared),
            ("going on after a block", policy.run.on_block.value != OnBlock::Stop),
            ("a minute", keys.timeout.is_none_or(|limit| limit.as_secs() > 60)),
            ("silence", keys.quiet),
            ("no supervisor", keys.kernel_only),
            ("a huge store", policy.undo.limits.max_size > 1 << 32),
        ];
        rights
            .extend(settings.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned()));
        rights
    }
}

fn for_each_stack(check: impl Fn(Stack, &mut Rng)) {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    for path in
        FILES.iter().chain(&PATHS).chain(&["home/repo/.git/HEAD"]).map(|path| top.join(path))
    {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        check(Stack::at_random(&top, &mut random), &mut random);
    }
}

#[test]
fn every_entry_is_accounted_for_and_one_with_no_effect_is_said() {
    for_each_stack(|stack, _| {
        let policy = stack.resolve();
        assert_eq!(policy.root(), stack.top.join("home/repo/app"));
        for (file, name) in FILES.iter().enumerate() {
            for (index, (_, key)) in stack.lines(file).into_iter().enumerate() {
                let source = Source::File(stack.top.join(name), index + 1);
                let own = policy.admitted.entries.iter().find(|(entry, _)| entry.source == source);
                assert_eq!(own.map_or("", |(entry, _)| entry.key), key);
                if let Some((_, fate)) = own
                    && !matches!(fate, Fate::Applied | Fate::Replaced(_) | Fate::Empty)
                {
                    let words = match fate {
                        Fate::AwaitingApproval => "fenced trust".to_owned(),
                        _ => fate.reason(&policy.host).unwrap(),
                    };
                    assert!(policy.notes.iter().any(|note| note.contains(&words)), "{own:?}");
                }
            }
        }
    });
}

#[test]
fn adding_a_restriction_never_allows_more() {
    for_each_stack(|stack, random| {
        let (key, value) = RESTRICTIONS[random.usize(..RESTRICTIONS.len())];
        let mut stricter = stack.clone();
        stricter.files[random.usize(..FILES.len())][random.usize(..2)].entry(key).or_insert(value);
        let gained = &stricter.rights() - &stack.rights();
        assert!(gained.is_empty(), "{gained:?} by {key}\n{:?}", stricter.files);
    });
}

#[test]
fn an_entry_that_is_unapproved_or_locked_out_allows_nothing() {
    for_each_stack(|stack, _| {
        let (policy, mut without) = (stack.resolve(), stack.clone());
        for (entry, fate) in &policy.admitted.entries {
            match (&entry.source, fate) {
                (Source::File(path, line), Fate::AwaitingApproval | Fate::LockedOut(_)) => {
                    let file = FILES.iter().position(|name| stack.top.join(name) == *path).unwrap();
                    let (table, key) = stack.lines(file)[line - 1];
                    without.files[file][table].remove(key);
                }
                (Source::Flag, Fate::LockedOut(_)) => without.request.writable.clear(),
                _ => {}
            }
        }
        let gained = &stack.rights() - &without.rights();
        assert!(gained.is_empty(), "{gained:?}\n{:?}", stack.files);
    });
}
