//! How lists and paths are laid down in the store's files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A list that grows at its end: each entry is a 32-bit length and then its postcard encoding.
pub struct Log {
    file: File,
    end: u64,
}

impl Log {
    pub fn after(file: File, end: u64) -> Self {
        Self { file, end }
    }

    /// Adds all of the entries or none.
    pub fn append<T: Serialize>(&mut self, entries: impl IntoIterator<Item = T>) -> io::Result<()> {
        let bytes = encode(entries)?;
        self.file.write_all_at(&bytes, self.end).inspect_err(|_| {
            let _ = self.file.set_len(self.end);
        })?;
        self.end += bytes.len() as u64;
        Ok(())
    }
}

pub fn encode<T: Serialize>(entries: impl IntoIterator<Item = T>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    for entry in entries {
        let start = bytes.len();
        bytes.extend([0; 4]);
        bytes = postcard::to_extend(&entry, bytes).map_err(io::Error::other)?;
        let length = (bytes.len() - start - 4) as u32;
        bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }
    Ok(bytes)
}

/// The whole entries, and how many bytes they take. A killed writer may have left half of one.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> (Vec<T>, usize) {
    let (mut entries, mut rest) = (Vec::new(), bytes);
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((entry, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
        && let Ok(entry) = postcard::from_bytes(entry)
    {
        entries.push(entry);
        rest = after;
    }
    (entries, bytes.len() - rest.len())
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
