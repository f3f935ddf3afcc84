//! Edits the project's policy file.

use std::path::{Path, PathBuf};

use crate::config::Policy;
use crate::config::settings::PROJECT_FILE;
use crate::error::{Context, Error, Result};
use crate::sys::fs;

pub fn write(file: &Path, text: &str, policy: &Policy) -> Result<()> {
    fs::replace(file, text.as_bytes(), 0o666)
        .context(format_args!("cannot write {}", policy.show(file)))
}

pub fn of(policy: &Policy) -> Result<PathBuf> {
    let file = policy.files.file.clone().unwrap_or_else(|| policy.root().join(PROJECT_FILE));
    if file.is_symlink() {
        return Err(Error::new(format!("{} is a link", policy.show(&file)))
            .hint("edit the file that it leads to by hand"));
    }
    Ok(file)
}

/// The file's text with an entry added to a list, and all comments kept.
pub fn with_entry(
    before: &str,
    key: &str,
    spelled: &str,
    file: &Path,
    policy: &Policy,
) -> Result<String> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::new(format!("cannot edit {}: {why}", policy.show(file)))
    };
    let mut document: toml_edit::DocumentMut = before.parse().map_err(|error| unusable(&error))?;
    let has_tables = document.iter().any(|(_, item)| item.is_table());
    let after = match document.get_mut(key).and_then(toml_edit::Item::as_value_mut) {
        Some(value) => {
            append(value, spelled);
            document.to_string()
        }
        None if has_tables => {
            document[key] = toml_edit::value(toml_edit::Array::from_iter([spelled]));
            document.to_string()
        }
        // Appended as text, so that it does not jump above the closing comments.
        None => {
            let gap = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
            format!("{before}{gap}{key} = {}\n", toml_edit::Array::from_iter([spelled]))
        }
    };
    let after = after.replace("\r\n", "\n");
    Ok(if before.contains("\r\n") { after.replace('\n', "\r\n") } else { after })
}

fn append(value: &mut toml_edit::Value, entry: &str) {
    let Some(list) = value.as_array_mut() else {
        let decor = value.decor().clone();
        *value = toml_edit::Array::from_iter([value.as_str().unwrap_or_default(), entry]).into();
        *value.decor_mut() = decor;
        return;
    };
    // In a list of several lines, the comment after the last entry has to stay on that line.
    let mut tail = list.trailing().as_str().unwrap_or_default().to_owned();
    let has_comma = list.trailing_comma();
    if !has_comma && let Some(last) = list.iter_mut().last() {
        tail.insert_str(0, last.decor().suffix().and_then(|raw| raw.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    if tail.contains('\n') {
        list.push_formatted(
            toml_edit::Value::from(entry).decorated(format!("{}\n    ", tail.trim_end()), ""),
        );
        list.set_trailing("\n");
        list.set_trailing_comma(true);
    } else {
        list.push(entry);
    }
}
