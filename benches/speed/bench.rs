//! A throwaway home and project, and the timing of commands in turn.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

/// Each way, and the program that it needs.
const WAYS: [(&str, &str); 12] = [
    ("bare", "sh"),
    ("fenced", "sh"),
    ("floor", "cc"),
    ("flag", "sh"),
    ("hidden", "sh"),
    ("--audit", "sh"),
    ("--kernel-only", "sh"),
    ("before-6.6", "sh"),
    ("bubblewrap", "bwrap"),
    ("sandlock", "sandlock"),
    ("nono", "nono"),
    ("sandbox-runtime", "srt"),
];
/// A job that fails under one of these shows as NaN.
const PEERS: [&str; 3] = ["sandlock", "nono", "sandbox-runtime"];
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

    /// Runs a job in every way that is installed, or in those that `FENCED_BENCH_WAYS` names.
    pub fn compare(&self, rounds: usize, set_up: Option<&str>, job: &[&str]) {
        let named = std::env::var("FENCED_BENCH_WAYS").ok();
        // The benchmark's policy file protects paths, which needs the supervisor.
        let has_policy = self.project.join("fenced.toml").exists();
        let is_wanted = |way: &str| {
            named.as_ref().is_none_or(|named| named.split(',').any(|name| name == way))
                && !(has_policy && way == "--kernel-only")
        };
        let ways =
            WAYS.iter().filter(|(way, program)| is_wanted(way) && on_path(program).is_absolute());
        let entrant = |&(name, _)| Entrant {
            name,
            command: self.command(name, job),
            set_up: set_up.map(str::to_owned),
        };
        let asked =
            std::env::var("FENCED_BENCH_ROUNDS").ok().and_then(|rounds| rounds.parse().ok());
        self.race(asked.unwrap_or(rounds), ways.map(entrant).collect());
    }

    /// Prints each one's median time, and the median and quartiles of its ratio to the first one's.
    pub fn race(&self, rounds: usize, mut entrants: Vec<Entrant>) {
        let count = entrants.len();
        let mut times = vec![Vec::new(); count];
        let (mut order, mut random) = (Vec::from_iter(0..count), fastrand::Rng::with_seed(1));
        for _ in 0..rounds {
            // Each pays for what the last one left to flush, and for the caches that it emptied.
            random.shuffle(&mut order);
            for &index in &order {
                let Entrant { name, command, set_up } = &mut entrants[index];
                set_up.iter().for_each(|line| self.prepare(line));
                command.stdout(Stdio::null()).stderr(Stdio::null());
                let started = Instant::now();
                let has_worked = command.status().expect(name).success();
                assert!(has_worked || PEERS.contains(name), "{command:?}");
                times[index].push(if has_worked {
                    started.elapsed().as_secs_f64()
                } else {
                    f64::NAN
                });
            }
        }
        let baselines = || {
            (0..count).filter(|&at| at == 0 || ["bubblewrap", "floor"].contains(&entrants[at].name))
        };
        for (entrant, own) in entrants.iter().zip(&times) {
            // The machine drifts, so each turn is compared with those of its own round.
            let against = |other: usize| {
                let [low, median, high] =
                    quartiles(own.iter().zip(&times[other]).map(|(own, other)| own / other));
                format!("{median:8.2} × {} ({low:.2} to {high:.2})", entrants[other].name)
            };
            let ratios: String = baselines().map(against).collect();
            let median = quartiles(own.iter().copied())[1];
            println!("  {:16}{:9.2} ms{ratios}", entrant.name, median * 1e3);
        }
    }

    fn build_floor(&self) -> String {
        let (source, program) = (
            concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/floor.c"),
            format!("{}-floor", self.fenced),
        );
        assert!(
            Command::new("cc")
                .args(["-O2", "-Wall", "-Wextra", "-Werror", source, "-o", &program])
                .status()
                .unwrap()
                .success()
        );
        program
    }

    pub fn output(&self, way: &str, job: &[&str]) -> String {
        String::from_utf8(self.command(way, job).output().unwrap().stdout).unwrap()
    }

    pub fn command(&self, way: &str, job: &[&str]) -> Command {
        let [project, npm, settings] =
            [self.project.clone(), self.home.join(".npm"), self.home.join("srt.json")];
        let [project, npm, settings] =
            [&project, &npm, &settings].map(|path| path.to_str().unwrap());
        let own = std::env::current_exe().unwrap();
        let floor = if way == "floor" { self.build_floor() } else { String::new() };
        let split = |words: &'static str| words.split(' ').collect::<Vec<_>>();
        // Each may read everything, and write the project, temp and npm's cache.
        let prefix = match way {
            "bare" => vec![],
            "fenced" => vec![&*self.fenced],
            "floor" => vec![&*floor],
            "flag" => vec![&self.fenced, "--on-block", "fail"],
            "hidden" => vec![&self.fenced, "--hide", "~", "--hide", ".env"],
            "--kernel-only" | "--audit" => vec![&self.fenced, way],
            "before-6.6" => vec![own.to_str().unwrap(), crate::old_kernel::FLAG, &self.fenced],
            "sandlock" => {
                [split("sandlock run -r / -w /tmp -w /dev/null -w"), vec![project, "-w", npm, "--"]]
                    .concat()
            }
            "nono" => {
                let readable = [
                    "/usr",
                    "/etc",
                    "/opt",
                    option_env!("CARGO_HOME").unwrap_or("/usr"),
                    option_env!("RUSTUP_HOME").unwrap_or("/usr"),
                ];
                let reads = readable.into_iter().flat_map(|folder| ["--read", folder]).collect();
                let writes = vec!["--allow", "/tmp", "--allow", project, "--allow", npm, "--"];
                [split("nono run -s --allow-cwd"), reads, writes].concat()
            }
            "sandbox-runtime" => {
                let rules = serde_json::json!({
                    "network": {"allowedDomains": [], "deniedDomains": []},
                    "filesystem": {"denyRead": [], "allowWrite": [project, "/tmp", npm], "denyWrite": []},
                });
                fs::write(settings, rules.to_string()).unwrap();
                vec!["srt", "--settings", settings, "--"]
            }
            _ => {
                let fixed = "bwrap --ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp --unshare-pid --die-with-parent";
                [split(fixed), vec!["--bind", project, project]].concat()
            }
        };
        let words = [&prefix, job].concat();
        let mut command = Command::new(on_path(words[0]));
        command.args(&words[1..]).current_dir(&self.project).env_clear().env("HOME", &self.home);
        // Cargo sets these for a benchmark, and with them its compiler is found from another home.
        command.envs(std::env::vars().filter(|(name, _)| name.starts_with("RUSTUP_")));
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs([("npm_config_update_notifier", "false"), ("NONO_NO_UPDATE_CHECK", "1")]);
        command
    }
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| sorted[sorted.len() * quarter / 4])
}

/// Found beforehand, so that no way pays for the search.
fn on_path(program: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.exists());
    found.unwrap_or_else(|| Path::new(program).to_owned())
}
