//! Finds the server's name in the first bytes of a TLS connection.

/// In bytes. A ClientHello with post-quantum keys takes about 2,000.
pub const LONGEST: usize = 32 * 1024;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const SSH: &[u8] = b"SSH-";

#[derive(Debug, PartialEq, Eq)]
pub enum Hello {
    Incomplete,
    /// In lower case, with no final dot.
    Names(String),
    /// An ssh greeting. Some forges serve ssh on port 443, and no TLS server accepts such a greeting.
    Ssh,
    /// TLS that names no server.
    Unnamed,
    /// Not TLS, or with a name that cannot be told for certain.
    Unclear,
}

pub fn read(mut bytes: &[u8]) -> Hello {
    if bytes.starts_with(SSH) {
        return Hello::Ssh;
    } else if SSH.starts_with(bytes) {
        return Hello::Incomplete;
    }
    // The hello can span records.
    let mut message = Vec::new();
    loop {
        if bytes.first().is_some_and(|&kind| kind != HANDSHAKE) {
            return Hello::Unclear;
        }
        let Some(record) = take(&mut bytes, 3).and_then(|_| counted(&mut bytes, 2)) else {
            return Hello::Incomplete;
        };
        message.extend(record);
        match message.split_first() {
            Some((&CLIENT_HELLO, mut rest)) => {
                if let Some(body) = counted(&mut rest, 3) {
                    return server_name(body).unwrap_or(Hello::Unclear);
                }
            }
            _ => return Hello::Unclear,
        }
    }
}

fn server_name(mut body: &[u8]) -> Option<Hello> {
    // Skip the version and the random bytes; then the session, the ciphers and the compression methods.
    take(&mut body, 34)?;
    [1, 2, 1].into_iter().try_for_each(|width| counted(&mut body, width).map(drop))?;
    let (mut extensions, mut lists) = (counted(&mut body, 2)?, Vec::new());
    while !extensions.is_empty() {
        let (kind, data) = (take(&mut extensions, 2)?, counted(&mut extensions, 2)?);
        lists.extend((kind == SERVER_NAME).then_some(data));
    }
    if lists.is_empty() {
        return Some(Hello::Unnamed);
    }
    // Accept exactly one name. Given two, the server might use the one that was not checked.
    let [mut list] = lists[..] else { return None };
    let mut entries = counted(&mut list, 2)?.strip_prefix(&[0])?;
    let name = str::from_utf8(counted(&mut entries, 2)?).ok()?;
    let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
    (entries.is_empty() && list.is_empty() && crate::rules::network::is_name(&name))
        .then_some(Hello::Names(name))
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    bytes.split_off(..length)
}

/// A field that starts with its length, which is `width` bytes long.
fn counted<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = take(bytes, width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    take(bytes, length)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
    }

    /// With one extension for each name, in records of this size.
    pub fn hello(names: &[&str], size: usize) -> Vec<u8> {
        let extension = |name: &&str| {
            let entry = [&[0][..], &with_length(2, name.as_bytes())].concat();
            [SERVER_NAME, &with_length(2, &with_length(2, &entry))].concat()
        };
        let extensions: Vec<u8> =
            [0, 23, 0, 0].into_iter().chain(names.iter().flat_map(extension)).collect();
        let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &with_length(2, &extensions)].concat();
        let message = [&[CLIENT_HELLO][..], &with_length(3, &body)].concat();
        message
            .chunks(size)
            .flat_map(|part| [&[HANDSHAKE, 3, 1][..], &with_length(2, part)].concat())
            .collect()
    }

    #[test]
    fn the_name_is_found_however_the_hello_is_split() {
        for size in [1, 7, 500] {
            let whole = hello(&["Example.com."], size);
            assert_eq!(read(&whole), Hello::Names("example.com".to_owned()));
            assert!((0..whole.len()).all(|end| read(&whole[..end]) == Hello::Incomplete));
        }
    }

    #[test]
    fn anything_but_one_name_or_none_is_unclear() {
        assert_eq!(read(&hello(&[], 500)), Hello::Unnamed);
        for names in [&["a.com", "b.com"][..], &["a.com\0b.com"], &["*.a.com"]] {
            assert_eq!(read(&hello(names, 500)), Hello::Unclear, "{names:?}");
        }
        assert_eq!(read(b"GET / HTTP/1.1\r\n"), Hello::Unclear);
        assert_eq!(read(b"SSH-2.0-OpenSSH"), Hello::Ssh);
    }
}
