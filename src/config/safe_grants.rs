//! Which grant the card may advise for a refused change, and `--learn` may let through.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::git::protections::is_bare_repository;
use super::{Host, Masker, Policy, is_secret_file, profiles};
use crate::rules::paths::{is_below, is_within, overlap};
use crate::rules::{Action, HiddenKind};
use crate::sys::paths::is_shared_folder;

#[rustfmt::skip]
const SYSTEM: [&str; 13] = [
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr",
    "/System", "/private/etc",
];

/// In home: how the names start of what runs later or holds keys.
const SENSITIVE: &str = ".aider .aws .bash .cargo/config .cargo/env .claude .codex .config/Code \
    .config/autostart .config/environment.d .config/fish .config/git .config/nvim .config/opencode \
    .config/systemd .config/tmux .config/zsh .copilot .cshrc .cursor .docker .emacs .gemini .gitconfig \
    .gnupg .inputrc .kshrc .kube .local/share/Trash .local/share/applications \
    .local/share/bash-completion .local/share/nvim .local/share/pnpm .local/share/systemd .login .netrc \
    .npmrc .nvm .oh-my- .pi/ .profile .pyenv .rustup .ssh .tcshrc .tmux .vim .vscode .xinitrc .xprofile \
    .xsession .aliases .config/direnv .config/nushell .config/sops .dotfiles .env .fzf .local/share/direnv \
    .p10k .pam_environment .zlog .zprofile .zsh Library/LaunchAgents Library/pnpm";
/// In home: where installers put programs, before they link them into a folder on PATH.
const INSTALLED: [&str; 5] = [
    ".cargo/.crates",
    ".local/pipx",
    ".local/share/pipx",
    ".local/share/uv/python",
    ".local/share/uv/tools",
];
/// Changes between kinds of character. Names such as `GitHub` have two, and must still get a grant.
const PERHAPS_RANDOM: usize = 2;
const SURELY_RANDOM: usize = 3;
const CODE: [&str; 4] = ["bin", "lib", "libexec", "node_modules"];
/// Folders with these names hold programs.
const PROGRAMS: [&str; 3] = ["bin", "shims", "tools"];

/// The folders in which each tool has one of its own.
fn bases(host: &Host) -> Vec<PathBuf> {
    let xdg = [
        ("XDG_CACHE_HOME", ".cache"),
        ("XDG_DATA_HOME", ".local/share"),
        ("XDG_STATE_HOME", ".local/state"),
    ];
    let moved =
        xdg.iter().filter_map(|(variable, usual)| Some(host.xdg(variable, usual)?.into_owned()));
    let usual = xdg
        .iter()
        .map(|(_, usual)| *usual)
        .chain(["Library/Caches", "Library/Application Support"]);
    let all = moved.chain(usual.filter_map(|name| Some(host.home.as_ref()?.join(name))));
    all.filter_map(|base| host.resolve(&base).ok()).collect()
}

/// Judges paths, and remembers what is slow to find.
pub struct Adviser<'a> {
    policy: &'a Policy,
    bases: Vec<PathBuf>,
    masker: Masker,
    /// Credential stores, and where the links among the dotfiles lead.
    credentials: LazyCell<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + 'a>>,
}

