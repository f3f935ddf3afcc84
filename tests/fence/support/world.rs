//! A throwaway home, project and sibling.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{FENCED, Run, eventually, probe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Bare,
    Supervised,
    KernelOnly,
}

impl Mode {
    /// The modes in which a promise that the kernel enforces has to hold.
    pub fn fenced() -> Vec<Self> {
        let has_landlock = cfg!(target_os = "linux") && probe::landlock_version() > 0;
        [Self::Supervised].into_iter().chain(has_landlock.then_some(Self::KernelOnly)).collect()
    }
}

/// Holds `home`, and in it the project `code/web` beside `code/api`, which has a `file`.
pub struct World {
    pub top: PathBuf,
    pub home: PathBuf,
    pub root: PathBuf,
    pub sibling: PathBuf,
    /// Set for every command.
    pub variables: Vec<(&'static str, PathBuf)>,
    _scratch: tempfile::TempDir,
}

impl World {
    pub fn new() -> Self {
        // `tests/volumes` names another place.
        Self::under(
            std::env::var_os("FENCED_TEST_VOLUME").unwrap_or(env!("CARGO_TARGET_TMPDIR").into()),
        )
    }

    pub fn under(parent: impl AsRef<Path>) -> Self {
        super::dispositions::reset_for_children();
        let scratch = tempfile::tempdir_in(parent).unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let home = top.join("home");
        let (root, sibling) = (home.join("code/web"), home.join("code/api"));
        for folder in [&root, &sibling.join("empty"), &top.join("tmp")] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(sibling.join("file"), "intact").unwrap();
        let system = if super::always_scans() { "undo.method = 'scan'" } else { "" };
        fs::write(top.join("system.toml"), system).unwrap();
        Self { top, home, root, sibling, variables: Vec::new(), _scratch: scratch }
    }

    /// Whether the checkout, and so this home, is in a temp folder that every command may write.
    pub fn lies_in_temp(&self) -> bool {
        ["/tmp", "/var/tmp"].iter().any(|temp| self.top.starts_with(temp))
    }

    /// A program in the project, with the throwaway environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let beside_fenced = Path::new(FENCED).parent().unwrap().to_owned();
        let path = std::env::var_os("PATH").unwrap();
        let path =
            std::env::join_paths([beside_fenced].into_iter().chain(std::env::split_paths(&path)));
        command.current_dir(&self.root).stdin(Stdio::null()).env_clear().env("PATH", path.unwrap());
        command.env("HOME", &self.home).env("TMPDIR", self.top.join("tmp")).env("LC_ALL", "C");
        command
            .env("FENCED_SYSTEM_CONFIG", self.top.join("system.toml"))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        // The world may lie in this project's checkout, which no git of a test must find.
        command.env("GIT_CEILING_DIRECTORIES", self.top.parent().unwrap());
        command.envs(self.variables.iter().cloned());
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        command
    }

    pub fn fenced(&self) -> Command {
        let mut command = self.command(FENCED);
        if cfg!(target_os = "linux") && probe::landlock_version() == 0 {
            command.args(["--best-effort", "--quiet"]);
        }
        command
    }

    pub fn sh(&self) -> Command {
        self.command("/bin/sh")
    }

    /// A prefix for a command, or for `-c LINE`. Fenced modes write a report.
    pub fn in_mode(&self, mode: Mode) -> Command {
        if mode == Mode::Bare {
            let mut command = self.sh();
            command.args([
                "-c",
                r#"if [ "$1" = -c ]; then exec /bin/sh "$@"; else exec "$@"; fi"#,
                "sh",
            ]);
            return command;
        }
        let mut command = self.fenced();
        command.arg("--report").arg(self.top.join("report.json"));
        if mode == Mode::KernelOnly {
            command.arg("--kernel-only");
            // The kernel alone cannot guard a victim inside temp, so temp has to be elsewhere.
            if self.lies_in_temp() {
                command.args(["--temp", "private"]);
            }
        }
        command
    }

    pub fn supervised(&self) -> Command {
        self.in_mode(Mode::Supervised)
    }

    pub fn report(&self) -> Value {
        serde_json::from_slice(&fs::read(self.top.join("report.json")).unwrap()).unwrap()
    }

    /// Every Mac process is denied some service or other.
    pub fn report_without_noise(&self) -> Value {
        let mut report = self.report();
        report["blocked"].as_array_mut().unwrap().retain(|block| block["noise"] == false);
        report
    }

    /// Each block that is not noise as "action target", with home as `~`.
    pub fn blocks(&self) -> Vec<String> {
        let line = |block: &Value| {
            let target =
                block["target"].as_str().unwrap().replace(self.home.to_str().unwrap(), "~");
            format!("{} {target}", block["action"].as_str().unwrap())
        };
        self.report_without_noise()["blocked"].as_array().unwrap().iter().map(line).collect()
    }

    /// Writes a file, relative to the project.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    /// Waits until a file in the project holds a whole line.
    #[track_caller]
    pub fn await_line(&self, name: &str) -> String {
        eventually(name, || self.has(name) && self.read(name).ends_with('\n'));
        self.read(name).trim().to_owned()
    }

    /// Whether a fenced command, started with these flags, can write a path. Removes what it made.
    pub fn can_write(&self, flags: &[&str], path: &str) -> bool {
        let ran = self.fenced().args(flags).line(&format!("echo x > {path} && rm {path}"));
        assert_ne!(ran.status.code(), Some(125), "{ran:?}");
        ran.status.success()
    }

    /// Runs `fenced` with a subcommand.
    pub fn ask(&self, words: &str) -> super::Ran {
        self.fenced().args(words.split(' ')).run()
    }

    pub fn policy(&self) -> Value {
        serde_json::from_str(&self.ask("policy --json").exits(0).stdout).unwrap()
    }

    /// Makes the project a git repository with one commit on `main`.
    pub fn with_git(self) -> Self {
        self.prepare("git init -q -b main; mkdir -p sub; echo 1 > sub/file; git add -A; git commit -qm first");
        self
    }

    /// Runs a line bare, to set the scene.
    #[track_caller]
    pub fn prepare(&self, line: &str) {
        self.sh().line(&format!("set -e; {line}")).exits(0);
    }

    /// A shell that is pid 1 of a PID namespace, where `kill -1` reaches nothing else.
    #[cfg(target_os = "linux")]
    pub fn in_pid_namespace(&self, line: &str) -> Option<super::Ran> {
        let unshare = || {
            let mut command = self.command("setsid");
            command
                .args(["--wait", "unshare"])
                .args((!super::is_root()).then_some("--map-current-user"));
            command.args(["--pid", "--fork", "--mount-proc", "--kill-child", "/bin/sh"]);
            command
        };
        if super::lacks("PID namespaces", unshare().line("true").status.success()) {
            return None;
        }
        Some(unshare().line(&format!("[ $$ = 1 ] || exit 99\n{line}")))
    }
}

/// Everything about a tree that a fenced command must not change. The change time covers xattrs.
pub fn snapshot(top: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let file = path.symlink_metadata().unwrap();
        if file.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        }
        let contents = file.is_file().then(|| fs::read(&path).ok());
        let times = (file.modified().unwrap(), file.ctime(), file.ctime_nsec());
        found.insert(
            path,
            format!("{:?}", (file.permissions().mode(), file.nlink(), times, contents)),
        );
    }
    found
}
