//! git commands that throw away work which exists nowhere else.

use std::path::PathBuf;

use super::arguments::{Arguments, is_among};
use super::stakes::{WorkTree, dry_run_of_clean, expand_wildcards, name_files};
use super::verdict::{Checked, refuse};
use super::walk::{Earlier, Stream, Walker};
use super::word::{UNKNOWN, VOUCHED, Word};
use crate::config::GuardRule;
use crate::rules::paths::is_within;
use crate::text;

const MESSAGES: &str = "-m --message -F --file";

struct GitOperands<'a> {
    /// The one that the files are to be taken from, if the line names one.
    commit: Option<&'a str>,
    pathspecs: Vec<&'a str>,
}

impl Walker<'_> {
    pub fn git(&mut self, words: &[Word], input: &Stream) -> Checked<Stream> {
        let (options, rest) =
            Arguments::leading(words, "-C -c --git-dir --work-tree --namespace --config-env");
        let Some((task, rest)) = rest.split_first() else { return Ok(Stream::default()) };
        // git reads a wildcard otherwise than the shell, and is asked what a clean would remove.
        let matched = (task.text == "clean").then(|| self.with_matches(rest));
        let rest = matched.as_deref().unwrap_or(rest);
        self.apart(|walker| {
            options.values("-C").for_each(|folder| walker.folder = walker.locate(&folder.text));
            let has_settings = walker.variables.keys().any(|name| name.starts_with("GIT_"));
            let is_harmless =
                |option: &str| is_among(option, "-C -P --no-pager --no-optional-locks");
            if has_settings || options.has_any(|option| !is_harmless(option)) {
                walker.folder = None;
            }
            walker.git_task(&task.text, rest, input)
        })?;
        self.has_listed_files |= task.text == "ls-files"
            || Arguments::of(rest, "").has("--name-only --name-status --numstat --porcelain --raw")
            || task.text == "status" && Arguments::of(rest, "").has("-s --short");
        let is_top = task.text == "rev-parse" && Arguments::of(rest, "").has("--show-toplevel");
        let text = is_top.then(|| self.policy.project.top().to_string_lossy().into_owned());
        Ok(Stream { text, is_search: task.text == "ls-files", ..Stream::default() })
    }

    /// The words that the shell would pass, with each pattern that matches something replaced by its matches.
    fn with_matches(&self, words: &[Word]) -> Vec<Word> {
        let Some(folder) = &self.folder else { return words.to_vec() };
        let expand = |word: &Word| {
            let pattern = folder.join(&word.text);
            let mut paths = if word.is_pattern { expand_wildcards(&pattern) } else { Vec::new() };
            let needs_folder = word.text.ends_with('/');
            paths.retain(|path| {
                if needs_folder { path.is_dir() } else { path.symlink_metadata().is_ok() }
            });
            paths.sort();
            let spelled = |path: &PathBuf| {
                let name = path.strip_prefix(folder).unwrap_or(path).to_str();
                Word::new(name.map_or(UNKNOWN.into(), str::to_owned), word.ran.clone())
            };
            if paths.is_empty() { vec![word.clone()] } else { paths.iter().map(spelled).collect() }
        };
        words.iter().flat_map(expand).collect()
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
                self.folder = None;
                return self.line(&words.join(" ")).map(drop);
            }
            "clean" => "-e --exclude",
            "checkout" | "switch" => "-b -B -c -C --orphan",
            "restore" => "-s --source",
            _ => "-o --push-option --repo",
        };
        let arguments = Arguments::of(words, with_value);
        let operands = self.git_operands(task, words, &arguments);
        let is_listing = |word: &Word| match &word.ran {
            _ if task == "switch" => false,
            Some(ran) => {
                ["git diff", "git ls-files", "git status"].iter().any(|at| ran.contains(at))
            }
            // A loop's variable, or what xargs adds. One word in front is more likely a branch.
            None => {
                let is_path = word.is_pattern || operands.commit != Some(&word.text);
                self.has_listed_files && word.text.chars().eq([UNKNOWN]) && is_path
            }
        };
        let is_whole_tree = || {
            // Exclusions alone stand for everything else.
            let pathspecs = &operands.pathspecs;
            !pathspecs.is_empty() && pathspecs.iter().all(|word| is_exclusion(word))
                || self.has_listed_files && arguments.has("--pathspec-from-file")
                || arguments
                    .operands
                    .iter()
                    .any(|word| is_listing(word) || self.is_whole_tree(&word.text))
        };
        // git takes any start of a long option that no other has.
        let has_start_of =
            |name: &str| arguments.has_any(|option| option.len() > 3 && name.starts_with(option));
        let (rule, reason) = match task {
            _ if arguments.has("-h --help") => return Ok(()),
            "clean" if !arguments.has("-n --dry-run") => {
                (GuardRule::GitClean, "`git clean` deletes files that git has no copy of")
            }
            "reset" if has_start_of("--hard") => {
                (GuardRule::GitReset, "`git reset --hard` throws away every uncommitted change")
            }
            "checkout" | "switch" | "restore" => {
                let only_unstages = arguments.has("-S --staged")
                    && !arguments.has("-W")
                    && !has_start_of("--worktree");
                let names_paths = words.iter().rev().skip(1).any(|word| word.text == "--");
                let is_forced = task != "restore"
                    && (arguments.has("-f")
                        || has_start_of("--force")
                        || has_start_of("--discard-changes"))
                    && !names_paths;
                if only_unstages || arguments.has("-p --patch") || !(is_forced || is_whole_tree()) {
                    return Ok(());
                }
                (GuardRule::GitCheckout, "it throws away all uncommitted changes there")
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
        let stakes = if rule == GuardRule::ForcePush {
            None
        } else {
            self.stakes_of(task, &arguments, &operands)
        };
        match stakes {
            Some(lost) if !lost.is_empty() => {
                refuse(self.policy, rule, format!("{reason}: {}", lost.join("; ")))
            }
            Some(_) if self.earlier == Earlier::Nothing => Ok(()),
            Some(_) => refuse(
                self.policy,
                rule,
                format!(
                    "{reason}, and an earlier part of the line could make some; send the parts one by one"
                ),
            ),
            None => refuse(self.policy, rule, reason.to_owned()),
        }
    }

    fn git_operands<'a>(
        &self,
        task: &str,
        words: &[Word],
        arguments: &'a Arguments,
    ) -> GitOperands<'a> {
        let mut pathspecs: Vec<_> = arguments.operands.iter().map(|word| &*word.text).collect();
        let after_dashes = words.iter().skip_while(|word| word.text != "--").skip(1).count();
        let is_commit = |word: &&str| match task {
            "clean" | "restore" => false,
            "checkout" if after_dashes >= pathspecs.len() => false,
            _ => !self.is_whole_tree(word) && !is_exclusion(word),
        };
        let commit = if pathspecs.first().is_some_and(is_commit) {
            Some(pathspecs.remove(0)).map(|name| if name == "-" { "@{-1}" } else { name })
        } else {
            arguments.values("-s --source").last().map(|word| &*word.text)
        };
        GitOperands { commit, pathspecs }
    }

    /// What a clean, a hard reset or a checkout would lose, in words. `None` if that cannot be told.
    fn stakes_of(
        &self,
        task: &str,
        arguments: &Arguments,
        operands: &GitOperands,
    ) -> Option<Vec<String>> {
        let folder = self.folder.as_deref()?;
        let (target, pathspecs) = (operands.commit, &operands.pathspecs[..]);
        if arguments.operands.iter().any(|word| word.text.contains([UNKNOWN, VOUCHED]))
            || arguments.has("-B -C --orphan --recurse-submodules --pathspec-from-file")
        {
            return None;
        }
        let mut lost = Vec::new();
        let files = if task == "clean" {
            self.cleaned(arguments, pathspecs)?
        } else {
            let tree = WorkTree::around(folder, self.policy);
            if let (Some(target), "reset") = (target, task)
                && let count @ 1.. = tree.commits_left_behind(target)?
            {
                lost.push(format!(
                    "{} that no other branch has",
                    text::count(count, "commit", "commits")
                ));
            }
            let loses_staged = task == "reset"
                || target.is_some()
                || arguments.has("-f --force --discard-changes -S --staged");
            let mut files = tree.uncommitted(target, loses_staged)?;
            if task != "reset" && pathspecs == ["."] {
                files.retain(|file| file.starts_with(folder));
            } else if task != "reset" && !pathspecs.is_empty() {
                let named =
                    arguments.operands.iter().filter(|word| pathspecs.contains(&&*word.text));
                let words = self.with_matches(&named.map(|&word| word.clone()).collect::<Vec<_>>());
                let texts =
                    words.iter().map(|word| (!word.text.contains(UNKNOWN)).then_some(&*word.text));
                tree.drop_unnamed(&mut files, &texts.collect::<Option<Vec<_>>>()?, folder)?;
            }
            files
        };
        lost.extend((!files.is_empty()).then(|| name_files(files, self.policy)));
        Some(lost)
    }

    /// The files that `git clean` would take, and that no tool makes again.
    fn cleaned(&self, arguments: &Arguments, pathspecs: &[&str]) -> Option<Vec<PathBuf>> {
        let folder = self.folder.as_deref()?;
        let excluded: Vec<_> = arguments.values("-e --exclude").map(|word| &*word.text).collect();
        // Only options that are known to be harmless reach git.
        let known = "-d -x -X -e --exclude -f --force -q --quiet -i --interactive";
        if arguments.has_any(|option| !is_among(option, known))
            || excluded.iter().any(|word| word.contains([UNKNOWN, VOUCHED]))
        {
            return None;
        }
        let mut words: Vec<_> =
            ["-d", "-x", "-X"].into_iter().filter(|at| arguments.has(at)).collect();
        words.extend(std::iter::repeat_n("-f", arguments.count("-f --force")));
        words.extend(excluded.iter().flat_map(|pattern| ["-e", pattern]));
        words.push("--");
        words.extend(pathspecs);
        let removed = dry_run_of_clean(&words, folder, self.policy)?;
        if removed.is_empty() {
            return Some(removed);
        }
        WorkTree::around(folder, self.policy).files_under(&removed, &|_| true)
    }

    fn is_whole_tree(&self, pathspec: &str) -> bool {
        let plain = pathspec.trim_end_matches(['*', '/']);
        matches!(plain, "." | ":" | ":/." | ":/:" | ":(top)")
            || plain.is_empty() && pathspec.starts_with('*')
            || !plain.is_empty()
                && self
                    .locate(plain)
                    .is_some_and(|path| is_within(self.policy.project.top(), &path))
    }
}

/// As in `:!name`, `:/^name` and `:(top,exclude)name`.
fn is_exclusion(pathspec: &str) -> bool {
    let Some(magic) = pathspec.strip_prefix(':') else { return false };
    match magic.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
        Some((long, _)) => long.split(',').any(|word| word == "exclude"),
        None => magic.trim_start_matches('/').starts_with(['!', '^']),
    }
}
