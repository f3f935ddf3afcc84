//! Follows a line through the shell's grammar, keeping track of its folder and variables.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use brush_parser::ast::{
    self, AndOr, AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem as Item,
    CompoundCommand as Compound, CompoundList, ExtendedTestExpr as Test, IoFileRedirectTarget,
    IoRedirect,
};
use brush_parser::{Parser, ParserOptions};

use super::files;
use super::verdict::{Checked, FileWrite, Refusal};
use super::word::{UNKNOWN, Word};
use crate::config::{CommandRule, Policy};

const DEEPEST: usize = 64;
const LONGEST: usize = 2 << 20;

/// What the earlier parts of the line may have done to the tree that the guard looks at.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Earlier {
    #[default]
    Nothing,
    OnlyRemovals,
    Anything,
}

pub struct Walker<'a> {
    pub policy: &'a Policy,
    /// `None` after a `cd` to somewhere unknown.
    pub folder: Option<PathBuf>,
    /// The folder that the line stays in if its `cd` fails. Set only after a `cd` to a folder that does not exist.
    pub unmoved: Option<Option<PathBuf>>,
    pub stops_on_error: bool,
    /// For each variable whose assigned text had a backtick substitution: the first such substitution.
    pub backticked: HashMap<String, String>,
    /// The possible values of each variable.
    pub variables: HashMap<String, Vec<String>>,
    /// Folders that the line itself makes.
    pub made: HashSet<PathBuf>,
    /// Why a part of the line went unchecked.
    pub doubt: Option<String>,
    pub table: Vec<CommandRule>,
    /// How many of the commands so far do more than read and print.
    pub effects: usize,
    pub earlier: Earlier,
    /// git has listed files for another command, so a name that cannot be known may stand for all of them.
    pub has_listed_files: bool,
    /// Where the commands so far have moved existing work to. `None` for a place that cannot be known.
    pub moved_to: Vec<Option<PathBuf>>,
    /// The files that the current command's output is redirected to.
    outputs: Vec<String>,
    /// Whether the line has had an `if` or a `case`, whose parts may not run.
    has_branched: bool,
    depth: usize,
}

/// What is known of the text that flows into or out of a command.
#[derive(Clone, Default)]
pub struct Stream {
    pub text: Option<String>,
    /// A substitution that would run to produce the text, as it is written.
    pub ran: Option<String>,
    /// The stream only repeats existing text, as the output of `cat` does.
    pub is_quotation: bool,
    /// The stream lists nothing but temp files and build output.
    pub is_disposable: bool,
    /// The stream lists the results of a search, which may include more than temp files and build output.
    pub is_search: bool,
}

/// Checks a line. `Ok(Some(why))` means that a part of the line could not be checked.
pub fn check(line: &str, policy: &Policy) -> Checked<Option<String>> {
    if line.len() > LONGEST {
        return Err(Refusal::too_complex(&format!(
            "it is over {}",
            crate::text::size(LONGEST as u64)
        )));
    } else if deepest_substitution(line) > DEEPEST {
        return Err(too_deep());
    }
    let (
        unmoved,
        stops_on_error,
        backticked,
        variables,
        made,
        effects,
        earlier,
        moved_to,
        outputs,
        depth,
    ) = Default::default();
    let (table, mistake) = CommandRule::all(&policy.host);
    let doubt = mistake.map(|mistake| mistake.message);
    let folder = Some(policy.host.working_dir.clone());
    let mut walker = Walker {
        policy,
        folder,
        unmoved,
        stops_on_error,
        backticked,
        variables,
        made,
        doubt,
        table,
        effects,
        earlier,
        moved_to,
        outputs,
        has_branched: false,
        has_listed_files: false,
        depth,
    };
    walker.line(line)?;
    Ok(walker.doubt)
}

fn too_deep() -> Refusal {
    Refusal::too_complex(&format!("it is nested over {DEEPEST} levels deep"))
}

