//! The kernel's fence: two Landlock domains, the command's inside the monitor's.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, fstat};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, FsType, fstatfs};
use nix::unistd::{AccessFlags, access, geteuid, linkat};

use crate::error::{Context, Error, Result};
use crate::rules::{Grant, GrantKind, Rules, Socket, Source, is_abstract};
use crate::sys::fs::{self, Dir, SEARCH};
use crate::sys::linux::{self, proc};

/// On 9p and FUSE, a rule can stop matching once its folder is closed.
const FORGETFUL: [FsType; 2] = [FsType(0x0102_1997), FUSE_SUPER_MAGIC];
/// So many grants stay open whatever their filesystem. All of them could pass the descriptor limit.
const ALWAYS_HELD: usize = 64;
/// Handled and never granted.
const DEVICE_NODES: BitFlags<AccessFs> = make_bitflags!(AccessFs::{MakeChar | MakeBlock});

/// What this kernel's Landlock really does.
#[derive(Clone, Copy, Debug, Default)]
pub struct LandlockFeatures {
    pub writes: bool,
    /// Without it, no file can be renamed or linked into another folder.
    pub moves: bool,
    pub truncation: bool,
    /// The command can neither bind nor connect a TCP socket itself.
    pub tcp: bool,
    /// Nor can it name a destination for UDP.
    pub udp: bool,
    pub signals: bool,
    pub abstract_sockets: bool,
    pub sockets: bool,
    pub reads: bool,
}

pub struct Rulesets {
    features: LandlockFeatures,
    command: OwnedFd,
    /// It has the command's grants, and restricts only writing.
    monitor: Option<RulesetCreated>,
    held_open: Vec<OwnedFd>,
}

impl LandlockFeatures {
    /// Whether the kernel would stop a `connect` whose address or socket was swapped after the check.
    pub fn guards_connections(self) -> bool {
        self.tcp && self.sockets && self.abstract_sockets
    }

    /// Tries each feature, since some kernels report a version whose features they reject.
    fn probe(wanted: Self) -> Option<(Self, RulesetCreated)> {
        (0..if wanted.tcp { 7 } else { 6 }).rev().find_map(|level| {
            let features = Self {
                writes: true,
                moves: level >= 1,
                truncation: level >= 2,
                tcp: level >= 3 && wanted.tcp,
                udp: level >= 6,
                signals: level >= 4 && wanted.signals,
                abstract_sockets: level >= 4 && wanted.abstract_sockets,
                sockets: level >= 5 && wanted.sockets,
                reads: wanted.reads,
            };
            Some((features, features.create().ok()?))
        })
    }