impl<'a> Adviser<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            bases: bases(&policy.host),
            masker: Masker::new(&policy.host),
            credentials: LazyCell::new(Box::new(|| {
                [profiles::credentials(&policy.host), linked_dotfiles(&policy.host)].concat()
            })),
        }
    }

    /// The tool's own folder, or as much of it as is safe to name. Elsewhere, the least that helps.
    pub fn grant_for(&self, action: Action, path: &Path) -> Option<PathBuf> {
        // A push takes locks all over the repository, one after the other.
        let least = path
            .ancestors()
            .skip(1)
            .find(|above| is_bare_repository(above))
            .unwrap_or(narrowest(action, path));
        let own = self.own_folder(least).unwrap_or(least);
        let mut candidates: Vec<_> =
            least.ancestors().take_while(|above| is_within(above, own)).collect();
        candidates.reverse();
        candidates.into_iter().find(|grant| self.is_safe_to_name(grant)).map(Path::to_owned)
    }

    /// The tool's folder in a cache that holds `path`.
    pub fn cache_holding<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let host = &self.policy.host;
        let caches = host.resolve(&host.cache_folder()?).ok()?;
        path.ancestors().skip(1).find(|above| above.parent() == Some(&caches))
    }

    /// What `readable` should list for a refused read. Only code is advised, never data.
    pub fn readable_for(&self, path: &Path) -> Option<PathBuf> {
        let policy = self.policy;
        policy.rules.hiding(path).filter(|hidden| hidden.kind == HiddenKind::Around)?;
        let is_secret =
            path.file_name().is_some_and(|name| is_secret_file(&name.to_string_lossy()));
        let is_code = |own: &&Path| {
            path.strip_prefix(own)
                .is_ok_and(|rest| rest.iter().any(|name| CODE.iter().any(|code| name == *code)))
        };
        let place = match policy.project.top() {
            top if is_within(path, top) => top,
            _ => self.own_folder(path).filter(is_code)?,
        };
        let holds_store = self.credentials.iter().any(|store| overlap(store, place));
        (!is_secret && !holds_store && !place.ends_with(".local")).then(|| place.to_owned())
    }

    /// Whether a path is a known store of keys or tokens.
    pub fn is_credential(&self, path: &Path) -> bool {
        self.credentials.iter().any(|store| is_within(path, store))
    }

    /// Whether a path holds keys, or is something in home that runs later.
    pub fn is_sensitive(&self, path: &Path) -> bool {
        let in_home = self.policy.host.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        let name = in_home.unwrap_or(Path::new("")).to_string_lossy();
        self.is_credential(path)
            || SENSITIVE.split_whitespace().any(|start| name.starts_with(start))
    }

    /// Whether writing there installs a program that later runs outside the fence.
    pub fn installs_program(&self, path: &Path) -> bool {
        let host = &self.policy.host;
        let in_home = host.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        let is_on_path = path
            .parent()
            .is_some_and(|folder| host.program_folders().iter().any(|own| own == folder));
        in_home.is_some_and(|name| {
            is_on_path || INSTALLED.iter().any(|start| name.to_string_lossy().starts_with(start))
        })
    }

    pub fn is_in_own_folder(&self, path: &Path) -> bool {
        self.own_folder(path).is_some_and(|own| own != path)
    }

    pub fn is_own_folder(&self, path: &Path) -> bool {
        self.own_folder(path) == Some(path) && path.is_dir()
    }

    fn own_folder<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_in_base = |at: &&Path| self.bases.iter().any(|base| at.parent() == Some(base));
        let is_hidden_in_home = |at: &&Path| {
            let name = at.file_name().unwrap_or_default().as_encoded_bytes();
            at.parent() == self.policy.host.home.as_deref()
                && name.starts_with(b".")
                && name != b".config"
        };
        path.ancestors().find(is_in_base).or_else(|| path.ancestors().find(is_hidden_in_home))
    }

    pub fn is_safe_to_name(&self, path: &Path) -> bool {
        let (policy, host) = (self.policy, &self.policy.host);
        let in_home = |name: &str| host.home.as_ref().map(|home| home.join(name));
        let is_sensitive = |start: PathBuf| {
            is_within(&start, path)
                || path
                    .as_os_str()
                    .as_encoded_bytes()
                    .starts_with(start.as_os_str().as_encoded_bytes())
        };
        let in_repository = || {
            let mut above = path.ancestors().take_while(|above| !host.covers_home(above));
            above.any(|above| above.join(".git").exists())
        };
        // Tools keep clones deep in their own folders, and those are not the user's work.
        let depth = if self.own_folder(path).is_some() { 1 } else { 6 };
        let is_another_project = || {
            let beside = policy.root().parent();
            path.ancestors()
                .any(|above| beside.is_some() && above.parent() == beside && is_project(above))
        };
        let is_environment = || {
            path.ancestors().any(|above| is_below(path, above) && above.join("pyvenv.cfg").exists())
        };
        // A card would show such a name masked, and its command would then mean something else.
        let holds_secret = self.masker.text(&path.to_string_lossy()) != path.to_string_lossy();
        !(holds_secret
            || host.covers_home(path)
            || is_within(policy.root(), path)
            || is_shared_folder(path)
            || host.path_variable("TMPDIR").is_some_and(|temp| temp == path)
            || [host.config_folder(), host.state_folder()]
                .iter()
                .flatten()
                .any(|own| overlap(path, own))
            || self.installs_program(path)
            || INSTALLED.into_iter().filter_map(in_home).any(|place| is_within(&place, path))
            || path.iter().any(|name| name == "bin")
            || PROGRAMS.iter().any(|name| path.join(name).is_dir())
            || policy.rules.hidden_around(path).is_some()
            || SYSTEM.iter().any(|folder| overlap(path, folder.as_ref()))
            || host.program_folders().iter().any(|folder| overlap(path, folder))
            || SENSITIVE.split_whitespace().filter_map(in_home).any(is_sensitive)
            || self
                .credentials
                .iter()
                .any(|store| is_within(path, store) || is_within(store, path) && store.exists())
            || self.bases.iter().any(|base| is_within(base, path))
            || in_repository()
            || is_another_project()
            || is_environment()
            || may_hold_repository(path, depth))
    }
}

/// A folder that is missing is made for the run, which is narrower than granting its parent.
fn narrowest(action: Action, path: &Path) -> &Path {
    let is_enough = if path.exists() {
        !action.changes_entry()
    } else {
        action == Action::Mkdir && !has_random_name(path)
    };
    if is_enough { path } else { path.parent().unwrap_or(path) }
}

