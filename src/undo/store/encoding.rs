//! How values and paths are laid down in the store's files.
//!
//! A file is a list of frames. Each is a length and a checksum, of 32 little-endian bits each, and
//! then a value in postcard's encoding.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

const PREFIX: usize = 8;

/// A file that grows at its end.
pub struct Appender {
    pub file: File,
    end: u64,
}

pub struct Frames<T> {
    pub values: Vec<T>,
    /// What follows is more than the half frame that a killed writer leaves.
    pub is_damaged: bool,
}

impl Appender {
    /// For a file that is empty.
    pub fn new(file: File) -> Self {
        Self { file, end: 0 }
    }

    /// Adds all of the bytes or none.
    pub fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        self.file.write_all_at(frames, self.end).inspect_err(|_| {
            let _ = self.file.set_len(self.end);
        })?;
        self.end += frames.len() as u64;
        Ok(())
    }
}

/// Adds the frame of one value to `frames`.
pub fn push(frames: &mut Vec<u8>, value: &impl Serialize) {
    let start = frames.len() + PREFIX;
    frames.extend([0; PREFIX]);
    // Writing to memory fails only for a type that postcard cannot encode, and none is stored.
    *frames = postcard::to_extend(value, std::mem::take(frames)).unwrap_or_default();
    if let Some(value) = frames.get(start..) {
        let prefix = value.len() as u64 & u64::from(u32::MAX) | u64::from(checksum(value)) << 32;
        frames[start - PREFIX..start].copy_from_slice(&prefix.to_le_bytes());
    }
}

/// A frame that holds the value as JSON text.
pub fn json_frame(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    push(&mut frame, &serde_json::to_string(value)?);
    Ok(frame)
}

/// Reads such a frame from the start of a file, and no more of that.
pub fn read_json_frame<T: DeserializeOwned>(file: &mut impl Read) -> io::Result<T> {
    let text: String = read_frame(file)?;
    serde_json::from_str(&text).map_err(|_| damaged())
}

pub fn read_frame<T: DeserializeOwned>(file: &mut impl Read) -> io::Result<T> {
    let mut frame = vec![0; PREFIX];
    file.read_exact(&mut frame).map_err(|_| damaged())?;
    let length = frame.first_chunk().map_or(0, |length| u32::from_le_bytes(*length));
    file.take(length.into()).read_to_end(&mut frame)?;
    decode(&frame).values.pop().ok_or_else(damaged)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Frames<T> {
    let (mut values, mut rest, mut is_damaged) = (Vec::new(), bytes, false);
    while let Some((prefix, after)) = rest.split_first_chunk::<PREFIX>() {
        let prefix = u64::from_le_bytes(*prefix);
        let Some((frame, after)) = after.split_at_checked(prefix as u32 as usize) else {
            // If a whole value follows, the length is corrupt. Otherwise the frame was only cut short.
            is_damaged = postcard::take_from_bytes::<T>(after).is_ok();
            break;
        };
        match postcard::from_bytes(frame) {
            Ok(value) if checksum(frame) == (prefix >> 32) as u32 => values.push(value),
            _ => {
                is_damaged = true;
                break;
            }
        }
        rest = after;
    }
    Frames { values, is_damaged }
}

/// Reads a file of one frame.
pub fn read<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    decode(&std::fs::read(file)?).values.pop().ok_or_else(damaged)
}

pub fn write(file: &Path, value: impl Serialize) -> io::Result<()> {
    let mut frame = Vec::new();
    push(&mut frame, &value);
    crate::sys::state::replace(file, frame)
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged")
}

fn checksum(bytes: &[u8]) -> u32 {
    XxHash3_128::oneshot(bytes) as u32
}

pub fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Bytes in one piece, which is faster than a list of numbers.
pub mod bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        Ok(<&[u8]>::deserialize(from)?.to_vec())
    }
}

/// A file's name is its bytes.
pub mod name {
    use std::ffi::{OsStr, OsString};
    use std::os::unix::ffi::OsStringExt;

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(name: &OsStr, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(name.as_encoded_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<OsString, D::Error> {
        super::bytes::deserialize(from).map(OsString::from_vec)
    }
}

/// A path is its bytes. JSON has it as a string where they are UTF-8.
pub mod path {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Readable {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable().then(|| path.to_str()).flatten() {
            Some(text) => to.serialize_str(text),
            None => to.serialize_bytes(path.as_os_str().as_encoded_bytes()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        let bytes = if from.is_human_readable() {
            match Readable::deserialize(from)? {
                Readable::Text(text) => text.into_bytes(),
                Readable::Bytes(bytes) => bytes,
            }
        } else {
            <&[u8]>::deserialize(from)?.to_vec()
        };
        Ok(OsString::from_vec(bytes).into())
    }
}

pub mod paths {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct One(#[serde(with = "super::path")] PathBuf);

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().cloned().map(One))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<One>::deserialize(from)?.into_iter().map(|one| one.0).collect())
    }
}
