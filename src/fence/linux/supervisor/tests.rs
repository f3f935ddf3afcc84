//! Decode, resolve and judge, on made-up notifications whose caller is the test itself.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::errno::Errno;

use super::caller::Caller;
use super::decision::{Decision, Response};
use super::{Brokers, Judge, decode, resolve};
use crate::fence::events::{Effect, FsOp, Target};
use crate::fence::linux::calls;
use crate::fence::linux::landlock::LandlockFeatures;
use crate::rules::{Action, Grant, GrantKind, Protection, Rule, Rules, Source};

const HERE: u64 = libc::AT_FDCWD as u64;

/// `root` is granted, apart from `root/kept`. `outside` lies beside it.
struct Scene {
    top: PathBuf,
    judge: Judge,
    _scratch: tempfile::TempDir,
}

impl Scene {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("root/sub")).unwrap();
        for file in ["root/file", "root/kept", "outside"] {
            std::fs::write(top.join(file), "").unwrap();
        }
        std::os::unix::fs::symlink("../kept", top.join("root/sub/link")).unwrap();
        let rules = Rules {
            grants: vec![Grant::new(top.join("root"), GrantKind::Tree, Source::Root)],
            protections: vec![Protection::new(top.join("root/kept"), Source::Flag)],
            ..Rules::default()
        };
        let features = LandlockFeatures { writes: true, ..LandlockFeatures::default() };
        Self {
            top,
            judge: Judge::new(rules.into(), features, Brokers::default(), None),
            _scratch: scratch,
        }
    }

    fn decide(&self, number: libc::c_long, arguments: &[u64]) -> Decision {
        let mut args = [0; 6];
        args[..arguments.len()].copy_from_slice(arguments);
        let data = libc::seccomp_data {
            nr: number as i32,
            arch: calls::NATIVE,
            instruction_pointer: 0,
            args,
        };
        let pid = nix::unistd::gettid().as_raw() as u32;
        let caller = Caller::new(&libc::seccomp_notif { id: 0, pid, flags: 0, data });
        self.judge.decide(resolve::resolve(decode::decode(&caller), &caller, false), &caller)
    }

    /// For a call that takes a folder, a path and one more number.
    fn decide_at(&self, number: libc::c_long, path: impl AsRef<Path>, last: i32) -> Decision {
        let path = CString::new(self.top.join(path).into_os_string().into_encoded_bytes()).unwrap();
        self.decide(number, &[HERE, path.as_ptr() as u64, last as u64])
    }
}

#[test]
fn file_calls_get_the_response_and_the_denial_that_they_should() {
    use Response::{Continue, Fail};
    let scene = Scene::new();
    let change = |path: &str, effect, is_absent| Response::Change {
        op: FsOp::On(scene.top.join(path), effect),
        is_absent,
    };
    let (open, unlink, chmod) = (libc::SYS_openat, libc::SYS_unlinkat, libc::SYS_fchmodat);
    let (write, create) = (libc::O_WRONLY, libc::O_WRONLY | libc::O_CREAT);
    let kept = Some((Action::Write, "root/kept", Rule::Protected));
    for (number, path, last, response, denial) in [
        (open, "root/file", write, change("root/file", Effect::Write, false), None),
        (open, "root/new", create, change("root/new", Effect::Write, true), None),
        (open, "root/kept", libc::O_CREAT, Continue, None),
        (open, "root/kept", write, Fail(Errno::EACCES), kept),
        (open, "root/sub/link", write, Fail(Errno::EACCES), kept),
        (open, "root/sub/../kept", write, Fail(Errno::EACCES), kept),
        (open, "root/missing/../kept", write, Fail(Errno::ENOENT), None),
        (unlink, "root/sub/link", 0, change("root/sub/link", Effect::Remove, false), None),
        (unlink, "outside", 0, Continue, Some((Action::Delete, "outside", Rule::Outside))),
        (unlink, "missing", 0, Fail(Errno::ENOENT), None),
        (chmod, "outside", 0, Fail(Errno::EPERM), Some((Action::Chmod, "outside", Rule::Outside))),
    ] {
        let denial =
            denial.map(|(action, at, rule)| (action, Target::Path(scene.top.join(at)), rule));
        assert_eq!(
            scene.decide_at(number, path, last),
            Decision { response, denial, is_blind: false },
            "{path}"
        );
    }
    assert_eq!(scene.decide(unlink, &[HERE, 8]).response, Fail(Errno::EFAULT));
}

#[test]
fn a_link_in_proc_leads_to_the_folder_itself_even_after_its_removal() {
    let scene = Scene::new();
    std::fs::create_dir(scene.top.join("root/gone")).unwrap();
    // The supervisor follows no link of its own process, so another one stands in the folder.
    let mut cat = Command::new("cat");
    let mut inside =
        cat.current_dir(scene.top.join("root/gone")).stdin(Stdio::piped()).spawn().unwrap();
    std::fs::remove_dir(scene.top.join("root/gone")).unwrap();
    let path = format!("/proc/{}/cwd/../kept", inside.id());
    let denial = scene.decide_at(libc::SYS_openat, path, libc::O_WRONLY).denial;
    inside.wait().unwrap();
    assert_eq!(
        denial,
        Some((Action::Write, Target::Path(scene.top.join("root/kept")), Rule::Protected))
    );
}

#[test]
fn signals_and_mounts_are_refused() {
    let scene = Scene::new();
    let everyone = scene.decide(libc::SYS_kill, &[u64::MAX, libc::SIGKILL as u64]);
    let target = Target::Other("SIGKILL to every process (pid -1)".to_owned());
    assert_eq!(everyone.denial, Some((Action::Signal, target, Rule::Outside)));
    let probe = scene.decide(libc::SYS_kill, &[1, 0]);
    assert_eq!((probe.response, probe.denial), (Response::Fail(Errno::EPERM), None));
    for number in [libc::SYS_mount, libc::SYS_open_tree, libc::SYS_fsopen, 467] {
        assert_eq!(scene.decide(number, &[]).response, Response::Fail(Errno::EPERM), "{number}");
    }
}
