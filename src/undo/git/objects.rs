//! Reads just enough of git's index and packs. git itself is never run unfenced.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::policy::fnv;

const SHA1: usize = 20;
const GITLINK: u32 = 0o160_000;
/// In an index entry: its times, device and inode come before the mode, and more before the id.
const MODE_AT: usize = 24;
const ID_AT: usize = 40;
/// In a pack's index: the header, then 256 running counts, then the sorted ids.
const COUNTS_AT: u64 = 8;
const IDS_AT: u64 = COUNTS_AT + 256 * 4;

struct Entry<'a> {
    mode: u32,
    id: &'a [u8],
    flags: u16,
    name: Vec<u8>,
}

/// Of what is staged, without the file times that any `git status` may refresh.
pub fn index_digest(path: &Path) -> u64 {
    let bytes = fs::read(path).unwrap_or_default();
    let Some(entries) = entries(&bytes) else { return fnv(&bytes) };
    let digest = |at: &Entry| {
        fnv(&[&at.mode.to_be_bytes(), at.id, &at.flags.to_be_bytes(), &at.name].concat())
    };
    entries.iter().map(digest).fold(0, u64::wrapping_add)
}

/// The paths in an index, relative to the top of the checkout.
pub fn tracked(index: &[u8]) -> BTreeSet<PathBuf> {
    let entries = entries(index).into_iter().flatten();
    entries.map(|entry| OsString::from_vec(entry.name).into()).collect()
}

/// The objects that an index, a ref or a reflog names. `None` if it cannot be read.
pub fn named_in(bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    if bytes.starts_with(b"DIRC") {
        let files = entries(bytes)?.into_iter().filter(|entry| entry.mode != GITLINK);
        return Some(files.map(|entry| entry.id.to_vec()).collect());
    }
    let text = String::from_utf8_lossy(bytes);
    let words = text.lines().flat_map(|line| line.trim_start_matches('^').split(' ').take(2));
    Some(words.filter_map(from_hex).filter(|id| id.iter().any(|&byte| byte != 0)).collect())
}

pub fn from_hex(word: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(word.get(at..at + 2)?, 16).ok();
    matches!(word.len(), 40 | 64).then(|| (0..word.len()).step_by(2).map(byte).collect())?
}

pub fn has_all(objects: &Path, ids: &[Vec<u8>]) -> bool {
    let names = objects.join("pack").read_dir().into_iter().flatten().flatten();
    let indexes =
        names.map(|entry| entry.path()).filter(|at| at.extension() == Some("idx".as_ref()));
    let packs: Vec<_> = indexes.filter_map(|path| File::open(path).ok()).collect();
    ids.iter().all(|id| {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        objects.join(&hex[..2]).join(&hex[2..]).exists()
            || packs.iter().any(|pack| is_packed(pack, id) == Some(true))
    })
}

fn is_packed(index: &File, id: &[u8]) -> Option<bool> {
    let mut count = [0; 4];
    index.read_exact_at(&mut count, IDS_AT - 4).ok()?;
    let (mut low, mut high, mut found) = (0, u64::from(u32::from_be_bytes(count)), id.to_vec());
    while low < high {
        let middle = low.midpoint(high);
        index.read_exact_at(&mut found, IDS_AT + middle * id.len() as u64).ok()?;
        match (*found).cmp(id) {
            std::cmp::Ordering::Equal => return Some(true),
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    Some(false)
}

/// Versions 2 to 4, with SHA-1 ids.
fn entries(index: &[u8]) -> Option<Vec<Entry<'_>>> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    if !index.starts_with(b"DIRC") || !matches!(number(index, 4)?, 2..=4) {
        return None;
    }
    let is_compressed = number(index, 4)? == 4;
    let (mut entries, mut rest) = (Vec::<Entry>::new(), index.get(12..)?);
    for _ in 0..number(index, 8)? {
        let flags = u16::from_be_bytes(*rest.get(ID_AT + SHA1..)?.first_chunk()?);
        let mut at = ID_AT + SHA1 + if flags & 0x4000 == 0 { 2 } else { 4 };
        let mut name = Vec::new();
        if is_compressed {
            // A name is the one before it, less so many bytes, and then its own.
            let digits = rest.get(at..)?.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
            let add = |sum: usize, byte: &u8| (sum << 7) + usize::from(byte & 0x7f) + 1;
            let less = rest[at..at + digits].iter().fold(0, add) - 1;
            let last = entries.last().map_or(&[][..], |last| &last.name);
            name.extend(&last[..last.len().checked_sub(less)?]);
            at += digits;
        }
        let end = at + rest.get(at..)?.iter().position(|&byte| byte == 0)?;
        name.extend(&rest[at..end]);
        if name.is_empty() || name.len().min(0xfff) != usize::from(flags & 0xfff) {
            return None;
        }
        entries.push(Entry {
            mode: number(rest, MODE_AT)?,
            id: &rest[ID_AT..ID_AT + SHA1],
            flags,
            name,
        });
        rest = rest.get(if is_compressed { end + 1 } else { (end + 8) & !7 }..)?;
    }
    Some(entries)
}
