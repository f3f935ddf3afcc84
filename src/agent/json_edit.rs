//! Writes a changed JSON value into the text of the old one, so that all else stays byte for byte.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;

/// `text` is valid JSON. Members and items may have been changed, removed, or added at the end.
pub fn rewrite(text: &str, new: &Value) -> Option<String> {
    let value = span_in(text, serde_json::from_str::<&RawValue>(text).ok()?.get());
    let step = text.lines().nth(1).map(indent_of).filter(|step| !step.is_empty()).unwrap_or("  ");
    let style = Style { step, newline: if text.contains("\r\n") { "\r\n" } else { "\n" } };
    let inner = style.rewrite(&text[value.clone()], new, "")?;
    let whole = format!("{}{inner}{}", &text[..value.start], &text[value.end..]);
    (serde_json::from_str::<Value>(&whole).ok()? == *new).then_some(whole)
}

struct Style<'a> {
    step: &'a str,
    newline: &'a str,
}

impl Style<'_> {
    fn rewrite(&self, text: &str, new: &Value, indent: &str) -> Option<String> {
        let old: Value = serde_json::from_str(text).ok()?;
        let deeper = format!("{indent}{}", self.step);
        // Each old entry's value and what becomes of it, and the entries to add.
        let (mut entries, added): (Vec<_>, Vec<_>) = match (&old, new) {
            _ if old == *new => return Some(text.to_owned()),
            (Value::Object(old), Value::Object(new)) => {
                let raw: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                let added = new.iter().filter(|(key, _)| !old.contains_key(*key));
                (
                    raw.iter().map(|(key, raw)| (span_in(text, raw.get()), new.get(key))).collect(),
                    added
                        .map(|(key, value)| {
                            format!("{}: {}", Value::from(&**key), self.pretty(value, &deeper))
                        })
                        .collect(),
                )
            }
            (Value::Array(old), Value::Array(new)) => {
                let (raw, mut rest): (Vec<&RawValue>, _) =
                    (serde_json::from_str(text).ok()?, &new[..]);
                let mut next = |item: &Value| {
                    rest.first()
                        .is_some_and(|at| at == item)
                        .then(|| rest.split_off_first())
                        .flatten()
                };
                let entries = raw
                    .iter()
                    .zip(old)
                    .map(|(raw, item)| (span_in(text, raw.get()), next(item)))
                    .collect();
                (entries, rest.iter().map(|item| self.pretty(item, &deeper)).collect())
            }
            _ => return Some(self.pretty(new, indent)),
        };
        entries.sort_by_key(|(span, _)| span.start);
        let (mut parts, mut end) = (Vec::new(), 1);
        for (span, value) in entries {
            // What leads up to the value: the space after the last one's comma, and any key.
            let lead = &text[std::mem::replace(&mut end, span.end)..span.start];
            let lead = lead.trim_start().strip_prefix(',').unwrap_or(lead);
            if let Some(value) = value {
                parts.push(format!("{lead}{}", self.rewrite(&text[span], value, &deeper)?));
            }
        }
        let was_empty = end == 1;
        parts.extend(added.iter().map(|entry| format!("{}{deeper}{entry}", self.newline)));
        let closing = match parts.is_empty() {
            true => text[end..].trim_start().to_owned(),
            false if was_empty => format!("{}{indent}{}", self.newline, text[end..].trim_start()),
            false => text[end..].to_owned(),
        };
        Some(format!("{}{}{closing}", &text[..1], parts.join(",")))
    }

    fn pretty(&self, value: &Value, indent: &str) -> String {
        let line = |line: &str| {
            format!("{}{}", self.step.repeat(indent_of(line).len() / 2), line.trim_start())
        };
        format!("{value:#}")
            .lines()
            .map(line)
            .collect::<Vec<_>>()
            .join(&format!("{}{indent}", self.newline))
    }
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// `part` is borrowed from `text`.
fn span_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
