//! How values and paths are laid down in the store's files.
//!
//! A file is a list of frames. Each is a length and a checksum, of 32 little-endian bits each, and
//! then a value in postcard's encoding.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

const PREFIX: usize = 8;

/// A file that grows at its end.
pub struct Log {
    file: File,
    end: u64,
}

pub struct Decoded<T> {
    pub values: Vec<T>,
    /// How many bytes they take.
    pub length: usize,
    /// What follows is more than the half frame that a killed writer leaves.
    pub is_damaged: bool,
}

impl Log {
    pub fn after(file: File, end: u64) -> Self {
        Self { file, end }
    }

    /// Adds all of the values or none.
    pub fn append<T: Serialize>(&mut self, values: impl IntoIterator<Item = T>) -> io::Result<()> {
        let bytes = encode(values)?;
        self.file.write_all_at(&bytes, self.end).inspect_err(|_| {
            let _ = self.file.set_len(self.end);
        })?;
        self.end += bytes.len() as u64;
        Ok(())
    }
}

pub fn encode<T: Serialize>(values: impl IntoIterator<Item = T>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    for value in values {
        let start = bytes.len() + PREFIX;
        bytes.extend([0; PREFIX]);
        bytes = postcard::to_extend(&value, bytes).map_err(io::Error::other)?;
        let length = u32::try_from(bytes.len() - start).map_err(io::Error::other)?;
        let prefix = u64::from(length) | u64::from(checksum(&bytes[start..])) << 32;
        bytes[start - PREFIX..start].copy_from_slice(&prefix.to_le_bytes());
    }
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Decoded<T> {
    let (mut values, mut rest, mut is_damaged) = (Vec::new(), bytes, false);
    while let Some((prefix, after)) = rest.split_first_chunk::<PREFIX>() {
        let prefix = u64::from_le_bytes(*prefix);
        let Some((frame, after)) = after.split_at_checked(prefix as u32 as usize) else {
            // A whole value here shows that the length is wrong, and the frame was not cut short.
            is_damaged = postcard::take_from_bytes::<T>(after).is_ok();
            break;
        };
        match postcard::from_bytes(frame).ok().filter(|_| checksum(frame) == (prefix >> 32) as u32)
        {
            Some(value) => values.push(value),
            None => {
                is_damaged = true;
                break;
            }
        }
        rest = after;
    }
    Decoded { values, length: bytes.len() - rest.len(), is_damaged }
}

/// Reads a file of one frame.
pub fn read<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    decode(&std::fs::read(file)?).values.pop().ok_or_else(damaged)
}

pub fn write(file: &Path, value: impl Serialize) -> io::Result<()> {
    crate::sys::state::replace(file, encode([value])?)
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged")
}

fn checksum(bytes: &[u8]) -> u32 {
    XxHash3_128::oneshot(bytes) as u32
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
