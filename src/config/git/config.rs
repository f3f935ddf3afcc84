//! Reads git's config from all the places that git does, and knows which keys run a program.
//!
//! gitoxide parses each file. Includes are followed here, because it would open them with no bound,
//! and a fenced command chooses what they name.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use gix_ignore::glob::wildmatch;
use gix_ignore::glob::wildmatch::Mode;

use super::GitDirs;
use super::syntax::parse;
use crate::config::Host;
use crate::config::settings::saved;

/// git's own limit.
const DEEPEST_INCLUDE: usize = 10;
const MOST_READS: usize = 200;
/// Start-up parses only the files that have one of these words.
const WORDS_OF_INTEREST: [&str; 6] =
    ["attributesfile", "template", "excludesfile", "hookspath", "include", "worktreeconfig"];

const NAMES_A_FILE: [&str; 5] = [
    "commit.template",
    "core.attributesfile",
    "core.excludesfile",
    "core.hookspath",
    "init.templatedir",
];

/// `*` stands for any subsection or name.
const RUNS_A_PROGRAM: &[&str] = &[
    "browser.*.cmd",
    "browser.*.path",
    "core.alternaterefscommand",
    "core.askpass",
    "core.editor",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.sshcommand",
    "credential.helper",
    "credential.*.helper",
    "diff.external",
    "diff.*.command",
    "diff.*.textconv",
    "difftool.*.cmd",
    "difftool.*.path",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "gc.recentobjectshook",
    "gpg.program",
    "gpg.*.program",
    "gpg.*.defaultkeycommand",
    "hook.*.command",
    "imap.tunnel",
    "include.path",
    "includeif.*.path",
    "interactive.difffilter",
    "man.*.cmd",
    "man.*.path",
    "merge.*.driver",
    "mergetool.*.cmd",
    "mergetool.*.path",
    "pager.*",
    "protocol.allow",
    "protocol.ext.allow",
    "remote.*.receivepack",
    "remote.*.uploadpack",
    "remote.*.vcs",
    "sendemail.*cmd",
    "sequence.editor",
    "tar.*.command",
    "trailer.*.cmd",
    "trailer.*.command",
    "uploadpack.packobjectshook",
];

/// Whether the entry makes git run a program. A hooks folder is judged by the caller.
pub fn runs_a_program(key: &str, value: &str) -> bool {
    let fits = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => key == *pattern,
    };
    let is_switch =
        ["", "true", "false", "never"].iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_shell_line =
        value.starts_with('!') && ["alias.*", "submodule.*.update"].iter().any(fits);
    is_shell_line || value.starts_with("ext::") || !is_switch && RUNS_A_PROGRAM.iter().any(fits)
}

#[derive(Default)]
pub struct GitConfig {
    /// Every file that git reads or may read, such as an include for another branch.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// `core.hooksPath` from the files, and from the environment, which later runs may lack.
    pub hooks_paths: Vec<PathBuf>,
    pub excludes_file: Option<PathBuf>,
    /// The user's own files, and the lists and hooks that they name.
    pub users_files: Vec<PathBuf>,
    /// A file that is there and cannot be used.
    pub unusable: Option<PathBuf>,
}

struct ConfigReader<'a> {
    git: Option<&'a GitDirs>,
    host: &'a Host,
    config: GitConfig,
    has_worktree_config: bool,
    reads: usize,
}

