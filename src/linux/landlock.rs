//! The kernel's fence: a Landlock ruleset made from the policy's grants.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::linkat;

use super::os;
use crate::error::{Context, Error, Result};
use crate::policy::{Grant, Policy, Reach, Socket, Source, is_abstract};

/// Handled and never granted.
const DEVICE_NODES: BitFlags<AccessFs> = make_bitflags!(AccessFs::{MakeChar | MakeBlock});

/// What this kernel's Landlock really does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Powers {
    pub writes: bool,
    /// Without it, no file can be renamed or linked into another folder.
    pub moves: bool,
    pub truncation: bool,
    pub signals: bool,
    pub abstract_sockets: bool,
    pub sockets: bool,
    pub reads: bool,
}

pub struct Rules {
    ruleset: OwnedFd,
    /// On 9p a rule stops matching once its folder is closed.
    _held_open: Vec<OwnedFd>,
}

impl Powers {
    /// Tries each feature, since some kernels report a version whose features they reject.
    fn probe(wanted: Self) -> Option<(Self, RulesetCreated)> {
        (0..5).rev().find_map(|level| {
            let powers = Self {
                writes: true,
                moves: level >= 1,
                truncation: level >= 2,
                signals: level >= 3 && wanted.signals,
                abstract_sockets: level >= 3 && wanted.abstract_sockets,
                sockets: level >= 4 && wanted.sockets,
                reads: wanted.reads,
            };
            Some((powers, powers.create().ok()?))
        })
    }

    /// Landlock's scopes allow no exception, and it knows nothing of another command's sockets.
    /// So where those are needed, the supervisor judges alone.
    fn wanted(policy: &Policy, supervised: bool) -> Self {
        let stands_alone = !(policy.is_shell && supervised);
        let has_abstract = supervised && policy.sockets.iter().any(|at| is_abstract(&at.value));
        Self {
            signals: stands_alone,
            abstract_sockets: stands_alone && !has_abstract,
            sockets: stands_alone,
            reads: !policy.hidden.is_empty(),
            ..Self::default()
        }
    }

    fn create(self) -> std::result::Result<RulesetCreated, RulesetError> {
        let (mut handled, mut scopes) = (self.on_tree() | DEVICE_NODES, BitFlags::empty());
        handled.set(AccessFs::ResolveUnix, self.sockets);
        handled.set(AccessFs::ReadFile, self.reads);
        scopes.set(Scope::Signal, self.signals);
        scopes.set(Scope::AbstractUnixSocket, self.abstract_sockets);
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(handled)?;
        if scopes.is_empty() { ruleset } else { ruleset.scope(scopes)? }.create()
    }

    fn on_file(self) -> BitFlags<AccessFs> {
        let mut rights = BitFlags::from(AccessFs::WriteFile);
        rights.set(AccessFs::Truncate, self.truncation);
        rights
    }

    /// Listed by hand: the crate's "write" set also covers device ioctls and socket connections.
    fn on_tree(self) -> BitFlags<AccessFs> {
        let mut rights = make_bitflags!(AccessFs::{
            RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym
        });
        rights.set(AccessFs::Refer, self.moves);
        rights | self.on_file()
    }
}

impl Rules {
    /// `None` where the kernel has no Landlock.
    pub fn build(policy: &Policy, supervised: bool) -> Result<Option<(Powers, Self)>> {
        let wanted = Powers::wanted(policy, supervised);
        let Some((powers, mut ruleset)) = Powers::probe(wanted) else { return Ok(None) };
        let mut held_open = Vec::new();
        // Only a supervisor can tell whose a process is.
        for grant in
            policy.grants.iter().filter(|grant| supervised || grant.reach != Reach::Processes)
        {
            if grant.reach == Reach::Names && grant.path.is_dir() {
                continue;
            }
            match add(
                &mut ruleset,
                grant,
                Powers { sockets: powers.sockets && supervised, ..powers },
            ) {
                Ok(place) => held_open.push(place),
                // The supervisor acts on these. The rule lets the file itself be written without one.
                Err(_) if grant.reach == Reach::Names => {}
                // Some kinds of descriptor take no rule, and need none.
                Err(_) if grant.source == Source::Inherited => {}
                Err(error) => return Err(error),
            }
        }
        // A rule that cannot be added leaves that one thing closed.
        for socket in if powers.sockets { reachable(policy, supervised) } else { Vec::new() } {
            if let Ok(place) = super::open_without_links(AT_FDCWD, &socket, true) {
                let _ = (&mut ruleset).add_rule(PathBeneath::new(place, AccessFs::ResolveUnix));
            }
        }
        for place in super::reading::readable(policy) {
            let _ = (&mut ruleset).add_rule(PathBeneath::new(place, AccessFs::ReadFile));
        }
        let ruleset =
            Option::from(ruleset).ok_or_else(|| Error::new("Landlock made no ruleset"))?;
        Ok(Some((powers, Self { ruleset, _held_open: held_open })))
    }

