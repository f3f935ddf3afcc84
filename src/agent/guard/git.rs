//! git commands that throw away work which exists nowhere else.

use super::arguments::Arguments;
use super::verdict::{Checked, refuse};
use super::walk::{Stream, Walker};
use super::word::Word;
use crate::config::GuardRule;
use crate::rules::paths::is_within;

const MESSAGES: &str = "-m --message -F --file";

impl Walker<'_> {
    pub fn git(&mut self, words: &[Word], input: &Stream) -> Checked<Stream> {
        let (options, rest) =
            Arguments::leading(words, "-C -c --git-dir --work-tree --namespace --config-env");
        let Some((task, rest)) = rest.split_first() else { return Ok(Stream::default()) };
        self.apart(|walker| {
            options.values("-C").for_each(|folder| walker.folder = walker.locate(&folder.text));
            walker.git_task(&task.text, rest, input)
        })?;
        let is_top = task.text == "rev-parse" && Arguments::of(rest, "").has("--show-toplevel");
        let text = is_top.then(|| self.policy.project.top().to_string_lossy().into_owned());
        Ok(Stream { text, is_search: task.text == "ls-files", ..Stream::default() })
    }

    fn git_task(&mut self, task: &str, words: &[Word], input: &Stream) -> Checked {
        let with_value = match task {
            "commit" | "merge" | "notes" | "stash" | "tag" => {
                return self.check_message(Arguments::of(words, MESSAGES).values(MESSAGES), input);
            }
            "submodule" => {
                let command = words.iter().skip_while(|word| word.text != "foreach").skip(1);
                let words: Vec<_> = command
                    .map(|word| &*word.text)
                    .skip_while(|word| word.starts_with('-'))
                    .collect();
                return self.line(&words.join(" ")).map(drop);
            }
            "clean" => "-e --exclude",
            "checkout" | "switch" => "-b -B -c -C --orphan",
            "restore" => "-s --source",
            _ => "-o --push-option --repo",
        };
        let arguments = Arguments::of(words, with_value);
        let is_whole_tree = || {
            arguments.operands.iter().any(|path| {
                let lists_changes = path
                    .ran
                    .as_ref()
                    .is_some_and(|ran| ran.contains("git diff") || ran.contains("git ls-files"));
                lists_changes || self.is_whole_tree(&path.text)
            })
        };
        let (rule, reason) = match task {
            _ if arguments.has("-h --help") => return Ok(()),
            "clean" if !arguments.has("-n --dry-run") => {
                (GuardRule::GitClean, "`git clean` deletes files that git has no copy of")
            }
            "reset" if arguments.has("--hard") => {
                (GuardRule::GitReset, "`git reset --hard` throws away every uncommitted change")
            }
            "checkout" | "switch" | "restore" => {
                let only_unstages = arguments.has("-S --staged") && !arguments.has("-W --worktree");
                let names_paths = words.iter().any(|word| word.text == "--");
                let is_forced = task != "restore"
                    && arguments.has("-f --force --discard-changes")
                    && !names_paths;
                if only_unstages || arguments.has("-p --patch") || !(is_forced || is_whole_tree()) {
                    return Ok(());
                }
                (GuardRule::GitCheckout, "it throws away the uncommitted changes in the whole tree")
            }
            "push" if !arguments.has("-n --dry-run") => {
                let has_plus =
                    arguments.operands.iter().any(|refspec| refspec.text.starts_with('+'));
                if !(has_plus || arguments.has("-f --force --mirror")) {
                    return Ok(());
                }
                (GuardRule::ForcePush, "a forced push overwrites commits on the remote unseen")
            }
            _ => return Ok(()),
        };
        refuse(self.policy, rule, reason.to_owned())
    }

    fn is_whole_tree(&self, pathspec: &str) -> bool {
        let plain = pathspec.trim_end_matches(['*', '/']);
        matches!(plain, "." | ":" | ":/." | ":(top)")
            || pathspec == "*"
            || !plain.is_empty()
                && self
                    .locate(plain)
                    .is_some_and(|path| is_within(self.policy.project.top(), &path))
    }
}
