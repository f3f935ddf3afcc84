//! The generator: golden profiles, the base profile's promises, and agreement with the evaluator.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Scratch;
use super::evaluator::Sandbox;
use crate::config::git::protections::SUBMODULE_HOOKS;
use crate::config::{Request, TempMode};
use crate::fence::macos::SeatbeltProfile;
use crate::rules::{Action, Extent, Grant, GrantKind, Protection, Rules, Source, Sourced};
use crate::text;

const FOLDER: &[&str] = &["vnode-type DIRECTORY"];

/// A policy with exactly these entries, whatever this machine has.
fn policy_of(grants: Vec<Grant>, protected: &[(&str, Extent)]) -> Rules {
    let protection = |(path, extent): &(&str, Extent)| Protection {
        extent: extent.clone(),
        ..Protection::new(path.into(), Source::Default)
    };
    Rules { grants, protections: protected.iter().map(protection).collect(), ..Rules::default() }
}

fn tree(path: impl AsRef<Path>, source: Source) -> Grant {
    Grant::new(path.as_ref().to_owned(), GrantKind::Tree, source)
}

/// `UPDATE_GOLDEN=1 cargo test` rewrites the file.
#[track_caller]
fn assert_golden(name: &str, policy: &Rules) {
    let profile = SeatbeltProfile::new(policy, "TAG").unwrap();
    let definitions: String =
        profile.definitions().map(|word| format!("; {}\n", text::quote(word))).collect();
    let printed = format!("{}{definitions}", profile.text.split_once("; The policy.\n").unwrap().1);
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("macos/golden").join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&file, &printed).unwrap();
    }
    assert_eq!(printed, fs::read_to_string(file).unwrap());
    Sandbox::of(&profile);
}

#[test]
fn a_project_in_home_has_its_golden_profile() {
    let grants = vec![
        tree("/System/Volumes/Data/Users/u/web", Source::Root),
        tree("/private/var/folders/xx/yyy/T", Source::Temp),
        tree("/Users/u/.npm", Source::Profile("node".to_owned())),
        Grant::new(
            "/Users/u/.cargo/.package-cache".into(),
            GrantKind::File,
            Source::Profile("rust".to_owned()),
        ),
        Grant::new("/dev/ttys003".into(), GrantKind::Stream, Source::Inherited),
        Grant::new("/dev/null".into(), GrantKind::Stream, Source::Device),
    ];
    let protected = [
        ("/System/Volumes/Data/Users/u/web/.claude/settings.json", Extent::Everything),
        (
            "/System/Volumes/Data/Users/u/web/.git/hooks",
            Extent::Contents { except_extension: "sample" },
        ),
        ("/System/Volumes/Data/Users/u/web/.git/modules", Extent::Nested(&SUBMODULE_HOOKS)),
    ];
    assert_golden("home.sb", &policy_of(grants, &protected));
}

#[test]
fn an_odd_name_in_temp_has_its_golden_profile() {
    let root = OsStr::from_bytes(b"/private/tmp/x/a\")) (allow default) \\ \n\xff");
    let temp =
        Grant { except: vec!["/private/tmp/x".into()], ..tree("/private/tmp", Source::Temp) };
    assert_golden("temp.sb", &policy_of(vec![tree(root, Source::Root), temp], &[]));
}

#[test]
fn an_ssh_agent_in_shared_temp_is_closed_to_a_run_with_its_own_temp() {
    for own_temp in [None, Some("/private/tmp/own".into())] {
        let is_open = own_temp.is_none();
        let policy = Rules { own_temp, ..policy_of(vec![tree("/private/tmp", Source::Temp)], &[]) };
        let sandbox = Sandbox::of(&SeatbeltProfile::new(&policy, "TAG").unwrap());
        assert_eq!(
            sandbox.allows("network-outbound", "/private/tmp/ssh-a/agent.7", &[""]),
            is_open
        );
    }
}

#[test]
fn sockets_are_reached_by_name_and_hidden_paths_are_not_read() {
    let entry = |path: &str| Sourced { value: path.into(), source: Source::Flag };
    let policy = Rules {
        sockets: vec![entry("/Users/u/web"), entry("/private/tmp/com.apple.launchd.a/Listeners")],
        hidden: vec![crate::rules::Hidden {
            pattern: None,
            path: "/Users/u/.ssh".into(),
            kind: crate::rules::HiddenKind::Apart,
            source: Source::Flag,
        }],
        ..policy_of(vec![tree("/private/tmp", Source::Temp)], &[])
    };
    let sandbox = Sandbox::of(&SeatbeltProfile::new(&policy, "TAG").unwrap());
    for (operation, path, fact, allowed) in [
        ("network-outbound", "/", "remote ip", true),
        ("network-outbound", "/private/var/run/mDNSResponder", "", true),
        ("network-outbound", "/private/var/run/docker.sock", "", false),
        ("network-outbound", "/Users/u/web/dev.sock", "", true),
        ("network-outbound", "/private/tmp/jest/ipc", "", true),
        ("network-outbound", "/private/tmp/tmux-501/default", "", false),
        ("network-outbound", "/private/tmp/com.apple.launchd.a/Listeners", "", true),
        ("network-outbound", "/private/tmp/com.apple.launchd.b/Listeners", "", false),
        ("file-read-data", "/Users/u/.ssh/key", "", false),
        ("file-read-data", "/Users/u/.sshrc", "", true),
    ] {
        assert_eq!(sandbox.allows(operation, path, &[fact]), allowed, "{operation} {path}");
    }
}

