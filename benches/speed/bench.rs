//! A throwaway home and project, and the timing of commands in turn.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

const WAYS: [&str; 4] = ["bare", "fenced", "--kernel-only", "bubblewrap"];
const CACHES: &str = ".npm .cargo/registry .cargo/git .cache/pip .cache/uv .cache/go-build \
    go/pkg/mod .m2/repository .gradle/caches .cache/yarn .cache/pnpm .cache/ccache";

pub struct Bench {
    pub fenced: String,
    pub home: PathBuf,
    pub project: PathBuf,
    _scratch: tempfile::TempDir,
}

pub struct Entrant {
    name: &'static str,
    command: Command,
    /// A line that is run, untimed, before each turn.
    set_up: Option<String>,
}

impl Entrant {
    pub fn new(name: &'static str, command: Command) -> Self {
        Self { name, command, set_up: None }
    }

    pub fn after(self, line: &str) -> Self {
        Self { set_up: Some(line.to_owned()), ..self }
    }
}

impl Bench {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // Copied, as installing it would: the linker leaves its pages scattered in the cache.
        let fenced = scratch.path().join("fenced").into_os_string().into_string().unwrap();
        fs::copy(env!("CARGO_BIN_EXE_fenced"), &fenced).unwrap();
        let [home, project] = ["home", "project"].map(|name| scratch.path().join(name));
        let caches = CACHES.split(' ').map(|cache| home.join(cache));
        caches.chain([project.join(".git")]).for_each(|folder| fs::create_dir_all(folder).unwrap());
        Self { fenced, home, project, _scratch: scratch }
    }

    /// Makes files of `size` bytes, a hundred to a folder.
    pub fn fill(&self, top: &str, files: usize, size: usize) {
        for number in 0..files {
            let folder = self.project.join(format!("{top}/{}", number / 100));
            if number % 100 == 0 {
                fs::create_dir_all(&folder).unwrap();
            }
            let content = if size == 0 { String::new() } else { format!("{number:size$}") };
            fs::write(folder.join(number.to_string()), content).unwrap();
        }
    }

    pub fn prepare(&self, line: &str) {
        let ran = self.command("bare", &["sh", "-ec", line]).output().unwrap();
        assert!(ran.status.success(), "{line}: {}", String::from_utf8_lossy(&ran.stderr));
    }

    /// Runs a job in every way.
    pub fn compare(&self, rounds: usize, job: &[&str]) {
        self.race(rounds, WAYS.map(|way| Entrant::new(way, self.command(way, job))).into());
    }

    /// Prints each one's median time, and its ratio to the first one's.
    pub fn race(&self, rounds: usize, mut entrants: Vec<Entrant>) {
        let count = entrants.len();
        let mut times = vec![Vec::new(); count];
        for round in 0..rounds {
            // Rotating the order spreads the cost of what the last run left to flush.
            for index in (0..count).map(|turn| (turn + round) % count) {
                let Entrant { name, command, set_up } = &mut entrants[index];
                set_up.iter().for_each(|line| self.prepare(line));
                command.stdout(Stdio::null()).stderr(Stdio::null());
                let started = Instant::now();
                assert!(command.status().expect(name).success(), "{command:?}");
                times[index].push(started.elapsed().as_secs_f64());
            }
        }
        times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        let median = |index: usize| times[index][rounds / 2];
        let bubblewrap = entrants.iter().position(|entrant| entrant.name == "bubblewrap");
        for (index, Entrant { name, .. }) in entrants.iter().enumerate() {
            let against =
                |other| format!("{:7.2} × {}", median(index) / median(other), entrants[other].name);
            let ratios: String = [0].into_iter().chain(bubblewrap).map(against).collect();
            println!("  {name:16}{:9.2} ms{ratios}", median(index) * 1e3);
        }
    }

    pub fn output(&self, way: &str, job: &[&str]) -> String {
        String::from_utf8(self.command(way, job).output().unwrap().stdout).unwrap()
    }

    pub fn command(&self, way: &str, job: &[&str]) -> Command {
        let project = self.project.to_str().unwrap();
        let prefix = match way {
            "bare" => vec![],
            "fenced" => vec![&*self.fenced],
            "--kernel-only" => vec![&self.fenced, way],
            _ => "bwrap --ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp --unshare-pid --die-with-parent"
                .split(' ')
                .chain(["--bind", project, project])
                .collect(),
        };
        let words = [&prefix, job].concat();
        let mut command = Command::new(on_path(words[0]));
        command.args(&words[1..]).current_dir(&self.project).env_clear().env("HOME", &self.home);
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("npm_config_update_notifier", "false");
        command
    }
}

/// Found beforehand, so that no way pays for the search.
fn on_path(program: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.exists());
    found.unwrap_or_else(|| Path::new(program).to_owned())
}
