//! Reads the refs in one of git's reftable files. gitoxide has no parser for them.

use std::collections::BTreeMap;

/// Adds a table's refs to those of the older tables. A value is an id in hex, or "ref: NAME".
pub fn read_into(table: &[u8], refs: &mut BTreeMap<String, String>) -> Option<()> {
    let header = if *table.strip_prefix(b"REFT")?.first()? == 2 { 28 } else { 24 };
    let id_length = if header == 28 && table.get(24..28)? == b"s256" { 32 } else { 20 };
    // The first block counts the file's header as its own.
    let (mut start, mut skip) = (0, header);
    while table.get(start + skip) == Some(&b'r') {
        let block =
            table.get(start..start + number(table.get(start + skip + 1..start + skip + 4)?))?;
        let (body, count) = block.split_last_chunk::<2>()?;
        let mut records = body.get(skip + 4..body.len().checked_sub(3 * number(count))?)?;
        let mut name = Vec::new();
        while !records.is_empty() {
            let (shared, suffix) = (varint(&mut records)?, varint(&mut records)?);
            name.truncate(shared);
            name.extend(records.split_off(..suffix >> 3)?);
            varint(&mut records)?;
            let hex =
                |id: &[u8]| id[..id_length].iter().map(|byte| format!("{byte:02x}")).collect();
            let key = String::from_utf8_lossy(&name).into_owned();
            match suffix & 7 {
                0 => refs.remove(&key),
                ids @ (1 | 2) => refs.insert(key, hex(records.split_off(..ids * id_length)?)),
                _ => {
                    let length = varint(&mut records)?;
                    let target = String::from_utf8_lossy(records.split_off(..length)?);
                    refs.insert(key, format!("ref: {target}"))
                }
            };
        }
        let end = start + block.len();
        (start, skip) = (end + table[end..].iter().take_while(|&&padding| padding == 0).count(), 0);
    }
    Some(())
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

/// Reads git's kind of varint, in which each continuation byte also adds one.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value |= usize::from(byte & 127);
        if byte < 128 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
