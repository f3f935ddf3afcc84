//! Expands a word as far as that can be done without running anything.

use brush_parser::word::{
    self, BraceExpressionMember as Member, BraceExpressionOrText as Braced, Parameter,
    ParameterExpr, SpecialParameter, TildeExpr, WordPiece, WordPieceWithSource,
};
use brush_parser::{ParserOptions, ast, unquote_str};

use super::verdict::{Checked, Refusal};
use super::walk::{Earlier, Walker};
use super::word::{UNKNOWN, VOUCHED, WILDCARDS, Word};
use crate::config::GuardRule;

/// Marks the places at which the shell would split an unquoted value into words.
const SPLIT: char = '\u{e002}';
const MOST_VALUES: usize = 64;

impl Walker<'_> {
    /// Every word that `word` could expand to.
    pub fn expand(&mut self, word: &ast::Word) -> Checked<Vec<Word>> {
        let (options, mut words) = (ParserOptions::default(), Vec::new());
        let has_braces =
            word.value.contains('{') && word.value.contains(',') && word.value.len() < 1000;
        let braced =
            has_braces.then(|| word::parse_brace_expansions(&word.value, &options).ok()).flatten();
        for text in
            braced.flatten().map_or_else(|| vec![word.value.clone()], |parts| unbrace(&parts))
        {
            let (values, ran) = self.parsed(&text, false)?;
            let fields = values.iter().flat_map(|value| {
                value.split(SPLIT).filter(|at| !at.is_empty() || value.is_empty())
            });
            words.extend(fields.map(|field| Word {
                is_pattern: field.contains(WILDCARDS) && has_bare_wildcard(&text),
                ..Word::new(field.to_owned(), ran.clone())
            }));
        }
        Ok(words)
    }

    /// The values of an assignment, which are not split.
    pub fn scalar(&mut self, name: &str, word: &ast::Word) -> Checked<Vec<String>> {
        let (values, ran) = self.parsed(&word.value, true)?;
        self.backticked.remove(name);
        let in_prose = ran.filter(|ran| ran.starts_with('`') && word.value.len() > ran.len() + 2);
        self.backticked.extend(in_prose.map(|ran| (name.to_owned(), ran)));
        Ok(values)
    }

    /// The body of an unquoted heredoc, or other text in which quotes are not special.
    pub fn text(&mut self, text: &str) -> Checked<Word> {
        let mut ran = None;
        let pieces = text
            .contains(['$', '`'])
            .then(|| word::parse_heredoc(text, &ParserOptions::default()).ok());
        let Some(pieces) = pieces.flatten() else { return Ok(Word::new(text.to_owned(), ran)) };
        let expanded = self.pieces(&pieces, text, true, &mut ran)?.pop().unwrap_or_default();
        Ok(Word::new(expanded, ran))
    }

    fn parsed(&mut self, text: &str, is_quoted: bool) -> Checked<(Vec<String>, Option<String>)> {
        let mut ran = None;
        if !text.contains(['$', '`', '\'', '"', '\\', '~']) {
            return Ok((vec![text.to_owned()], ran));
        }
        let Ok(pieces) = word::parse(text, &ParserOptions::default()) else {
            self.doubt = Some("one of its words cannot be parsed".to_owned());
            return Ok((vec![unquote_str(text)], ran));
        };
        Ok((self.pieces(&pieces, text, is_quoted, &mut ran)?, ran))
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        source: &str,
        is_quoted: bool,
        ran: &mut Option<String>,
    ) -> Checked<Vec<String>> {
        let mut values = vec![String::new()];
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let written = source.get(*start_index..*end_index).unwrap_or_default();
            let split = |value: String| {
                if is_quoted { value } else { value.replace([' ', '\t', '\n'], &SPLIT.to_string()) }
            };
            let endings = match piece {
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => vec![text.clone()],
                WordPiece::AnsiCQuotedText(text) => {
                    vec![text.replace("\\n", "\n").replace("\\'", "'")]
                }
                WordPiece::EscapeSequence(text) => {
                    vec![text.get(1..).unwrap_or_default().replace('\n', "")]
                }
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(inner, source, true, ran)?
                }
                WordPiece::TildeExpansion(TildeExpr::Home) => self.value_of("HOME"),
                WordPiece::TildeExpansion(TildeExpr::WorkingDir) => self.value_of("PWD"),
                WordPiece::TildeExpansion(_) => vec![UNKNOWN.into()],
                WordPiece::ArithmeticExpression(sum) => {
                    self.text(&sum.value).map(|_| vec!["1".to_owned()])?
                }
                WordPiece::ParameterExpansion(expression) => {
                    self.parameter(expression, ran)?.into_iter().map(split).collect()
                }
                WordPiece::CommandSubstitution(line)
                | WordPiece::BackquotedCommandSubstitution(line) => {
                    let effects = self.effects;
                    let is_in_prose = is_quoted
                        && written.starts_with('`')
                        && pieces.iter().any(|other| matches!(&other.piece, WordPiece::Text(text) if text.contains(' ')))
                        && !self.policy.guard.off.contains(&GuardRule::MessageSubstitution);
                    // Nobody meant to run it, so it is refused by its words, whatever is at stake.
                    if is_in_prose {
                        self.earlier = Earlier::Anything;
                    }
                    let output = self.apart(|walker| walker.line(line)).map_err(|refusal| {
                        if is_in_prose { Refusal::for_backticks(written) } else { refusal }
                    })?;
                    // A list of changed files is no mere quotation: as git's operands, it names all uncommitted work.
                    let lists_changes = line.contains("--name-only") || line.contains("ls-files");
                    let is_quotation = self.effects == effects
                        && (output.is_quotation || !lists_changes)
                        && matches!(piece, WordPiece::CommandSubstitution(_));
                    *ran = ran.take().or(if is_quotation {
                        output.ran
                    } else {
                        Some(written.to_owned())
                    });
                    let unknown = || {
                        if output.is_disposable { "node_modules".into() } else { UNKNOWN.into() }
                    };
                    vec![split(output.text.map_or_else(unknown, |text| text.trim_end().to_owned()))]
                }
            };
            values = product(values, &endings);
        }
        Ok(values)
    }

    fn parameter(
        &mut self,
        expression: &ParameterExpr,
        ran: &mut Option<String>,
    ) -> Checked<Vec<String>> {
        let is_unset = |value: &String| value.chars().all(|character| character == UNKNOWN);
        Ok(match expression {
            ParameterExpr::Parameter { parameter, indirect: false } => {
                if let Parameter::Named(name) = parameter {
                    *ran = ran.take().or(self.backticked.get(name).cloned());
                }
                self.plain(parameter)
            }
            ParameterExpr::IndicateErrorIfNullOrUnset { parameter, .. } => {
                let vouch = |value: String| if is_unset(&value) { VOUCHED.into() } else { value };
                self.plain(parameter).into_iter().map(vouch).collect()
            }
            ParameterExpr::UseDefaultValues { parameter, default_value, .. }
            | ParameterExpr::AssignDefaultValues { parameter, default_value, .. } => {
                let (defaults, inner) =
                    self.parsed(default_value.as_deref().unwrap_or_default(), true)?;
                *ran = ran.take().or(inner);
                Some(self.plain(parameter))
                    .filter(|values| !values.iter().all(is_unset))
                    .unwrap_or(defaults)
            }
            _ => vec![UNKNOWN.into()],
        })
    }

    fn plain(&self, parameter: &Parameter) -> Vec<String> {
        match parameter {
            Parameter::Named(name)
            | Parameter::NamedWithIndex { name, .. }
            | Parameter::NamedWithAllIndices { name, .. } => self.value_of(name),
            Parameter::Positional(number) => self.value_of(&number.to_string()),
            Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => {
                self.value_of("@")
            }
            Parameter::Special(_) => vec!["1".to_owned()],
        }
    }

    fn value_of(&self, name: &str) -> Vec<String> {
        let from_outside = match name {
            "PWD" => self.folder.as_ref().map(|folder| folder.as_os_str()),
            "RANDOM" | "UID" => Some("1".as_ref()),
            "OLDPWD" => None,
            _ => self.policy.host.variable(name),
        };
        let outside = || {
            vec![from_outside.map_or(UNKNOWN.into(), |value| value.to_string_lossy().into_owned())]
        };
        self.variables.get(name).cloned().unwrap_or_else(outside)
    }
}

