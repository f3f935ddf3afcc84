//! Commands that remove whole trees, and the places where that does no harm.

use std::path::{Component, Path, PathBuf};

use super::arguments::{Arguments, is_among};
use super::stakes::{WorkTree, expand_wildcards, fits_name, name_files};
use super::verdict::{Checked, refuse};
use super::walk::{Earlier, Stream, Walker};
use super::word::{UNKNOWN, VOUCHED, WILDCARDS, Word, shown};
use crate::config::{Disposable, GuardRule};
use crate::rules::paths::{is_below, is_within};
use crate::rules::{Action, Source, Verdict};
use crate::sys::paths::Origin;

/// Stands for a working directory that cannot be known. Nothing on the disk lies below it.
const UNKNOWN_FOLDER: &str = "/dev/null";
/// `find` may delete these names anywhere in the project, since nobody writes such files by hand.
const LITTER: &str = "*.pyc *.pyo *.py[co] *.o *.class .DS_Store Thumbs.db __pycache__";
/// The tests of `find` that take the next word.
const FINDS_VALUES: &str =
    "-name -iname -path -ipath -regex -iregex -lname -newer -printf -fprint -user -group";
const RSYNCS_VALUES: &str = "-e -f --exclude --exclude-from --filter --include --rsh";

impl Walker<'_> {
    pub fn remove(&mut self, name: &str, words: &[Word]) -> Checked {
        let arguments = Arguments::of(words, "");
        if name == "rm" && !arguments.has("-r -R --recursive") {
            return Ok(());
        }
        let mut harms =
            arguments.operands.iter().filter_map(|target| self.harm_in_removing(&target.text));
        harms.try_for_each(|harm| {
            refuse(self.policy, GuardRule::RecursiveDelete, format!("it would delete {harm}"))
        })
    }

    pub fn rsync(&mut self, words: &[Word]) -> Checked {
        let arguments = Arguments::of(words, RSYNCS_VALUES);
        let deletes =
            arguments.has_any(|option| option == "--del" || option.starts_with("--delete"));
        let is_real = deletes && !arguments.has("-n --dry-run");
        let emptied = if is_real { arguments.operands.last() } else { None };
        match emptied {
            Some(to) if to.text.contains(':') || self.harm_in_removing(&to.text).is_some() => {
                let reason =
                    format!("it would delete whatever in {} is not in the source", shown(&to.text));
                refuse(self.policy, GuardRule::RsyncDelete, reason)
            }
            _ => Ok(()),
        }
    }

    pub fn find(&mut self, words: &[Word]) -> Checked<Stream> {
        // The search for files at stake follows no links, and knows only one expression.
        let is_plain = words.iter().all(|word| !is_among(&word.text, "-H -L -follow ,"));
        let words = &words
            [words.iter().take_while(|word| is_among(&word.text, "-H -L -P -E -x")).count()..];
        let (starts, tests) = words
            .split_at(words.iter().take_while(|at| !at.text.starts_with(['-', '(', '!'])).count());
        let mut starts: Vec<_> = starts.iter().map(|start| &*start.text).collect();
        starts.extend(starts.is_empty().then_some("."));
        // Collect find's own words, skipping each `-exec` command and each test's value.
        let (mut own, mut rest) = (Vec::new(), tests.iter());
        while let Some(word) = rest.next() {
            own.push(&*word.text);
            if is_among(&word.text, "-exec -execdir -ok -okdir") {
                rest.find(|word| is_among(&word.text, "; +"));
            } else if is_among(&word.text, FINDS_VALUES) {
                rest.next();
            }
        }
        let has = |names| own.iter().any(|word| is_among(word, names));
        let names: Vec<_> = tests
            .windows(2)
            .filter(|pair| is_among(&pair[0].text, "-name -iname"))
            .map(|pair| &*pair[1].text)
            .collect();
        let is_by_name = !names.is_empty() && !has("! -not") && (!has("-o -or") || names.len() > 1);
        let found =
            |name: &str| starts.iter().map(|start| format!("{start}/{name}")).collect::<Vec<_>>();
        let all = if is_by_name {
            names.iter().flat_map(|name| found(name)).collect()
        } else {
            found("*")
        };
        // A name that is absent from the starting folder may still be found further down.
        let is_absent = |path: &str| {
            self.locate(path).is_some_and(|at| at.extension().is_none() && !at.exists())
        };
        let is_harmful = |path: &&String| {
            self.harm_by_name(path).is_some()
                || is_absent(path) && self.harm_by_name(&format!("{path}/*")).is_some()
        };
        let harmful = all.iter().find(is_harmful);

        let is_in_scratch = harmful.is_none()
            && starts.iter().all(|start| {
                self.harm_by_name(start).is_none()
                    || self.locate(start).is_some_and(|at| self.is_temp(&at.join("x")))
            });
        // find acts on its words in order, so a `-delete` before its tests takes everything.
        let branches = || own.split(|word| is_among(word, "-o -or"));
        let is_litter = is_by_name
            && names.iter().all(|name| is_among(name, LITTER))
            && branches().all(|at| at.iter().any(|word| is_among(word, "-name -iname")));
        let is_only_empty = !has("! -not -o -or") && has("-empty");
        let is_tested = own
            .iter()
            .skip_while(|word| **word != "-delete")
            .all(|word| !is_among(word, "-name -iname -empty"))
            || is_litter && branches().all(|at| at.last() == Some(&"-delete"));
        let is_in_project = starts.iter().all(|start| {
            self.locate(start).is_some_and(|at| is_within(&at, self.policy.project.top()))
        });
        let is_clean_up = !has(",") && (is_litter || is_only_empty) && is_tested && is_in_project;
        // With any other test, or an `-o` between tests, more could match than the names say.
        let narrows = is_by_name
            && is_tested
            && branches().all(|at| at.iter().any(|word| is_among(word, "-name -iname")));
        let at_stake = if is_plain && is_in_project && !is_clean_up && has("-delete") {
            self.found_by(&starts, if narrows { &names } else { &[] })
        } else {
            None
        };
        match at_stake {
            Some(files)
                if files.is_empty()
                    && self.earlier <= Earlier::OnlyRemovals
                    && !has("-exec -execdir -ok -okdir") =>
            {
                return Ok(Stream::default());
            }
            Some(files) if !files.is_empty() => {
                let reason = format!("it could delete {}", name_files(files, self.policy));
                refuse(self.policy, GuardRule::FindDelete, reason)?;
            }
            _ => {}
        }
        let mut deletes = has("-delete") && !is_in_scratch && !is_clean_up;
        let commands =
            tests.split(|word| is_among(&word.text, "-exec -execdir -ok -okdir")).skip(1);
        for command in
            commands.filter_map(|rest| rest.split(|word| is_among(&word.text, "; +")).next())
        {
            let item =
                harmful.map_or_else(|| all.first().cloned(), |path| Some(format!("{path}*")));
            self.run_with(command, "{}", item.as_deref().unwrap_or("."))?;
            deletes |= harmful.is_some()
                && command
                    .first()
                    .is_some_and(|program| is_among(&program.text, "rm /bin/rm unlink"));
        }
        if deletes {
            let reason =
                format!("it would delete all that matches under {}", shown(&starts.join(" and ")));
            refuse(self.policy, GuardRule::FindDelete, reason)?;
        }
        Ok(Stream {
            is_disposable: harmful.is_none(),
            is_search: harmful.is_some(),
            ..Stream::default()
        })
    }

    /// The files at stake below `starts` that have one of these names, or any if there are none.
    fn found_by(&self, starts: &[&str], names: &[&str]) -> Option<Vec<PathBuf>> {
        let starts = starts.iter().map(|start| self.locate(start)).collect::<Option<Vec<_>>>()?;
        let starts: Vec<_> = starts.iter().flat_map(|start| expand_wildcards(start)).collect();
        let is_known = |name: &&str| !name.contains([UNKNOWN, VOUCHED]);
        let is_taken = |path: &Path| {
            names.is_empty()
                || !names.iter().all(is_known)
                || names.iter().any(|name| fits_name(name, path, true))
        };
        WorkTree::around(self.policy.project.top(), self.policy).files_under(&starts, &is_taken)
    }

    /// What would be lost with the tree at `target`, going by the files that are there.
    pub fn harm_in_removing(&self, target: &str) -> Option<String> {
        let (policy, by_name) = (self.policy, self.harm_by_name(target));
        let Some(path) = self
            .locate(target)
            .filter(|path| !target.is_empty() && !is_within(policy.root(), path))
        else {
            return by_name;
        };
        let (name, is_unchanged) =
            (shown(&policy.show(&path)), self.earlier <= Earlier::OnlyRemovals);
        if !is_below(&path, policy.project.top()) {
            let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            let is_granted = policy.rules.grants.iter().any(|grant| grant.path == path);
            return if is_empty && is_unchanged && !is_granted { None } else { by_name };
        }
        let mut paths = expand_wildcards(&path);
        if by_name.is_none() {
            // A file that is named by itself is deleted on purpose.
            paths.retain(|found| {
                *found != path || found.symlink_metadata().is_ok_and(|at| at.is_dir())
            });
            if self.moved_to.iter().flatten().any(|to| to.starts_with(&path)) {
                return Some(format!("{name}, into which this line moves files"));
            } else if paths.is_empty() {
                return None;
            }
        }
        match WorkTree::around(policy.project.top(), policy).files_under(&paths, &|_| true) {
            Some(files) if !files.is_empty() => {
                Some(format!("{name}, with {}", name_files(files, policy)))
            }
            Some(_) if is_unchanged || by_name.is_none() => None,
            Some(_) => Some(format!(
                "{name}, which an earlier part of the line could fill; send the parts one by one"
            )),
            None => by_name,
        }
    }

    /// The same going by the name alone: only temp and build output are harmless.
    fn harm_by_name(&self, target: &str) -> Option<String> {
        if target.is_empty() || target.starts_with(VOUCHED) {
            return None;
        } else if target.contains(UNKNOWN) {
            let widest = target.replace(UNKNOWN, "");
            if !widest.is_empty() && self.harm_by_name(&widest).is_some() {
                return Some(format!(
                    "{}, which is {} if a variable is empty",
                    shown(target),
                    shown(&widest)
                ));
            } else if target.starts_with(UNKNOWN) {
                return Some(format!(
                    "{}, and the line does not show where that is",
                    shown(target)
                ));
            }
            return None;
        }
        let is_harmless = match self.locate(target) {
            Some(path) => self.is_disposable(&path),
            None => {
                let (top, left_out) = (Path::new(UNKNOWN_FOLDER), &self.policy.undo.left_out);
                let path = top.join(target.trim_start_matches('/'));
                !target.contains("..")
                    && !Path::new(target).starts_with(".git")
                    && Disposable::at(&path, top, left_out) == Disposable::Yes
            }
        };
        let name =
            self.locate(target).map_or_else(|| target.to_owned(), |path| self.policy.show(&path));
        (!is_harmless).then(|| format!("{}, which is neither temp nor build output", shown(&name)))
    }

    /// The absolute path of `named`, with links resolved apart from a last one, which `rm` does not follow.
    pub fn locate(&self, named: &str) -> Option<PathBuf> {
        let start = if named.starts_with('/') { Path::new("/") } else { self.folder.as_deref()? };
        if named.contains(UNKNOWN) || named.starts_with(VOUCHED) {
            return None;
        }
        let walked = Origin::at(start)
            .walk(named.as_ref(), named.ends_with('/'), |_, to| nix::Result::Ok(to));
        Some(walked.unwrap_or_else(|_| {
            let mut path = start.to_owned();
            for step in Path::new(named).components() {
                if step == Component::ParentDir {
                    path.pop();
                } else {
                    path.push(step);
                }
            }
            path
        }))
    }

    /// The path that `mktemp` would print.
    pub fn new_temp(&self, arguments: &Arguments) -> String {
        let template =
            if arguments.has("-t -p --tmpdir") { None } else { arguments.operands.first() };
        let in_temp = self.policy.rules.grants.iter().find(|grant| grant.source == Source::Temp);
        let folder = in_temp.map_or("/tmp".into(), |grant| grant.path.to_string_lossy());
        template
            .map_or_else(|| format!("{folder}/tmp.XXXXXXXXXX"), |template| template.text.clone())
    }

    /// Whether the line itself makes `path`, or a folder above `path`.
    pub fn is_new(&self, path: &Path) -> bool {
        path.ancestors().any(|at| self.made.contains(at) || at.to_string_lossy().ends_with("XXX"))
    }

    fn is_disposable(&self, path: &Path) -> bool {
        let (policy, top) = (self.policy, self.policy.project.top());
        if is_within(policy.root(), path) || policy.host.covers_home(path) {
            return false;
        } else if self.is_new(path) {
            return true;
        } else if is_below(path, top) {
            let relative = path.strip_prefix(top).unwrap_or(path);
            let is_absent =
                || self.moved_to.is_empty() && !path.to_string_lossy().contains(WILDCARDS);
            let is_one_file =
                path.symlink_metadata().map_or_else(|_| is_absent(), |at| !at.is_dir());
            let is_output = !relative.starts_with(".git")
                && Disposable::at(path, top, &policy.undo.left_out) == Disposable::Yes;
            return is_one_file || is_output;
        }
        // A pattern such as `/tmp/*` also matches other programs' files.
        let is_everything =
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().chars().all(|at| "*.?".contains(at)))
                && policy.rules.grants.iter().any(|grant| {
                    grant.source == Source::Temp && path.parent() == Some(&grant.path)
                });
        let is_cache = matches!(policy.judge(Action::Write, path), Verdict::Allowed(grant) if matches!(grant.source, Source::Profile(_)));
        is_cache || self.is_temp(path) && !is_everything
    }

    fn is_temp(&self, path: &Path) -> bool {
        matches!(self.policy.judge(Action::Delete, path), Verdict::Allowed(grant) if grant.source == Source::Temp)
    }
}
