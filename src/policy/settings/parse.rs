//! Parses a policy file. Every error names the file, the line, and what was probably meant.

use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Settings, Sourced};
use crate::error::{Error, Result};
use crate::policy::{Source, name_of};
use crate::text;

const KEYS: [&str; 8] = [
    "profiles",
    "writable",
    "protect",
    "unprotect",
    "temp",
    "leftovers",
    "on_block",
    "best_effort",
];
/// Keys that a later version may give a meaning. Accepting them now would drop a rule.
const UNSUPPORTED: [&str; 3] = ["sockets", "hide", "undo"];

struct File<'a> {
    path: &'a Path,
    line_starts: Vec<usize>,
}

pub fn parse(text: &str, path: &Path) -> Result<Settings> {
    let file = File { path, line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect() };
    let table = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(file.line(&span) - 1).unwrap_or_default();
        let error = file.error(&span, error.message());
        if line.contains(['“', '”', '‘', '’']) {
            return error.hint("use straight quotes: \"...\"");
        }
        if line.contains(|character: char| character.is_whitespace() && !character.is_ascii()) {
            return error.hint("that line has a no-break space or the like; type a plain one");
        }
        error.hint(format!("that line reads: {}", text::shorten(line.trim(), 100)))
    })?;
    let mut settings = Settings::default();
    for (key, value) in table.get_ref() {
        let name: &str = key.get_ref();
        match name {
            "profiles" => settings.profiles = file.list(name, value)?,
            "writable" => settings.writable = file.list::<PathBuf>(name, value)?,
            "protect" => settings.protect = file.list(name, value)?,
            "unprotect" => settings.unprotect = file.list(name, value)?,
            "temp" => settings.temp = Some(file.choice(name, value)?),
            "leftovers" => settings.leftovers = Some(file.choice(name, value)?),
            "on_block" => settings.on_block = Some(file.choice(name, value)?),
            "best_effort" => {
                let allowed = value
                    .get_ref()
                    .as_bool()
                    .ok_or_else(|| file.wrong_type(name, value, "true or false"))?;
                settings.best_effort = Some(file.sourced(allowed, value));
            }
            _ if UNSUPPORTED.contains(&name) => {
                let error = file
                    .error(&key.span(), &format!("this version of fenced cannot enforce `{name}`"));
                return Err(error.hint("remove the key"));
            }
            _ => {
                let error =
                    file.error(&key.span(), &format!("unknown key `{}`", text::shorten(name, 60)));
                return Err(error.hint(nearest(name, &KEYS)));
            }
        }
    }
    Ok(settings)
}

/// A hint that names the closest of the valid names, and then all of them.
pub fn nearest(word: &str, valid: &[impl AsRef<str>]) -> String {
    let word = text::shorten(word, 60).to_lowercase();
    let names: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
    let likeness = |name: &&&str| (strsim::jaro_winkler(&word, name) * 1e6) as u32;
    let closest = names.iter().max_by_key(likeness).unwrap_or(&"");
    format!("did you mean `{closest}`? Valid: {}", names.join(", "))
}

impl File<'_> {
    /// A single string counts as a list of one.
    fn list<T: From<String>>(
        &self,
        key: &str,
        value: &Spanned<DeValue>,
    ) -> Result<Vec<Sourced<T>>> {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        let entry = |item: &Spanned<DeValue>| match item.get_ref().as_str() {
            Some("") => Err(self
                .error(&item.span(), &format!("`{key}` has an empty entry"))
                .hint("remove it")),
            Some(text) => Ok(self.sourced(text.to_owned().into(), item)),
            None => Err(self.wrong_type(key, item, "a list of strings, such as [\"a\", \"b\"]")),
        };
        items.iter().map(entry).collect()
    }

    fn choice<T: ValueEnum>(&self, key: &str, value: &Spanned<DeValue>) -> Result<Sourced<T>> {
        let valid: Vec<_> = T::value_variants().iter().map(name_of).collect();
        let Some(word) = value.get_ref().as_str() else {
            return Err(self.wrong_type(
                key,
                value,
                &format!("one of \"{}\"", valid.join("\", \"")),
            ));
        };
        let chosen = T::from_str(word, false).map_err(|_| {
            let error = self.error(
                &value.span(),
                &format!("`{key}` cannot be \"{}\"", text::shorten(word, 60)),
            );
            error.hint(nearest(word, &valid))
        })?;
        Ok(self.sourced(chosen, value))
    }

    fn sourced<T>(&self, value: T, at: &Spanned<DeValue>) -> Sourced<T> {
        Sourced { value, source: Source::File(self.path.to_owned(), self.line(&at.span())) }
    }

    fn wrong_type(&self, key: &str, value: &Spanned<DeValue>, expected: &str) -> Error {
        let found = value.get_ref().type_str();
        self.error(&value.span(), &format!("`{key}` has the wrong type: {found}"))
            .hint(format!("it takes {expected}"))
    }

    fn error(&self, span: &Range<usize>, what: &str) -> Error {
        Error::new(format!("{}:{}: {what}", self.path.display(), self.line(span)))
    }

    fn line(&self, span: &Range<usize>) -> usize {
        self.line_starts.partition_point(|&start| start <= span.start) + 1
    }
}
