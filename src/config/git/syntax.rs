//! Parses one file of git's config.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Every entry as its full key and its value. Sections and names are in lower case.
pub fn parse(bytes: &[u8]) -> Option<Vec<(String, OsString)>> {
    let origin = gix_config::file::Metadata::api();
    let file = gix_config::File::from_bytes_no_includes(bytes, origin, Default::default()).ok()?;
    let mut entries = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let subsection =
            header.subsection_name().map(|name| format!(".{name}")).unwrap_or_default();
        let subsection = if header.is_legacy() { subsection.to_lowercase() } else { subsection };
        let start = header.name().to_string().to_lowercase() + &subsection;
        entries.extend(section.body().into_iter().map(|(name, value)| {
            (format!("{start}.{}", name.to_lowercase()), OsString::from_vec(value.into()))
        }));
    }
    Some(entries)
}