#[test]
fn the_base_profile_closes_the_ways_out() {
    let terminal = Grant::new("/dev/ttys003".into(), GrantKind::Stream, Source::Inherited);
    let profile = SeatbeltProfile::new(&policy_of(vec![terminal], &[]), "TAG").unwrap();
    let sandbox = Sandbox::of(&profile);
    for (operation, path, fact, allowed) in [
        ("file-read-data", "/etc/hosts", "", true),
        ("file-write-data", "/dev/null", "", true),
        ("file-write-mode", "/dev/null", "", false),
        ("file-write-data", "/dev/ttys003", "", true),
        ("file-write-data", "/dev/ttys004", "", false),
        ("file-write-data", "/dev/ttys004", "extension com.apple.sandbox.pty", true),
        ("file-ioctl", "/dev/ttys003", "ioctl-command 1", true),
        ("file-ioctl", "/dev/ttys003", "ioctl-command 2147578994", false),
        ("system-fcntl", "/", "fcntl-command 110", false),
        ("signal", "/", "target same-sandbox", true),
        ("signal", "/", "target others", false),
        ("mach-lookup", "/", "global-name com.apple.trustd", true),
        ("mach-lookup", "/", "global-name com.apple.coreservices.appleevents", false),
        ("mach-lookup", "/", "xpc-service-name com.apple.helper", false),
        ("lsopen", "/", "", false),
        ("job-creation", "/", "", false),
        ("appleevent-send", "/", "", false),
        ("user-preference-write", "/", "", false),
        ("file-mount", "/", "", false),
    ] {
        assert_eq!(sandbox.allows(operation, path, &[fact]), allowed, "{operation} {path} {fact}");
    }
    let denials = profile.text.lines().filter(|line| line.starts_with("(deny"));
    assert!(denials.into_iter().all(|line| line.ends_with("(with message \"TAG\"))")));
}

#[test]
fn submodules_keep_their_hooks_and_their_branches() {
    let policy = policy_of(
        vec![tree("/p", Source::Root)],
        &[("/p/.git/modules", Extent::Nested(&SUBMODULE_HOOKS))],
    );
    let sandbox = Sandbox::of(&SeatbeltProfile::new(&policy, "TAG").unwrap());
    let allows =
        |path: &str| sandbox.allows("file-write-create", format!("/p/.git/modules/m/{path}"), &[]);
    assert!(
        !allows("hooks/pre-commit")
            && allows("hooks/pre-commit.sample")
            && allows("refs/heads/hooks/x")
    );
}

#[test]
fn a_policy_past_the_limits_is_a_clear_error() {
    let error =
        |grants| SeatbeltProfile::new(&policy_of(grants, &[]), "TAG").err().unwrap().message;
    assert!(error(vec![tree(format!("/{}", "a".repeat(1022)), Source::Flag)]).contains("too long"));
    assert!(
        error((0..2000).map(|number| tree(format!("/Users/u/{number}"), Source::Flag)).collect())
            .contains("too large")
    );
}

