//! Reads a small text file as people save them.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::error::{Context, Error, Result};

const LARGEST: u64 = 1024 * 1024;

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    let bytes = match read_bytes(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return match path.read_link() {
                Ok(_) => Err(Error::new(format!(
                    "{} is a link to a file that is missing",
                    path.display()
                ))),
                Err(_) => Ok(None),
            };
        }
        read => read.context(format_args!("cannot read {}", path.display()))?,
    };
    decode(&bytes, path).map(Some)
}

pub fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    // A byte order mark chooses UTF-16.
    let (text, encoding, is_flawed) = encoding_rs::UTF_8.decode(bytes);
    if (is_flawed || text.contains('\0'))
        && let Some(flaw) = text.find([char::REPLACEMENT_CHARACTER, '\0'])
    {
        let (file, line) = (path.display(), text[..flaw].split('\n').count());
        let error = Error::new(format!("{file}:{line}: it is not valid {} text", encoding.name()));
        return Err(error.hint("save the file as UTF-8"));
    }
    Ok(if text.contains('\n') { text.into_owned() } else { text.replace('\r', "\n") })
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    crate::sys::fs::read_linked(path, LARGEST)
}
