//! Reads a small text file as people save them, and replaces one in a single step.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::policy::random_word;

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
    let text = decode(bytes).map_err(|why| {
        Error::new(format!("{}:{why}", path.display())).hint("save the file as UTF-8")
    })?;
    Ok(Some(text))
}

/// Refuses at once whatever could hang or fill memory: a FIFO, a device, a huge file.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    } else if found.len() > LARGEST {
        return Err(io::Error::other("it is larger than 1 MB"));
    }
    let mut bytes = Vec::with_capacity(found.len() as usize);
    file.take(LARGEST).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Nobody sees half a file, and a link in its place is replaced, not followed.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(format!(".fenced-{}", random_word()));
    let mut file = File::create_new(&draft)?;
    let mut finish = || {
        if let Some(earlier) = path.symlink_metadata().ok().filter(|earlier| earlier.is_file()) {
            file.set_permissions(earlier.permissions())?;
        }
        file.write_all(contents)?;
        std::fs::rename(&draft, path)
    };
    finish().inspect_err(|_| drop(std::fs::remove_file(&draft)))
}

/// The error is a line number and a cause.
fn decode(bytes: Vec<u8>) -> std::result::Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
        text.filter(|text| rest.is_empty() && !text.contains('\0'))
            .ok_or("1: it is not valid UTF-16".to_owned())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err("1: it is UTF-32".to_owned()),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            format!("{}: it is not valid UTF-8", valid.split(|&byte| byte == b'\n').count())
        })?,
    };
    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
}