    /// Landlock's scopes allow no exception, and it knows nothing of another command's sockets.
    /// So where those are needed, the supervisor judges alone.
    fn wanted(rules: &Rules, supervised: bool) -> Self {
        let stands_alone = !(rules.peer_name.is_some() && supervised);
        let has_abstract = supervised && rules.sockets.iter().any(|at| is_abstract(&at.value));
        Self {
            tcp: supervised && rules.network.is_some(),
            signals: stands_alone,
            abstract_sockets: stands_alone && !has_abstract,
            sockets: stands_alone,
            reads: rules.hidden.iter().any(|hidden| !hidden.is_inside()),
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
        let mut ruleset = ruleset.handle_access(handled)?;
        if self.tcp {
            ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
        }
        if self.udp {
            ruleset = ruleset.handle_access(AccessNet::ConnectSendUdp)?;
        }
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

impl Rulesets {
    /// `None` where the kernel has no Landlock, and for an audit.
    pub fn build(rules: &Rules, supervised: bool) -> Result<Option<(LandlockFeatures, Self)>> {
        if rules.is_audit {
            return Ok(None);
        }
        let wanted = LandlockFeatures::wanted(rules, supervised);
        let Some((features, mut command)) = LandlockFeatures::probe(wanted) else {
            return Ok(None);
        };
        let LandlockFeatures { writes, moves, truncation, .. } = features;
        let only_writes = LandlockFeatures { writes, moves, truncation, ..Default::default() };
        let mut monitor = only_writes.create().map_err(|error| Error::new(error.to_string()))?;
        let mut held_open = Vec::new();
        // Only the supervisor guards home then.
        let learning =
            rules.learning.clone().map(|home| Grant::new(home, GrantKind::Tree, Source::Flag));
        for grant in rules.grants.iter().chain(&learning) {
            // Only a supervisor can tell whose a process is.
            if grant.kind == GrantKind::Processes && !supervised {
                continue;
            }
            let is_tree = grant.kind == GrantKind::Tree;
            let mut rights = if is_tree { features.on_tree() } else { features.on_file() };
            let added = open_grant(grant).and_then(|place| {
                add(&mut monitor, &place, rights)?;
                rights.set(AccessFs::ResolveUnix, features.sockets && supervised && is_tree);
                add(&mut command, &place, rights).map(|()| place)
            });
            let must_hold =
                |place| fstatfs(place).is_ok_and(|at| FORGETFUL.contains(&at.filesystem_type()));
            match added {
                Ok(place) if held_open.len() < ALWAYS_HELD || must_hold(&place) => {
                    held_open.push(place)
                }
                Ok(_) => {}
                // The broker acts on these. The rule lets the file itself be written without one.
                Err(_) if grant.kind == GrantKind::Names => {}
                // Some kinds of descriptor take no rule, and need none.
                Err(_) if grant.source == Source::Inherited => {}
                Err(error) => {
                    return Err(error)
                        .context(format_args!("cannot grant {}", grant.path.display()));
                }
            }
        }
        // The supervisor makes these for the command. Once all are there, it needs no such right.
        let is_one_missing = || rules.makeable.iter().any(|folder| !folder.exists());
        if supervised
            && is_one_missing()
            && let Some(home) = &rules.home
            && let Ok(home) = fs::open_no_links(home, SEARCH)
        {
            let _ = add(&mut monitor, &home, AccessFs::MakeDir.into());
            held_open.push(home);
        }
        // A rule that cannot be added leaves that one thing closed.
        for socket in if features.sockets { reachable(rules, supervised) } else { Vec::new() } {
            if let Ok(place) = fs::open_no_links(&socket, SEARCH) {
                let _ = add(&mut command, &place, AccessFs::ResolveUnix.into());
            }
        }
        readable(rules, |place| _ = add(&mut command, &place, AccessFs::ReadFile.into()));
        let command = into_descriptor(command)?;
        Ok(Some((features, Self { features, command, monitor: Some(monitor), held_open })))
    }

    /// Confines the calling thread, and checks that the root's rule has taken effect.
    pub fn confine_monitor(&mut self, also: &[PathBuf], root: &Path) -> Result<()> {
        let Some(mut monitor) = self.monitor.take() else { return Ok(()) };
        for place in also.iter().filter_map(|path| open(path, SEARCH, Mode::empty()).ok()) {
            let rights =
                if is_folder(&place) { self.features.on_tree() } else { self.features.on_file() };
            let _ = add(&mut monitor, &place, rights);
            self.held_open.push(place);
        }
        let was_writable = accepts_entries(root);
        restrict(&into_descriptor(monitor)?)?;
        if was_writable && !accepts_entries(root) { Err(ineffective(root)) } else { Ok(()) }
    }

    pub fn of_command(&self) -> std::io::Result<OwnedFd> {
        self.command.try_clone()
    }

    pub fn confine_command(&self) -> Result<()> {
        restrict(&self.command)
    }
}

fn restrict(ruleset: &OwnedFd) -> Result<()> {
    match linux::restrict_self(ruleset.as_fd()) {
        Err(Errno::E2BIG) => {
            let why =
                "cannot raise the fence: Landlock nests only 16 deep, and each fence takes two";
            Err(Error::new(why).hint("check for a command that calls fenced in a loop"))
        }
        restricted => restricted.context("cannot raise the Landlock fence"),
    }
}

fn into_descriptor(ruleset: RulesetCreated) -> Result<OwnedFd> {
    Option::from(ruleset).ok_or_else(|| Error::new("Landlock made no ruleset"))
}

/// Why Landlock is missing, and the remedy.
pub fn absence() -> Error {
    let (why, remedy) = match linux::landlock_version() {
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
fn reachable(rules: &Rules, supervised: bool) -> Vec<PathBuf> {
    let is_project = |socket: &&Socket| matches!(socket.source, Source::Root | Source::Repository);
    let listed = rules.sockets.iter().filter(|at| !is_project(at) && !is_abstract(&at.value));
    let bound = if supervised { Vec::new() } else { proc::bound_sockets("self") };
    let in_project = bound
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| rules.socket_grant(name).is_some_and(|at| is_project(&at)));
    listed.map(|socket| socket.value.clone()).chain(in_project).collect()
}

/// Hides paths the only way that Landlock can: by granting reads on the exceptions, and on each entry
/// of each folder above a hidden path, apart from the entries on the way to it.
fn readable(rules: &Rules, mut grant: impl FnMut(OwnedFd)) {
    let hidden: HashSet<_> =
        rules.hidden.iter().filter(|at| !at.is_inside()).map(|at| &*at.path).collect();
    let above: BTreeSet<_> = hidden.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    let exceptions =
        rules.readable.iter().map(|at| &*at.value).filter(|path| !above.contains(path));
    exceptions.filter_map(|path| fs::open_no_links(path, SEARCH).ok()).for_each(&mut grant);
    for folder in above.iter().filter(|folder| rules.hiding(folder).is_none()) {
        let Ok(opened) = Dir::open(folder) else { continue };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            // A symlink may lead into what is hidden. Its target has a rule of its own.
            let is_link = entry.file_type().map_or(true, |kind| kind.is_symlink());
            if !(is_link || hidden.contains(&*path) || above.contains(&*path)) {
                let place =
                    openat(&opened, &*entry.file_name(), SEARCH | OFlag::O_NOFOLLOW, Mode::empty());
                place.into_iter().for_each(&mut grant);
            }
        }
    }
}

/// The path was resolved a moment ago, so a symlink in it now is a swap.
fn open_grant(grant: &Grant) -> std::io::Result<OwnedFd> {
    let place = fs::open_no_links(&grant.path, SEARCH)?;
    if grant.kind == GrantKind::Names && is_folder(&place) {
        Err(Errno::EISDIR.into())
    } else {
        Ok(place)
    }
}

fn is_folder(place: &OwnedFd) -> bool {
    fstat(place).is_ok_and(|found| found.st_mode & libc::S_IFMT == libc::S_IFDIR)
}

fn add(
    ruleset: &mut RulesetCreated,
    place: &OwnedFd,
    rights: BitFlags<AccessFs>,
) -> std::io::Result<()> {
    ruleset.add_rule(PathBeneath::new(place, rights)).map(drop).map_err(std::io::Error::other)
}

/// Whether Landlock lets this process write a resolved path, where that can be told harmlessly.
pub fn allows(path: &Path) -> Option<bool> {
    let folder = path.ancestors().find(|above| above.is_dir())?;
    // Anybody else's folder fails the probe for other reasons.
    let is_own = geteuid().is_root()
        || folder.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw());
    if !is_own || access(folder, AccessFlags::W_OK).is_err() {
        return None;
    }
    if accepts_entries(folder) {
        return Some(true);
    } else if folder == path || !path.exists() {
        return Some(false);
    }
    // One file may have a grant of its own.
    let can_try = path.is_file() && access(path, AccessFlags::W_OK).is_ok();
    can_try.then(|| fs::open_file(path, OFlag::O_WRONLY | OFlag::O_APPEND).is_ok())
}

/// Asks Landlock without creating anything: a folder can never be hard-linked, but the missing
/// right to make one is reported first, as EACCES.
fn accepts_entries(folder: &Path) -> bool {
    linkat(AT_FDCWD, folder, AT_FDCWD, &folder.join(".fenced-probe"), AtFlags::empty())
        != Err(Errno::EACCES)
}

fn ineffective(root: &Path) -> Error {
    let filesystem = proc::filesystem_of(root).unwrap_or_else(|| "unknown".to_owned());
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
        let on_thread = |with_rule: bool| {
            let grant = Grant::new(root.clone(), GrantKind::Tree, Source::Root);
            let rules =
                Rules { grants: Vec::from_iter(with_rule.then_some(grant)), ..Rules::default() };
            let root = root.clone();
            let confine = move || {
                nix::sys::prctl::set_no_new_privs().unwrap();
                Rulesets::build(&rules, false)?.unwrap().1.confine_monitor(&[], &root)
            };
            crate::sys::thread::spawn(confine).unwrap().join().unwrap()
        };
        assert!(on_thread(true).is_ok());
        let message = on_thread(false).unwrap_err().message;
        assert!(message.contains("has no effect") && !message.contains("unknown"), "{message}");
        assert_eq!(root.read_dir().unwrap().count(), 0);
    }
}
