//! Handles a simple command by its name: unwraps a wrapper, tracks an effect such as `cd`, or checks for damage.

use super::arguments::{Arguments, is_among};
use super::verdict::{Checked, Refusal, refuse};
use super::walk::{Earlier, Stream, Walker};
use super::word::{UNKNOWN, Word, shown};
use crate::config::GuardRule;
use crate::config::git::protections::GIT;

/// Programs that run the rest of their arguments: the name, the options that take a value, and how
/// many operands come before the command.
const WRAPPERS: [(&str, &str, usize); 19] = [
    ("builtin", "", 0),
    ("bunx", "-p --package", 0),
    ("busybox", "", 0),
    ("caffeinate", "-t -w", 0),
    ("chronic", "", 0),
    ("command", "", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C -S --unset --chdir --split-string", 0),
    ("exec", "-a", 0),
    ("flock", "-w -E --timeout", 1),
    ("ionice", "-c -n", 0),
    ("nice", "-n --adjustment", 0),
    ("nohup", "", 0),
    ("npx", "-p --package", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("sudo", "-u -g -C -D -h -p -r -t -T -U --user --group --chdir", 0),
    ("time", "-f -o", 0),
    ("timeout", "-k -s --kill-after --signal", 1),
];
const SHELLS: &str = "ash bash dash fenced-shell ksh sh zsh";
const FENCEDS_VALUES: &str = "-c -w --root --policy --profile --writable --protect --unprotect --temp \
    --leftovers --on-block --timeout --report --socket --hide --readable --empty --keep-env --network --host \
    --undo-method --noise --trust-ref --max-memory --max-processes --max-disk";
const GH_TEXTS: &str =
    "-b -t -n -c --body --title --notes --comment --subject -F --body-file --notes-file";

/// These programs only read, so a substitution that runs one is allowed in a message.
const READERS: &str = "basename cat cut date dirname echo grep head hostname id jq ls printf pwd tail tr uname wc whoami";
/// These change no file either.
const HARMLESS: &str = ": [ cd export false mktemp popd pushd set sleep test true";
const GIT_READERS: &str = "describe diff log ls-files rev-list rev-parse shortlog show status";

fn only_reads(name: &str, rest: &[Word]) -> bool {
    let words: Vec<_> =
        [name].into_iter().chain(rest.iter().map(|word| &*word.text)).map(str::to_owned).collect();
    let subcommand = if name == "git" { GIT.subcommand_in(&words) } else { None };
    match subcommand {
        Some("branch") => words.last().is_some_and(|word| word == "--show-current"),
        Some(task) => {
            is_among(task, GIT_READERS) && !words.iter().any(|word| word.starts_with("--output"))
        }
        None => is_among(name, READERS),
    }
}

impl Walker<'_> {
    pub fn run(&mut self, words: &[Word], input: Stream) -> Checked<Stream> {
        let Some((program, rest)) = words.split_first() else {
            // A command with no words, as in `$(< file)`, passes its input on.
            return Ok(Stream { is_quotation: true, ..input });
        };
        let name = program.text.rsplit('/').next().unwrap_or_default();
        if let Some(&(_, with_value, skipped)) =
            WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name)
        {
            return self.look_through(name, Arguments::leading(rest, with_value), skipped, input);
        }
        self.check_named_messages(name, rest, &input)?;
        self.check_table(words, &input)?;
        self.effects += usize::from(!only_reads(name, rest));
        let output = self.run_named(name, rest, input)?;
        if name == "mv" || name == "git" && rest.iter().any(|word| word.text == "mv") {
            self.moved_to.push(rest.last().and_then(|to| self.locate(&to.text)));
        }
        self.earlier = self.earlier.max(match name {
            _ if only_reads(name, rest) || is_among(name, HARMLESS) => Earlier::Nothing,
            "rm" | "rmdir" | "rimraf" => Earlier::OnlyRemovals,
            _ => Earlier::Anything,
        });
        Ok(output)
    }

    fn run_named(&mut self, name: &str, rest: &[Word], input: Stream) -> Checked<Stream> {
        let says = |text: String| Ok(Stream { text: Some(text), ..Stream::default() });
        let joined =
            |words: &[Word]| words.iter().map(|word| &*word.text).collect::<Vec<_>>().join(" ");
        match name {
            "eval" => return self.line(&joined(rest)),
            _ if is_among(name, SHELLS) => return self.shell(rest, input),
            "fenced" => return self.fenced(rest, input),
            "xargs" => return self.xargs(rest, &input),
            "git" => return self.git(rest, &input),
            "find" => return self.find(rest),
            "cat" => {
                let is_fed = Arguments::of(rest, "").operands.iter().all(|word| word.text == "-");
                return Ok(Stream {
                    is_quotation: true,
                    ..if is_fed { input } else { Stream::default() }
                });
            }
            "echo" | "printf" => {
                let (_, words) = Arguments::leading(rest, "");
                let words = if name == "printf" && words.len() > 1 { &words[1..] } else { words };
                let ran = rest.iter().find_map(|word| word.ran.clone());
                let text = Some(joined(words).replace("\\n", "\n"));
                return Ok(Stream {
                    text,
                    ran,
                    is_quotation: name == "printf",
                    ..Stream::default()
                });
            }
            "pwd" => {
                return says(
                    self.folder
                        .as_ref()
                        .map_or(UNKNOWN.into(), |at| at.to_string_lossy().into_owned()),
                );
            }
            "mktemp" => return says(self.new_temp(&Arguments::of(rest, "-p --suffix"))),
            "cd" | "pushd" | "popd" => {
                let home = if name == "cd" { self.policy.host.home.clone() } else { None };
                let named = Arguments::of(rest, "").operands.first().map(|word| &word.text);
                let to = named
                    .map_or(home, |named| if named == "-" { None } else { self.locate(named) });
                let may_fail = to.as_ref().is_some_and(|to| !to.is_dir() && !self.is_new(to));
                let from = std::mem::replace(&mut self.folder, to);
                self.unmoved = self.unmoved.take().or(may_fail.then_some(from));
            }
            "set" => self.stops_on_error |= Arguments::of(rest, "-o").has("-e"),
            "mkdir" => {
                let folders = Arguments::of(rest, "-m")
                    .operands
                    .into_iter()
                    .filter_map(|at| self.locate(&at.text));
                let new: Vec<_> =
                    folders.filter(|folder| folder.symlink_metadata().is_err()).collect();
                self.made.extend(new);
            }
            "read" | "unset" => {
                let names = Arguments::of(rest, "-d -n -p -t -u").operands;
                self.variables
                    .extend(names.iter().map(|name| (name.text.clone(), vec![UNKNOWN.into()])));
            }
            "rm" | "rimraf" => self.remove(name, rest)?,
            "rsync" => self.rsync(rest)?,
            "gh" if rest.first().is_some_and(|task| task.text == "api") => {
                self.check_message(
                    rest.iter().filter(|field| field.text.contains("body=")),
                    &input,
                )?;
            }
            "gh" | "glab" => {
                self.check_message(Arguments::of(rest, GH_TEXTS).values(GH_TEXTS), &input)?
            }
            _ => self.inline_code(name, rest, &input)?,
        }
        Ok(Stream::default())
    }

    pub fn check_message<'w>(
        &self,
        mut texts: impl Iterator<Item = &'w Word>,
        input: &Stream,
    ) -> Checked {
        let Some(ran) = texts.find_map(|text| text.ran.as_ref()).or(input.ran.as_ref()) else {
            return Ok(());
        };
        if ran.starts_with('`') {
            let Refusal { rule, reason } = Refusal::for_backticks(ran);
            return refuse(self.policy, rule, reason);
        }
        let reason = format!("the shell would run {} inside the message", shown(ran));
        refuse(self.policy, GuardRule::MessageSubstitution, reason)
    }

    fn check_named_messages(&self, name: &str, rest: &[Word], input: &Stream) -> Checked {
        let is_named = |command: &String| {
            let (mut wanted, mut given) = (command.split_whitespace(), rest.iter());
            wanted.next().is_some_and(|program| program.rsplit('/').next() == Some(name))
                && wanted.all(|wanted| given.any(|word| word.text == wanted))
        };
        if self.policy.guard.messages.iter().any(is_named) {
            self.check_message(rest.iter(), input)
        } else {
            Ok(())
        }
    }

    fn look_through(
        &mut self,
        name: &str,
        (options, rest): (Arguments, &[Word]),
        skipped: usize,
        input: Stream,
    ) -> Checked<Stream> {
        if name == "command" && options.has("-v -V") {
            return Ok(Stream::default());
        }
        let moved = options.values(if name == "env" { "-C --chdir" } else { "-D --chdir" }).last();
        let split = if name == "env" { options.values("-S --split-string").last() } else { None };
        let mut words = rest.get(skipped..).unwrap_or_default();
        let mut work = |walker: &mut Self| {
            while let [first, rest @ ..] = words
                && let Some((name, value)) = first.text.split_once('=')
            {
                walker.variables.insert(name.to_owned(), vec![value.to_owned()]);
                words = rest;
            }
            match split {
                Some(line) => walker.line(&line.text),
                None => walker.run(words, input.clone()),
            }
        };
        let Some(folder) = moved else { return work(self) };
        self.apart(|walker| {
            walker.folder = walker.locate(&folder.text);
            work(walker)
        })
    }

    fn shell(&mut self, words: &[Word], input: Stream) -> Checked<Stream> {
        let (options, operands) = Arguments::leading(words, "-o -O --rcfile --init-file");
        let (script, given) = match operands {
            [line, given @ ..] if options.has("-c") => (Some(line.text.clone()), given),
            _ if operands.is_empty() || options.has("-s") => (input.text, &[][..]),
            _ => return Ok(Stream::default()),
        };
        let (Some(script), false) = (script, options.has("-n")) else {
            return Ok(Stream::default());
        };
        self.apart(|walker| {
            let values: Vec<_> = given.iter().map(|word| word.text.clone()).collect();
            let numbered = values
                .iter()
                .enumerate()
                .map(|(number, value)| (number.to_string(), vec![value.clone()]));
            walker.variables.extend(numbered);
            walker
                .variables
                .extend((values.len() > 1).then(|| ("@".to_owned(), values[1..].to_vec())));
            walker.line(&script)
        })
    }

    fn fenced(&mut self, words: &[Word], input: Stream) -> Checked<Stream> {
        let (options, rest) = Arguments::leading(words, FENCEDS_VALUES);
        let is_program =
            words[..words.len() - rest.len()].last().is_some_and(|word| word.text == "--");
        if options.has("--learn") {
            let reason = "`fenced --learn` opens folders in home, which is the user's decision";
            refuse(self.policy, GuardRule::SelfApproval, reason.to_owned())?;
        }
        if let Some(line) = options.values("-c").last() {
            return self.apart(|walker| walker.line(&line.text));
        } else if let [task, rest @ ..] = rest
            && is_among(&task.text, "allow trust setup pass")
            && !is_program
            && !Arguments::of(rest, "").has("-h --help -n --dry-run")
        {
            let reason = format!(
                "`fenced {}` changes what the agent may do, which is the user's decision",
                task.text
            );
            refuse(self.policy, GuardRule::SelfApproval, reason)?;
        }
        self.run(rest, input)
    }

    fn xargs(&mut self, words: &[Word], input: &Stream) -> Checked<Stream> {
        let (options, command) = Arguments::leading(
            words,
            "-I -J -n -L -P -d -s -a -E --max-args --max-procs --delimiter",
        );
        if input.is_search
            && command.first().is_some_and(|program| is_among(&program.text, "rm /bin/rm"))
            && !Arguments::of(command, "").has("-r -R")
        {
            refuse(
                self.policy,
                GuardRule::FindDelete,
                "it would delete all that a search turns up".to_owned(),
            )?;
        }
        let items: Vec<String> = match &input.text {
            Some(text) => text.split_whitespace().map(str::to_owned).collect(),
            None if input.is_disposable => vec!["node_modules".to_owned()],
            None => vec![UNKNOWN.into()],
        };
        let mark = options
            .values("-I -J")
            .last()
            .map(|mark| &*mark.text)
            .or(options.has("-i").then_some("{}"));
        let Some(mark) = mark else {
            let added = items
                .into_iter()
                .map(|text| Word { is_pattern: input.text.is_none(), ..Word::new(text, None) });
            return self
                .run(&command.iter().cloned().chain(added).collect::<Vec<_>>(), Stream::default());
        };
        items.iter().try_for_each(|item| self.run_with(command, mark, item))?;
        Ok(Stream::default())
    }

    /// Runs `command` with `item` in place of each `mark`.
    pub fn run_with(&mut self, command: &[Word], mark: &str, item: &str) -> Checked {
        // The item only stands for those that it will run with, so the tree says nothing.
        self.earlier = Earlier::Anything;
        let filled =
            command.iter().map(|word| Word { text: word.text.replace(mark, item), ..word.clone() });
        self.apart(|walker| walker.run(&filled.collect::<Vec<_>>(), Stream::default())).map(drop)
    }
}