    /// Confines the calling process, and checks that the root's rule has taken effect.
    pub fn enforce(&self, root: &Path) -> Result<()> {
        let was_writable = accepts_entries(root);
        match os::restrict_self(self.ruleset.as_fd()) {
            Err(Errno::E2BIG) => {
                let error = Error::new("cannot raise the fence: Landlock nests only 16 deep");
                return Err(error.hint("check for a command that calls fenced in a loop"));
            }
            restricted => restricted.context("cannot raise the Landlock fence")?,
        }
        if was_writable && !accepts_entries(root) { Err(ineffective(root)) } else { Ok(()) }
    }
}

/// Why Landlock is missing, and the remedy.
pub fn absence() -> Error {
    let (why, remedy) = match os::landlock_version() {
        Err(Errno::EOPNOTSUPP) => {
            ("is switched off on this kernel", "add `landlock` to the kernel's lsm= boot option")
        }
        Err(Errno::ENOSYS) => (
            "is not in this kernel",
            "use Linux 5.19 or later, and a container runtime that passes Landlock on",
        ),
        _ => ("is refused here", "allow the landlock_* calls in the container's seccomp profile"),
    };
    Error::new(format!("cannot raise the fence, so the command was not run: Landlock {why}"))
        .hint(format!("{remedy}; or pass --best-effort to run with what this system has"))
}

/// The sockets that need a rule of their own.
///
/// No file can move to where it would gain a right, so all writable folders have to be alike. With
/// a supervisor to narrow it, they all get this right. Without, none does, and each socket that is
/// under the root at the start is named.
fn reachable(policy: &Policy, supervised: bool) -> Vec<PathBuf> {
    let is_project = |socket: &&Socket| matches!(socket.source, Source::Root | Source::Git);
    let listed = policy.sockets.iter().filter(|at| !is_project(at) && !is_abstract(&at.value));
    let bound = if supervised { Vec::new() } else { super::proc::bound_sockets("self") };
    let in_project = bound
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| policy.socket_grant(name).is_some_and(|at| is_project(&at)));
    listed.map(|socket| socket.value.clone()).chain(in_project).collect()
}

fn add(ruleset: &mut RulesetCreated, grant: &Grant, powers: Powers) -> Result<OwnedFd> {
    let step = || format!("cannot grant {}", grant.path.display());
    // The path was resolved a moment ago, so a symlink in it now is a swap.
    let place = match super::open_without_links(AT_FDCWD, &grant.path, true) {
        Err(Errno::ENOSYS | Errno::EPERM) => {
            open(&grant.path, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
        }
        opened => opened,
    };
    let place = place.map_err(|errno| Error::new(format!("{}: {}", step(), errno.desc())))?;
    let mut rights = if grant.reach == Reach::Tree { powers.on_tree() } else { powers.on_file() };
    rights.set(AccessFs::ResolveUnix, powers.sockets && grant.reach == Reach::Tree);
    match ruleset.add_rule(PathBeneath::new(&place, rights)) {
        Ok(_) => Ok(place),
        Err(error) => Err(Error::new(format!("{}: {error}", step()))),
    }
}

/// Asks Landlock without creating anything: a folder can never be hard-linked, but the missing
/// right to make one is reported first, as EACCES.
pub fn accepts_entries(folder: &Path) -> bool {
    linkat(AT_FDCWD, folder, AT_FDCWD, &folder.join(".fenced-probe"), AtFlags::empty())
        != Err(Errno::EACCES)
}

fn ineffective(root: &Path) -> Error {
    let filesystem = super::proc::filesystem_of(root).unwrap_or_else(|| "unknown".to_owned());
    Error::new(format!(
        "Landlock's rule for {} has no effect on its filesystem ({filesystem}), so nothing there could be written",
        root.display()
    ))
    .hint("move the project to a native Linux filesystem, such as WSL's home or a Docker volume")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_whose_rule_has_no_effect_is_an_error_that_names_the_filesystem() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        // Landlock confines one thread, and leaving the rule out has the same effect as 9p.
        let enforce = |with_rule: bool| {
            let (powers, mut ruleset) = Powers::probe(Powers::default()).unwrap();
            let grant = Grant::new(root.clone(), Reach::Tree, Source::Root);
            let held = with_rule.then(|| add(&mut ruleset, &grant, powers).unwrap());
            let rules = Rules {
                ruleset: Option::from(ruleset).unwrap(),
                _held_open: held.into_iter().collect(),
            };
            nix::sys::prctl::set_no_new_privs().unwrap();
            rules.enforce(&root)
        };
        let on_thread =
            |with_rule| std::thread::scope(|s| s.spawn(|| enforce(with_rule)).join().unwrap());
        assert!(on_thread(true).is_ok());
        let message = on_thread(false).unwrap_err().message;
        assert!(message.contains("has no effect") && !message.contains("unknown"), "{message}");
        assert_eq!(root.read_dir().unwrap().count(), 0);
    }
}