impl GitConfig {
    pub fn read(root: &Path, git: Option<&GitDirs>, host: &Host) -> Self {
        let named = |variable| host.variable(variable).map(PathBuf::from);
        let system = named("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into());
        let has_system =
            host.variable("GIT_CONFIG_NOSYSTEM").is_none_or(|word| !is_true(word.as_ref()));
        let global = named("GIT_CONFIG_GLOBAL").map_or_else(
            || {
                let xdg = host.xdg("XDG_CONFIG_HOME", ".config").map(|at| at.join("git/config"));
                [xdg, host.home.as_ref().map(|home| home.join(".gitconfig"))]
            },
            |only| [Some(only), None],
        );
        let at_root = root.join(".git");
        let (own, common) = git.map_or((&at_root, &at_root), |git| (&git.own, &git.common));

        let config = Self::default();
        let mut reader = ConfigReader { git, host, config, has_worktree_config: false, reads: 0 };
        for file in has_system.then_some(system).into_iter().chain(global.into_iter().flatten()) {
            reader.read(file, true, 0);
        }
        let usual = host
            .xdg("XDG_CONFIG_HOME", ".config")
            .into_iter()
            .flat_map(|at| ["git/attributes", "git/ignore"].map(|name| at.join(name)));
        let config = &mut reader.config;
        let users_files =
            config.files.keys().cloned().chain(usual).chain(config.users_files.drain(..)).collect();
        reader.read(common.join("config"), true, 0);
        reader.read(own.join("config.worktree"), reader.has_worktree_config, 0);
        if *common != at_root {
            // The run may make a repository of its own there.
            reader.read(at_root.join("config"), false, 0);
        }
        // Later runs may lack these variables, so what the files say stays protected too.
        let from_files = std::mem::take(&mut reader.config.hooks_paths);
        for (key, value) in in_environment(host) {
            reader.apply(&key.to_lowercase(), value.as_ref(), Path::new("/"), true, 0);
        }
        reader.config.hooks_paths.splice(..0, from_files);
        Self { users_files, ..reader.config }
    }

    /// The lists of ignored files that apply to the whole checkout.
    pub fn ignore_lists(&self, top: &Path, git: Option<&GitDirs>, host: &Host) -> Vec<PathBuf> {
        let usual = || Some(host.xdg("XDG_CONFIG_HOME", ".config")?.join("git/ignore"));
        let users = self.excludes_file.as_ref().map(|file| top.join(file)).or_else(usual);
        users.into_iter().chain(git.map(|git| git.common.join("info/exclude"))).collect()
    }
}

impl ConfigReader<'_> {
    /// A file that does not apply now is only listed.
    fn read(&mut self, file: PathBuf, applies: bool, depth: usize) {
        self.reads += 1;
        let bytes = match saved::read_bytes(&file) {
            Ok(bytes) if depth <= DEEPEST_INCLUDE && self.reads <= MOST_READS => bytes,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound || !file.is_file() => return,
            _ => return self.config.unusable = Some(file),
        };
        let lower = String::from_utf8_lossy(&bytes).to_ascii_lowercase();
        let is_of_interest = WORDS_OF_INTEREST.iter().any(|word| lower.contains(word));
        let entries = if is_of_interest { parse(&bytes) } else { Some(Vec::new()) };
        if entries.is_none() && applies {
            self.config.unusable = Some(file.clone());
        }
        let folder = file.parent().unwrap_or(&file).to_owned();
        self.config.files.insert(file, bytes);
        for (key, value) in entries.unwrap_or_default() {
            self.apply(&key, value.as_ref(), &folder, applies, depth);
        }
    }

    /// One entry of a file in `folder`.
    fn apply(&mut self, key: &str, value: &Path, folder: &Path, applies: bool, depth: usize) {
        let path = expand(value, self.host);
        if NAMES_A_FILE.contains(&key) && path.is_absolute() {
            self.config.users_files.push(path.clone());
        }
        let condition = key.strip_prefix("includeif.").and_then(|rest| rest.strip_suffix(".path"));
        if key == "include.path" || condition.is_some() {
            let holds = condition.is_none_or(|condition| self.holds(condition, folder));
            self.read(folder.join(path), applies && holds, depth + 1);
        } else if applies && key == "core.hookspath" {
            self.config.hooks_paths = vec![path];
        } else if applies && key == "core.excludesfile" {
            self.config.excludes_file = Some(path);
        } else if applies && key == "extensions.worktreeconfig" {
            self.has_worktree_config = is_true(&path);
        }
    }