/// The next run would pick another name, so granting this one would not help.
fn has_random_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    random_part(&name, SURELY_RANDOM).is_some() || name.starts_with("tmp")
}

/// Where the first part of a name starts that looks like a number, a hash, or the six letters of `mkstemp`.
fn random_part(name: &str, least_changes: usize) -> Option<usize> {
    let mut start = 0;
    for part in name.split(|c: char| c.is_ascii_punctuation()) {
        let is_number = part.len() >= 6 && part.bytes().filter(u8::is_ascii_digit).count() >= 3;
        let is_template = start > 1 && [6, 10].contains(&part.len()) && part.is_ascii();
        if is_number || is_template && changes_of_kind(part) >= least_changes {
            return Some(start);
        }
        start += part.len() + 1;
    }
    None
}

/// How often a word changes between capitals, small letters and digits, apart from after a first capital.
fn changes_of_kind(word: &str) -> usize {
    let kinds: Vec<_> =
        word.bytes().map(|at| (at.is_ascii_uppercase(), at.is_ascii_digit())).collect();
    let rest = kinds.strip_prefix(&[(true, false)]).unwrap_or(&kinds);
    rest.windows(2).filter(|pair| pair[0] != pair[1]).count()
}

/// A pattern for `path` and for what the next run will call it, if a missing name in it ends in random parts.
pub fn without_random_name(path: &Path) -> Option<PathBuf> {
    let missing = path.ancestors().take_while(|above| above.symlink_metadata().is_err());
    let start_in = |path: &Path| random_part(path.file_name()?.to_str()?, PERHAPS_RANDOM);
    let random =
        missing.filter(|above| has_random_name(above) || start_in(above).is_some()).last()?;
    let name = random.file_name()?.to_str()?;
    let before = name.get(..start_in(random).unwrap_or(name.len()))?;
    // A shorter number, such as a pid, often comes first.
    let parts = before.split_inclusive(|c: char| !c.is_ascii_alphanumeric());
    let fixed: String =
        parts.take_while(|part| !part.contains(|c: char| c.is_ascii_digit())).collect();
    // Without a word of its own, the pattern would match other programs' files.
    let is_telling = fixed != name && fixed.contains(char::is_alphabetic);
    is_telling.then(|| random.with_file_name(fixed + "*"))
}

fn is_project(folder: &Path) -> bool {
    ["package.json", "Cargo.toml", "pyproject.toml", "go.mod"]
        .iter()
        .any(|m| folder.join(m).exists())
}

/// A tree that is too large to search is taken to hold one, unless only its top is asked for.
fn may_hold_repository(top: &Path, depth: usize) -> bool {
    const MOST_SEARCHED: usize = 1000;
    let (mut level, mut searched) = (vec![top.to_owned()], 0);
    for _ in 0..depth {
        let entries = level.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        level = folders.map(|entry| entry.path()).take(MOST_SEARCHED).collect();
        searched += level.len();
        if level.iter().any(|folder| folder.join(".git").exists())
            || depth > 1 && searched >= MOST_SEARCHED
        {
            return true;
        }
    }
    false
}

/// Where the start-up files and keys really are, for people who link them from a folder of dotfiles.
fn linked_dotfiles(host: &Host) -> Vec<PathBuf> {
    let Some(home) = &host.home else { return Vec::new() };
    let entries =
        [home.clone(), home.join(".config")].into_iter().filter_map(|at| at.read_dir().ok());
    let links =
        entries.flatten().flatten().filter(|at| at.file_type().is_ok_and(|kind| kind.is_symlink()));
    let is_sensitive = |link: &PathBuf| {
        let name = link.strip_prefix(home).unwrap_or(link).to_string_lossy().into_owned();
        SENSITIVE.split_whitespace().any(|start| name.starts_with(start))
    };
    links
        .map(|link| link.path())
        .filter(is_sensitive)
        .filter_map(|link| link.canonicalize().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_names_of_mkstemp_look_random_and_ordinary_names_do_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut suffix = || (0..6).map(|_| random.alphanumeric()).collect::<String>();
        let names: Vec<_> = (0..1000).map(|_| format!(".tool-{}", suffix())).collect();
        let found = |least| names.iter().filter(|name| random_part(name, least) == Some(6)).count();
        assert!(found(PERHAPS_RANDOM) > 800 && found(SURELY_RANDOM) > 500);
        for name in [".PyCharm", ".my-config", "org.Gradle", "tool-llama3", "é-ééé", "Tool-VSCode"]
        {
            assert_eq!(random_part(name, PERHAPS_RANDOM), None, "{name}");
        }
        assert_eq!(random_part(".tool-GitHub", SURELY_RANDOM), None);
    }
}
