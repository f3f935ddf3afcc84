//! Names for the files that fenced stores about a project.

use std::path::Path;

/// A short name for a file of the user's that belongs to a project.
pub fn key_of(folder: &Path) -> String {
    format!("{:016x}", fnv(folder.as_os_str().as_encoded_bytes()))
}

/// FNV-1a, which is the same in every version.
pub fn fnv(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}
