//! Suggests the word that a misspelled one was meant to be.

/// A hint that names the closest of the valid names, and then all of them.
pub fn nearest(word: &str, valid: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
    let guess = closest(word, &names).map(|name| format!("did you mean `{name}`? "));
    format!("{}Valid: {}", guess.unwrap_or_default(), names.join(", "))
}

/// The name that `word` could be a slip for.
pub fn closest<'a>(word: &str, names: &[&'a str]) -> Option<&'a str> {
    let word = crate::text::shorten(word, 60).to_lowercase();
    let rated = names.iter().map(|name| (strsim::jaro_winkler(&word, name), *name));
    let (likeness, name) = rated.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (likeness > 0.8).then_some(name)
}
