//! What the policy needs to know about the process that asks for it.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::error::{Context, Error, Result};
use crate::rules::paths::is_within;
use crate::rules::{Source, Sourced};
use crate::sys::paths::{Origin, as_stored};

pub struct Host {
    pub working_dir: PathBuf,
    /// Resolved. Containers and services may have none.
    pub home: Option<PathBuf>,
    /// Files and terminals that the caller already opened for the command to write.
    pub inherited: Vec<PathBuf>,
    /// Temp folders that only this system has.
    pub system_temp: Vec<PathBuf>,
    own_folders: OnceLock<Vec<PathBuf>>,
    variables: foldhash::HashMap<OsString, OsString>,
    program_folders: OnceLock<Vec<PathBuf>>,
}

/// A resolved path, and the symlinks that were followed to reach it.
pub struct Traced {
    pub path: PathBuf,
    pub links: Vec<PathBuf>,
}

impl Host {
    pub fn current() -> Result<Self> {
        let working_dir = std::env::current_dir()
            .context("cannot find the working directory")
            .map_err(|error| error.hint("if it was deleted, `cd` to a folder that exists"))?;
        Ok(Self::at(working_dir))
    }

    /// For getting back what was deleted, which may be the working directory.
    pub fn current_or_gone() -> Self {
        let named = || std::env::var_os("PWD").map(PathBuf::from).filter(|at| at.is_absolute());
        let working_dir = std::env::current_dir().ok().or_else(named).unwrap_or("/".into());
        Self::at(working_dir)
    }

    fn at(working_dir: PathBuf) -> Self {
        let system_temp = crate::sys::os::temp_folders();
        Self { system_temp, ..Self::new(working_dir, std::env::vars_os()) }
    }

    pub fn new(
        working_dir: PathBuf,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Self {
        let (home, inherited, system_temp, own_folders, program_folders) = Default::default();
        let mut host = Self {
            working_dir,
            home,
            inherited,
            system_temp,
            own_folders,
            variables: variables.into_iter().collect(),
            program_folders,
        };
        host.home = host.path_variable("HOME").or_else(|| host.resolve(&account(5)?).ok());
        host
    }

    /// As `FENCED_ROOT` would, for this process alone.
    pub fn pin_root(&mut self, root: PathBuf) {
        self.variables.insert("FENCED_ROOT".into(), root.into());
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.variables.iter()
    }

    pub fn login_shell() -> Option<PathBuf> {
        account(6)
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|v| !v.is_empty())
    }

    /// The resolved value of a variable that holds an absolute path.
    pub fn path_variable(&self, name: &str) -> Option<PathBuf> {
        let path = Path::new(self.variable(name)?);
        path.is_absolute().then(|| self.resolve(path).unwrap_or_else(|_| path.to_owned()))
    }

    pub fn resolve(&self, path: &Path) -> nix::Result<PathBuf> {
        Origin::at(&self.working_dir).resolve(path).map(as_stored)
    }

    pub fn trace(&self, path: &Path) -> nix::Result<Traced> {
        // These two are resolved already, and nearly every path starts with one.
        let mut known = [Some(&self.working_dir), self.home.as_ref()].into_iter().flatten();
        let (folder, rest) = known
            .find_map(|folder| Some((folder, path.strip_prefix(folder).ok()?)))
            .unwrap_or((&self.working_dir, path));
        let mut links = Vec::new();
        let path = Origin::at(folder).walk(rest, true, |link, target| {
            links.push(link.to_owned());
            nix::Result::Ok(target)
        })?;
        Ok(Traced { path: as_stored(path), links })
    }

    /// Whether fenced itself runs inside a fence. It is a hint, and never a reason to relax.
    pub fn is_fenced(&self) -> bool {
        self.variable("FENCED").is_some()
    }

    /// For a subcommand that is the user's alone. `what` follows "nothing inside a fence can".
    pub fn require_unfenced(&self, what: &str) -> Result<()> {
        if self.is_fenced() {
            let error = Error::new(format!("nothing inside a fence can {what}"));
            return Err(error.hint("ask the user to run this in a terminal of their own"));
        }
        Ok(())
    }