    /// The condition of an `includeIf` in a file in `folder`.
    fn holds(&self, condition: &str, folder: &Path) -> bool {
        let (Some(git), Some((kind, pattern))) = (self.git, condition.split_once(':')) else {
            return false;
        };
        let fits = |pattern: &str, text: &[u8], case| {
            let pattern = format!("{pattern}{}", if pattern.ends_with('/') { "**" } else { "" });
            wildmatch(pattern.as_str().into(), text.into(), Mode::NO_MATCH_SLASH_LITERAL | case)
        };
        let read = |file: PathBuf| saved::read_bytes(&file).unwrap_or_default();
        match (kind, pattern.strip_prefix("remote.*.url:")) {
            ("gitdir" | "gitdir/i", _) => {
                let pattern =
                    match (pattern.strip_prefix("./"), expand(pattern.as_ref(), self.host)) {
                        (Some(rest), _) => folder.canonicalize().unwrap_or_default().join(rest),
                        (None, pattern) => Path::new("**").join(pattern),
                    };
                let case = if kind == "gitdir" { Mode::empty() } else { Mode::IGNORE_CASE };
                // git also tries the path by which the shell got here, which may have links in it.
                let by_shell = self.host.variable("PWD").map(Path::new).and_then(|here| {
                    let mut named = here.ancestors().map(|above| above.join(".git"));
                    named.find(|at| at.canonicalize().is_ok_and(|real| real == git.own))
                });
                [git.own.clone()].into_iter().chain(by_shell).any(|name| {
                    fits(&pattern.to_string_lossy(), name.as_os_str().as_encoded_bytes(), case)
                })
            }
            ("onbranch", _) => (read(git.own.join("HEAD")).strip_prefix(b"ref: refs/heads/"))
                .is_some_and(|branch| fits(pattern, branch.trim_ascii_end(), Mode::empty())),
            ("hasconfig", Some(pattern)) => {
                parse(&read(git.common.join("config"))).into_iter().flatten().any(|(key, url)| {
                    key.starts_with("remote.")
                        && key.ends_with(".url")
                        && fits(pattern, url.as_encoded_bytes(), Mode::empty())
                })
            }
            _ => false,
        }
    }
}

/// What `GIT_CONFIG_COUNT` and `git -c` have set.
fn in_environment(host: &Host) -> Vec<(String, String)> {
    let text = |name: &str| Some(host.variable(name)?.to_string_lossy().into_owned());
    let count = text("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    let numbered = (0..count.min(MOST_READS)).filter_map(|index| {
        text(&format!("GIT_CONFIG_KEY_{index}")).zip(text(&format!("GIT_CONFIG_VALUE_{index}")))
    });
    let words = text("GIT_CONFIG_PARAMETERS").and_then(|line| shlex::split(&line));
    let pairs = words.iter().flatten().filter_map(|word| word.split_once('='));
    numbered.chain(pairs.map(|(key, value)| (key.to_owned(), value.to_owned()))).collect()
}

/// Keeps a trailing slash, which matters in a pattern.
fn expand(path: &Path, host: &Host) -> PathBuf {
    match (path.as_os_str().as_encoded_bytes().strip_prefix(b"~/"), &host.home) {
        (Some(rest), Some(home)) => home.join(OsString::from_vec(rest.to_vec())),
        _ => path.to_owned(),
    }
}

/// A key with no value is true.
fn is_true(word: &Path) -> bool {
    !["false", "no", "off", "0"].iter().any(|no| word.as_os_str().eq_ignore_ascii_case(no))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_as_git_reads_them() {
        let config = "# [x]\n[Core] FsMonitor = \"a;b\" \\\n c ; note\r\n\tbare\n[filter \"A \\\"]\"]\nclean=x\n[diff.Old]\ncommand = y";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.replace("bare", "bare = true")).unwrap();
        let listed = std::process::Command::new("git")
            .args(["config", "--list", "--file"])
            .arg(file.path())
            .output();
        let ours: String = parse(config.replace("bare", "bare = true").as_bytes())
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={}\n", value.display()))
            .collect();
        assert_eq!(ours, String::from_utf8(listed.unwrap().stdout).unwrap());
    }

    #[test]
    fn only_keys_that_run_something_count() {
        for (key, value, runs) in [
            ("core.fsmonitor", "./watch", true),
            ("core.fsmonitor", "true", false),
            ("filter.x.y.smudge", "cat", true),
            ("includeif.gitdir:/x.path", "more", true),
            ("alias.up", "!sh x", true),
            ("alias.co", "checkout", false),
            ("remote.origin.url", "ext::sh -c x", true),
            ("remote.origin.url", "../bare.git", false),
            ("branch.main.remote", "origin", false),
        ] {
            assert_eq!(runs_a_program(key, value), runs, "{key}");
        }
    }
}
