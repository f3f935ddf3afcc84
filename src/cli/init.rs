//! `fenced init`: writes a short policy for what is in the project.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::config::settings::{PROJECT_FILE, saved};
use crate::config::{Host, Policy, Request, is_secret_file};
use crate::error::{Context, Error, Result};

const MOST_PROPOSED: usize = 12;

pub fn run(mut request: Request, host: Host) -> Result<i32> {
    request.root = request
        .root
        .or_else(|| (!host.covers_home(&host.working_dir)).then(|| host.working_dir.clone()));
    let policy = Policy::resolve(&request, &[], host)?;
    let path = policy.root().join(PROJECT_FILE);
    if path.symlink_metadata().is_ok() {
        let error = Error::new(format!("{} exists already", policy.show(&path)));
        return Err(error.hint("edit it, or see what it does with `fenced policy`"));
    }
    let ignored = ignored_files(policy.root());
    let precious: Vec<_> =
        ignored.iter().filter(|name| looks_irreplaceable(name)).take(MOST_PROPOSED).collect();
    let text = template(&policy, &precious);
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.context(format_args!("cannot write {}", policy.show(&path)))?;
    let shown: Vec<_> = text.lines().map(crate::text::inert).collect();
    super::print(&format!("Wrote {}:\n\n{}\n", policy.show(&path), shown.join("\n")))?;
    Ok(0)
}

fn template(policy: &Policy, precious: &[&String]) -> String {
    let mut text =
        "# What fenced commands may do here. `fenced policy` shows the result.\n".to_owned();
    let found: Vec<_> = policy
        .profiles
        .iter()
        .filter(|profile| profile.is_marked(policy.root()))
        .map(|p| &*p.name)
        .collect();
    if !found.is_empty() {
        text +=
            &format!("# The caches for {} are writable without being listed.\n", found.join(", "));
    }
    let mentions_playwright = |file| {
        saved::read(&policy.root().join(file))
            .is_ok_and(|text| text.is_some_and(|text| text.contains("playwright")))
    };
    if ["package.json", "pyproject.toml", "requirements.txt"].into_iter().any(mentions_playwright) {
        text +=
            "\n# Lets `playwright install` download its browsers.\nprofiles = [\"playwright\"]\n";
    }
    if precious.is_empty() {
        text += "\n# Inside the project, but read-only.\n# protect = [\".env\"]\n";
    } else {
        let literal = |name: &&String| {
            if name.starts_with('~') { format!("./{name}") } else { (*name).clone() }
                .replace('$', "$$")
        };
        let list: toml_edit::Array = precious.iter().map(literal).collect();
        text += &format!(
            "\n# Read-only: git ignores these, so they may exist nowhere else.\nprotect = {list}\n"
        );
    }
    text + "\n# Other places to write. Each person approves them once, with `fenced trust`.\n\
            # writable = [\"~/.cache/mytool\"]\n\n\
            # \"fail\" makes a block fail the run, and \"stop\" ends it at once.\n\
            # on_block = \"warn\"\n"
}

/// Asks git, inside the fence, since the project's config can make it run programs.
fn ignored_files(root: &Path) -> Vec<String> {
    let listed = std::env::current_exe().and_then(|fenced| {
        let mut git = Command::new(fenced);
        git.args([
            "--quiet",
            "--timeout",
            "20s",
            "--root",
            ".",
            "--",
            "git",
            "-c",
            "core.fsmonitor=false",
            "ls-files",
            "-z",
        ]);
        git.args(["--others", "--ignored", "--exclude-standard", "--directory"]);
        git.current_dir(root).stdin(Stdio::null()).output()
    });
    let listed = listed.map(|output| output.stdout).unwrap_or_default();
    let names = listed.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok());
    names.map(|name| name.trim_end_matches('/').to_owned()).collect()
}

/// Secrets and backups. Databases are left out, since programs have to write them.
fn looks_irreplaceable(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    name.starts_with("backup") || is_secret_file(&name)
}