/// For a word as it is written. An unquoted variable may hold one.
fn has_bare_wildcard(written: &str) -> bool {
    let is_bare = |at: &WordPieceWithSource| match &at.piece {
        WordPiece::Text(text) => text.contains(WILDCARDS),
        piece => {
            matches!(piece, WordPiece::ParameterExpansion(_) | WordPiece::CommandSubstitution(_))
        }
    };
    word::parse(written, &ParserOptions::default())
        .map_or(true, |pieces| pieces.iter().any(is_bare))
}

fn product(mut starts: Vec<String>, endings: &[String]) -> Vec<String> {
    if let [ending] = endings {
        starts.iter_mut().for_each(|start| start.push_str(ending));
        return starts;
    }
    let all = starts
        .iter()
        .flat_map(|start| endings.iter().map(move |ending| format!("{start}{ending}")));
    // Values beyond `MOST_VALUES` are replaced by one unknown value.
    let rest = (starts.len() * endings.len() > MOST_VALUES).then(|| UNKNOWN.into());
    all.take(MOST_VALUES).chain(rest).collect()
}

fn unbrace(parts: &[Braced]) -> Vec<String> {
    parts.iter().fold(vec![String::new()], |starts, part| {
        let endings = match part {
            Braced::Text(text) => vec![text.clone()],
            Braced::Expr(members) => (members.iter())
                .flat_map(|member| {
                    if let Member::Child(inner) = member {
                        unbrace(inner)
                    } else {
                        vec!["1".to_owned()]
                    }
                })
                .collect(),
        };
        product(starts, &endings)
    })
}
