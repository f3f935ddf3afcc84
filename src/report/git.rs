//! What to say when the fence has cut a git command short, or an LFS push lacks its hook.

use super::{Ledger, Run};
use crate::config::Policy;
use crate::config::git::protections::GIT;
use crate::config::git::subcommands::DELETE_ONLY_THEIR_OWN;
use crate::config::settings::saved;
use crate::rules::Rule;
use crate::text;

pub fn deletes_only_its_own(ledger: &Ledger) -> bool {
    GIT.subcommand_in(&ledger.git).is_some_and(|task| DELETE_ONLY_THEIR_OWN.contains(&task))
}

pub fn cut_short(run: &Run) -> Option<String> {
    let block = &run.ledger.groups.iter().find(|group| group.first.program == "git")?.first;
    let (words, path) = (&run.ledger.git, block.target.path()?);
    let Some(task) = GIT.subcommand_in(words) else {
        let warning = "git may have left the checkout half updated. Look at `git status` before the next commit.";
        return path.starts_with(run.policy.project.top()).then(|| warning.to_owned());
    };
    let again: String =
        words.iter().skip(1).map(|word| format!(" {}", text::quote(word))).collect();
    let job = run.ledger.git_job.as_ref()?;
    let command = job.command();
    let is_alone =
        command.first().is_some_and(|program| std::path::Path::new(program).ends_with("git"));
    let undos: Vec<_> = (run.records)(Some(job.number))
        .iter()
        .rev()
        .map(|id| format!("`fenced undo {id}`"))
        .collect();
    let take_back = match (undos.join(", then "), is_alone) {
        (none, _) if none.is_empty() => {
            "Look at `git status`, `git branch` and `git worktree list` for what it had done"
                .to_owned()
        }
        (undos, true) => format!("{undos} takes back what it had done"),
        (undos, false) => format!(
            "{undos} takes back what it had done, with all else that this command line changed"
        ),
    };
    // One git command starts others, and the user knows only the first.
    let typed: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let task = GIT
        .subcommand_in(&typed)
        .filter(|first| is_alone && DELETE_ONLY_THEIR_OWN.contains(first))
        .unwrap_or(task);
    let task = text::shorten(&text::inert(task), 30);
    let is_removal = words.iter().any(|word| word == "remove");
    let has_kept_git_folder =
        run.ledger.groups.iter().any(|group| group.first.rule == Rule::Protected);
    Some(match &*task {
        "init" if block.rule == Rule::Protected => {
            format!(
                "`git init` was cut short by a hook in its template. `fenced --unprotect .git/hooks git{again}` finishes it."
            )
        }
        "worktree" if is_removal && has_kept_git_folder => {
            format!("That worktree lies outside the fence. To remove it, run `git{again}` outside.")
        }
        "worktree" if is_removal => format!(
            "`git worktree remove` was cut short, and has left that worktree unlinked. {take_back}. Then run `git{again}` outside the fence."
        ),
        _ if DELETE_ONLY_THEIR_OWN.contains(&&*task)
            || ["clone", "am", "submodule"].contains(&&*task) =>
        {
            format!(
                "`git {task}` was cut short, and may be half done. {take_back}. Do that before you run it again."
            )
        }
        _ => return None,
    })
}

/// git-lfs uploads content from its pre-push hook. Without that, a push succeeds with only pointers.
pub fn lfs_push_warning(policy: &Policy) -> Option<String> {
    let git = &policy.project.git()?.common;
    git.join("lfs/objects").read_dir().ok()?.next()?.ok()?;
    let named = policy.project.git_config(&policy.host).hooks_paths.last();
    let hooks = named.map_or(git.join("hooks"), |named| policy.project.top().join(named));
    // A hook manager's own hook may call git-lfs further on.
    let hook = saved::read_bytes(&hooks.join("pre-push"));
    hook.is_err().then(|| {
        "warning: git-lfs has no pre-push hook here, so a push does not upload LFS content. \
         Run `git lfs push --all origin`, and `git lfs update` outside the fence"
            .to_owned()
    })
}