    /// Whether the machine is likely to be thrown away, with whatever `fenced allow` would store.
    pub fn is_ci(&self) -> bool {
        let is_on =
            |name: &&str| self.variable(name).is_some_and(|value| value != "false" && value != "0");
        ["CI", "GITHUB_ACTIONS", "GITLAB_CI", "JENKINS_URL", "TF_BUILD"].iter().any(is_on)
    }

    pub fn xdg(&self, variable: &str, in_home: &str) -> Option<Cow<'_, Path>> {
        let named = self.variable(variable).map(Path::new).filter(|folder| folder.is_absolute());
        named.map(Cow::from).or_else(|| Some(self.home.as_ref()?.join(in_home).into()))
    }

    pub fn cache_folder(&self) -> Option<Cow<'_, Path>> {
        if cfg!(target_os = "macos") {
            return Some(self.home.as_ref()?.join("Library/Caches").into());
        }
        self.xdg("XDG_CACHE_HOME", ".cache")
    }

    pub fn config_folder(&self) -> Option<PathBuf> {
        Some(self.xdg("XDG_CONFIG_HOME", ".config")?.join("fenced"))
    }

    pub fn state_folder(&self) -> Option<PathBuf> {
        Some(self.xdg("XDG_STATE_HOME", ".local/state")?.join("fenced"))
    }

    /// Whether a resolved path lies in one of those two.
    pub fn is_own(&self, path: &Path) -> bool {
        let folders = [self.config_folder(), self.state_folder()].into_iter().flatten();
        let resolved = || folders.filter_map(|folder| self.resolve(&folder).ok()).collect();
        self.own_folders.get_or_init(resolved).iter().any(|own| is_within(path, own))
    }

    /// The variable adds a file and cannot replace one, so it loosens nothing.
    pub fn system_files(&self) -> Vec<PathBuf> {
        let added = self.variable("FENCED_SYSTEM_CONFIG").map(|file| self.working_dir.join(file));
        ["/etc/fenced/config.toml".into()].into_iter().chain(added).collect()
    }

    /// Whether `path` is `/`, home or a folder above home.
    pub fn covers_home(&self, path: &Path) -> bool {
        path.parent().is_none() || self.home.as_deref().is_some_and(|home| is_within(home, path))
    }

    /// The folders on PATH, resolved. Relative entries are the project's own business.
    pub fn program_folders(&self) -> &[PathBuf] {
        self.program_folders.get_or_init(|| {
            std::env::split_paths(self.variable("PATH").unwrap_or_default())
                .filter(|folder| folder.is_absolute())
                .filter_map(|folder| self.resolve(&folder).ok())
                .collect()
        })
    }

    pub fn describe(&self, source: &Source) -> String {
        source.describe(|path| self.show(path))
    }

    pub fn show(&self, path: &Path) -> String {
        crate::text::path(path, self.home.as_deref())
    }
}

/// Read from the file, because that is quicker, and a statically linked program cannot load name-service modules.
fn account(field: usize) -> Option<PathBuf> {
    let user = nix::unistd::geteuid().to_string();
    let accounts = std::fs::read_to_string("/etc/passwd").ok()?;
    let mut entries = accounts.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let path = Path::new(*entries.find(|fields| fields.get(2) == Some(&&*user))?.get(field)?);
    path.is_absolute().then(|| path.to_owned())
}

impl<T> Sourced<T> {
    /// An error that starts with where the entry stands.
    pub fn error(&self, what: &str, host: &Host) -> Error {
        Error::new(format!("{}: {what}", host.describe(&self.source)))
    }
}

/// A tool makes these on the way to its own folder, whose name is not known until it has.
pub(super) fn makeable(host: &Host) -> Vec<PathBuf> {
    let names = [".cache", ".config", ".local", ".local/share", ".local/state"];
    host.home.iter().flat_map(|home| names.map(|name| home.join(name))).collect()
}