#[test]
fn random_profiles_agree_with_the_policys_evaluator() {
    const NAMES: [&str; 7] = ["a", "b", ".git", "hooks", "x.sample", ".claude", "settings.json"];
    let mut verdicts = [0; 2];
    for seed in 0..60 {
        let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(seed));
        let mut paths = vec![scratch.home("web"), scratch.home("api")];
        fs::create_dir_all(scratch.home("web/.git/hooks")).unwrap();
        for _ in 0..50 {
            let path = paths[random.usize(..paths.len())].join(NAMES[random.usize(..NAMES.len())]);
            let _ = match random.u8(..4) {
                0 => Ok(()),
                1 => fs::write(&path, ""),
                _ => fs::create_dir(&path),
            };
            paths.extend(path.parent().unwrap().is_dir().then_some(path));
        }
        let mut some = |among: Vec<&PathBuf>| {
            (0..random.u8(..4)).map(|_| among[random.usize(..among.len())].clone()).collect()
        };
        let (protect, writable) = (
            some(paths[2..].iter().collect()),
            some(paths.iter().filter(|path| path.exists()).collect()),
        );
        let temp = [TempMode::Shared, TempMode::Private][seed as usize % 2];
        let policy =
            scratch.policy(&Request { protect, writable, temp: Some(temp), ..Request::default() });
        let sandbox = Sandbox::of(&SeatbeltProfile::new(&policy.rules, "TAG").unwrap());
        paths.extend([
            scratch.top.clone(),
            scratch.top.with_extension("beside"),
            scratch.top.parent().unwrap().to_owned(),
        ]);
        for path in &paths {
            let kind = if path.is_dir() { FOLDER } else { &[] };
            let allows = |action| policy.allows(action, path);
            // Seatbelt cannot tell removing a folder from moving it, so it pins these.
            let is_pinned =
                policy.rules.protections.iter().any(|found| found.path.starts_with(path));
            let mut expected = vec![
                ("file-write-create", FOLDER, allows(Action::Mkdir)),
                ("file-write-create", &[], allows(Action::Write)),
            ];
            if path.exists() {
                expected = vec![
                    ("file-write-unlink", kind, allows(Action::Delete) && !is_pinned),
                    ("file-write-mode", kind, allows(Action::Chmod)),
                ];
                expected.extend(
                    path.is_file().then(|| ("file-write-data", kind, allows(Action::Write))),
                );
            }
            for (operation, facts, allowed) in expected {
                assert_eq!(
                    sandbox.allows(operation, path, facts),
                    allowed,
                    "seed {seed}: {operation} {path:?} {facts:?}"
                );
                verdicts[usize::from(allowed)] += 1;
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 500), "{verdicts:?}");
}

#[test]
fn profiles_carry_services_and_a_private_one_closes_other_processes() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.home("Library/Keychains")).unwrap();
    fs::create_dir_all(scratch.home(".config/fenced/profiles")).unwrap();
    fs::write(
        scratch.home(".config/fenced/profiles/own.toml"),
        "[[tool]]\nmach_lookup = ['org.example.*']",
    )
    .unwrap();
    let profile = |name: &str| {
        SeatbeltProfile::new(
            &scratch
                .policy(&Request { profiles: vec![name.to_owned()], ..Request::default() })
                .rules,
            "TAG",
        )
        .unwrap()
    };
    let keychain = scratch.home("Library/Keychains/login.keychain-db");
    for (name, operation, fact, allowed) in [
        ("node", "ipc-sysv-shm", "", true),
        ("node", "system-sched", "", true),
        (
            "node",
            "mach-register",
            "global-name org.chromium.Chromium.MachPortRendezvousServer.77",
            true,
        ),
        ("node", "mach-register", "global-name com.apple.example", false),
        ("node", "iokit-open", "iokit-user-client-class AGXDeviceUserClient", false),
        ("gpu", "iokit-open", "iokit-user-client-class AGXDeviceUserClient", true),
        ("desktop", "mach-lookup", "global-name com.apple.windowserver.active", true),
        ("own", "mach-lookup", "global-name org.example.helper", true),
        ("node", "file-write-data", "", false),
        ("claude", "file-write-data", "", true),
        ("node", "sysctl-read", "sysctl-name kern.procargs2", true),
        ("untrusted", "sysctl-read", "sysctl-name kern.procargs2", false),
        ("untrusted", "process-info-pidinfo", "target others", false),
        ("untrusted", "process-info-pidinfo", "target same-sandbox", true),
    ] {
        assert_eq!(
            Sandbox::of(&profile(name)).allows(operation, &keychain, &[fact]),
            allowed,
            "{name} {operation} {fact}"
        );
    }
    assert!(
        profile("node").text.contains("no-sandbox")
            && !profile("untrusted").text.contains("no-sandbox")
    );
}

#[test]
fn a_hidden_home_has_its_exceptions_and_a_hidden_file_in_the_root_stays_put() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.home("tools")).unwrap();
    let (hide, readable) =
        (vec![scratch.home(""), scratch.home("web/.env")], vec![scratch.home("tools")]);
    let sandbox = Sandbox::of(
        &SeatbeltProfile::new(
            &scratch.policy(&Request { hide, readable, ..Request::default() }).rules,
            "TAG",
        )
        .unwrap(),
    );
    for (operation, path, facts, allowed) in [
        ("file-read-data", "api/file", &[][..], false),
        ("file-read-data", "api", FOLDER, true),
        ("file-clone", "api", FOLDER, false),
        ("file-clone", "web", FOLDER, false),
        ("file-read-data", "tools/file", &[], true),
        ("file-read-data", "web/file", &[], true),
        ("file-read-data", "web/.env", &[], false),
        ("file-write-unlink", "web/.env", &[], false),
    ] {
        assert_eq!(
            sandbox.allows(operation, scratch.home(path), facts),
            allowed,
            "{operation} {path}"
        );
    }
}