/// The parser's time doubles with each level, so they are counted first.
fn deepest_substitution(line: &str) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    for pair in line.as_bytes().windows(2) {
        match pair {
            b"$(" => depth += 1,
            [_, b')'] => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl Walker<'_> {
    pub fn line(&mut self, line: &str) -> Checked<Stream> {
        if self.depth == DEEPEST {
            return Err(too_deep());
        }
        let parse =
            |text: &str| Parser::new(text.as_bytes(), &ParserOptions::default()).parse_program();
        let program = match parse(line) {
            Ok(program) => program,
            Err(error) => {
                self.doubt = Some(format!("it cannot be parsed: {error}"));
                return Ok(Stream::default());
            }
        };
        self.depth += 1;
        let outputs = self.lists(&program.complete_commands);
        self.depth -= 1;
        outputs
    }

    /// Runs `work` as a subshell would: changes to the folder and variables do not last.
    pub fn apart<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let saved = (self.folder.clone(), self.unmoved.clone(), self.variables.clone());
        let result = work(self);
        (self.folder, self.unmoved, self.variables) = saved;
        result
    }

    /// Checks each pipeline in `lists`. The output is known only if there is exactly one pipeline.
    fn lists<'l>(&mut self, lists: impl IntoIterator<Item = &'l CompoundList>) -> Checked<Stream> {
        let mut outputs = Vec::new();
        for item in lists.into_iter().flat_map(|list| &list.0) {
            let outer = self.unmoved.take();
            let rest = item.0.additional.iter().map(|(AndOr::And(next) | AndOr::Or(next))| next);
            let has_or = item.0.additional.iter().any(|next| matches!(next, AndOr::Or(_)));
            let (is_in_background, mut may_have_stayed) =
                (matches!(item.1, ast::SeparatorOperator::Async), false);
            for (index, pipeline) in [&item.0.first].into_iter().chain(rest).enumerate() {
                let (mut stream, folder) = (Stream::default(), self.folder.clone());
                for command in &pipeline.seq {
                    stream = self.command(command, stream)?;
                }
                // After a `cd` that may not have run, or ran in a subshell, the guard may look at the wrong tree.
                if self.folder != folder {
                    may_have_stayed |= index > 0 || is_in_background;
                    if self.has_branched || pipeline.seq.len() > 1 || has_or && index > 0 {
                        self.earlier = Earlier::Anything;
                    }
                }
                outputs.truncate(1);
                outputs.push(stream);
            }
            if may_have_stayed {
                self.earlier = Earlier::Anything;
            }
            let gives_up = |next: &AndOr| matches!(next, AndOr::Or(fallback) if ["exit", "return"].iter().any(|word| fallback.to_string().contains(word)));
            if let Some(unmoved) = std::mem::replace(&mut self.unmoved, outer)
                && !self.stops_on_error
                && !item.0.additional.iter().any(gives_up)
            {
                self.folder = unmoved;
            }
        }
        Ok(if outputs.len() == 1 { outputs.remove(0) } else { Default::default() })
    }

    fn command(&mut self, command: &Command, mut input: Stream) -> Checked<Stream> {
        let (compound, redirects) = match command {
            Command::Simple(simple) => return self.simple(simple, input),
            Command::ExtendedTest(test, _) => {
                return self.test(&test.expr).map(|()| Stream::default());
            }
            Command::Compound(compound, redirects) => (compound, redirects),
            Command::Function(function) => (&function.body.0, &function.body.1),
        };
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect, &mut input)?;
        }
        // In a loop or a function, a part that stands later can run earlier.
        let repeats = matches!(
            compound,
            Compound::ArithmeticForClause(_)
                | Compound::WhileClause(_)
                | Compound::UntilClause(_)
                | Compound::ForClause(_)
        );
        if repeats
            || matches!(command, Command::Function(_))
            || !std::mem::take(&mut self.outputs).is_empty()
        {
            self.earlier = Earlier::Anything;
        }
        self.has_branched |= matches!(compound, Compound::IfClause(_) | Compound::CaseClause(_));
        match compound {
            Compound::BraceGroup(group) => self.lists([&group.list]),
            Compound::Subshell(subshell) => self.apart(|walker| walker.lists([&subshell.list])),
            Compound::ArithmeticForClause(clause) => self.lists([&clause.body.list]),
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.lists([&clause.0, &clause.1.list])
            }
            Compound::Coprocess(coprocess) => self.command(&coprocess.body, input),
            Compound::Arithmetic(sum) => self.text(&sum.expr.value).map(|_| Stream::default()),
            Compound::CaseClause(clause) => {
                self.expand(&clause.value)?;
                self.lists(clause.cases.iter().filter_map(|case| case.cmd.as_ref()))
            }
            Compound::IfClause(clause) => {
                let others = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                self.lists([&clause.condition, &clause.then].into_iter().chain(others))
            }
            Compound::ForClause(clause) => {
                let values = self.values(clause.values.iter().flatten())?;
                self.variables.insert(clause.variable_name.clone(), values);
                self.lists([&clause.body.list])
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, mut input: Stream) -> Checked<Stream> {
        let mut words = Vec::new();
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.item(item, true, &mut words, &mut input)?;
        }
        if let Some(name) = &simple.word_or_name {
            words.extend(self.expand(name)?);
        }
        let declares = words.first().is_some_and(|name| {
            ["declare", "export", "local", "readonly", "typeset"].contains(&&*name.text)
        });
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            self.item(item, declares, &mut words, &mut input)?;
        }
        let mut outputs = std::mem::take(&mut self.outputs);
        let is_tee = words.first().is_some_and(|name| name.text == "tee");
        let fed = if is_tee { input.text.clone() } else { None };
        if is_tee {
            outputs.extend(words[1..].iter().map(|word| word.text.clone()));
        }
        let stream = self.run(&words, input)?;
        for output in outputs {
            self.earlier = Earlier::Anything;
            if let (Some(path), Some(text)) =
                (self.locate(&output), fed.as_ref().or(stream.text.as_ref()))
            {
                files::check_for_temp(&FileWrite { path, text: text.clone() }, self.policy)?;
            }
        }
        Ok(stream)
    }

    fn item(
        &mut self,
        item: &Item,
        assigns: bool,
        words: &mut Vec<Word>,
        input: &mut Stream,
    ) -> Checked {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect, input)?,
            Item::AssignmentWord(assignment, _) if assigns => {
                let (AssignmentName::VariableName(name)
                | AssignmentName::ArrayElementName(name, _)) = &assignment.name;
                let values = match &assignment.value {
                    AssignmentValue::Scalar(word) => self.scalar(name, word)?,
                    AssignmentValue::Array(entries) => {
                        self.values(entries.iter().map(|(_, word)| word))?
                    }
                };
                let values = if assignment.append { vec![UNKNOWN.into()] } else { values };
                self.variables.insert(name.clone(), values);
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => words.extend(self.expand(word)?),
            Item::ProcessSubstitution(_, inner) => {
                let output = self.apart(|walker| walker.lists([&inner.list]))?;
                words.push(Word::new("/dev/fd/63".to_owned(), output.ran));
            }
        }
        Ok(())
    }

    fn redirect(&mut self, redirect: &IoRedirect, input: &mut Stream) -> Checked {
        let fed = match redirect {
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                self.text(&here.doc.value)?
            }
            IoRedirect::HereDocument(_, here) => Word::new(here.doc.value.clone(), None),
            IoRedirect::HereString(_, word) => self.expand(word)?.pop().unwrap_or_default(),
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, inner)) => {
                return self.apart(|walker| walker.lists([&inner.list])).map(drop);
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word))
            | IoRedirect::OutputAndError(word, _) => {
                let writes =
                    !matches!(redirect, IoRedirect::File(_, ast::IoFileRedirectKind::Read, _));
                let targets = self.expand(word)?;
                if writes && word.value != "/dev/null" {
                    self.effects += 1;
                    self.outputs.extend(targets.into_iter().map(|target| target.text));
                }
                return Ok(());
            }
            IoRedirect::File(..) => return Ok(()),
        };
        *input = Stream { text: Some(fed.text), ran: fed.ran, ..Stream::default() };
        Ok(())
    }

    fn test(&mut self, test: &Test) -> Checked {
        match test {
            Test::And(one, other) | Test::Or(one, other) => {
                self.test(one).and_then(|()| self.test(other))
            }
            Test::Not(inner) | Test::Parenthesized(inner) => self.test(inner),
            Test::UnaryTest(_, word) => self.values([word]).map(drop),
            Test::BinaryTest(_, one, other) => self.values([one, other]).map(drop),
        }
    }

    fn values<'w>(
        &mut self,
        words: impl IntoIterator<Item = &'w ast::Word>,
    ) -> Checked<Vec<String>> {
        let mut values = Vec::new();
        for word in words {
            values.extend(self.expand(word)?.into_iter().map(|word| word.text));
        }
        values.extend(values.is_empty().then(|| UNKNOWN.into()));
        Ok(values)
    }
}
