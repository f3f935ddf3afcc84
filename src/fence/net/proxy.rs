//! HTTP's proxy protocol, in both directions: what a tool asks of the relay, and what the relay asks
//! of the user's own proxy.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use httparse::{EMPTY_HEADER, Status};

use crate::rules::Endpoint;
use crate::rules::network::{AddressKind, HTTPS, LOCALHOST, Proxies, Proxy};

pub const HTTP: u16 = 80;
pub const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
pub const FORBIDDEN: &[u8] =
    b"HTTP/1.1 403 Blocked by fenced\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

const LONGEST_HEAD: usize = 16 * 1024;
const MOST_HEADERS: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub struct ProxyRequest {
    pub to: Endpoint,
    pub login: Option<String>,
    /// For plain HTTP, the head that the host is to get. `None` for CONNECT.
    pub forward: Option<Vec<u8>>,
}

/// Reads byte by byte, since what follows the head belongs to the tunnel.
pub fn read_head(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == LONGEST_HEAD {
            return Err(io::Error::other("an HTTP header is too long"));
        }
        from.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(head)
}

pub fn parse_request(head: &[u8]) -> Option<ProxyRequest> {
    let mut headers = [EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok().filter(Status::is_complete)?;
    let (method, target) = (request.method?, request.path?);
    let login =
        request.headers.iter().find(|at| at.name.eq_ignore_ascii_case("proxy-authorization"));
    let login = login.and_then(|header| Some(str::from_utf8(header.value).ok()?.to_owned()));
    let endpoint =
        |text, port| Endpoint::parse_with_default(text, port).ok().filter(|to| !to.is_wildcard());
    if method == "CONNECT" {
        return Some(ProxyRequest { to: endpoint(target, HTTPS)?, login, forward: None });
    }
    let rest = target.strip_prefix("http://")?;
    let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // `Connection: close` keeps the tool from reusing this connection, which leads to one host, for another host.
    let path = path.strip_prefix('/').unwrap_or(path);
    let mut forward =
        format!("{method} /{path} HTTP/1.{}\r\nConnection: close\r\n", request.version?)
            .into_bytes();
    for header in request.headers.iter() {
        let name = header.name.to_ascii_lowercase();
        if name != "connection" && !name.starts_with("proxy-") {
            forward.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    forward.extend(b"\r\n");
    Some(ProxyRequest { to: endpoint(host, HTTP)?, login, forward: Some(forward) })
}

/// Asks the user's proxy for a tunnel.
pub fn open_tunnel(mut proxy: &TcpStream, to: &Endpoint, login: Option<&str>) -> io::Result<()> {
    let login = login.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    proxy.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n").as_bytes())?;
    match parse_status(&read_head(proxy)?) {
        Some(200..300) => Ok(()),
        Some(code) => Err(io::Error::other(format!("your proxy answered {code}"))),
        None => Err(io::Error::other("your proxy's answer is not HTTP")),
    }
}

pub fn parse_status(head: &[u8]) -> Option<u16> {
    let mut headers = [EMPTY_HEADER; MOST_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(head).ok().and(response.code)
}

/// The proxy that a connection goes through, if any.
pub fn choose<'a>(proxies: &'a Proxies, to: &Endpoint) -> Option<&'a Proxy> {
    let address = to.address();
    let is_excepted = |entry: &String| {
        let name = entry.strip_suffix(&format!(":{}", to.port)).unwrap_or(entry);
        let name = name.trim_start_matches(['*', '.']).trim_matches(['[', ']']);
        let holds =
            |at: IpAddr| name.parse::<ipnet::IpNet>().is_ok_and(|range| range.contains(&at));
        entry == "*"
            || to.host == name
            || to.host.ends_with(&format!(".{name}"))
            || address.is_some_and(holds)
    };
    let is_local =
        to.host == LOCALHOST || address.map(AddressKind::of) == Some(AddressKind::Loopback);
    let proxy = if to.port == HTTP { &proxies.http } else { &proxies.https };
    if is_local || proxies.except.iter().any(is_excepted) { None } else { proxy.as_ref() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_request_loses_what_is_meant_for_the_proxy() {
        let head = b"GET http://A.test:81?q HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: x\r\nConnection: keep-alive\r\n\r\n";
        let forward = b"GET /?q HTTP/1.1\r\nConnection: close\r\nHost: a.test\r\n\r\n".to_vec();
        let to = Endpoint::parse("a.test:81").unwrap();
        assert_eq!(
            parse_request(head),
            Some(ProxyRequest { to, login: Some("x".to_owned()), forward: Some(forward) })
        );
        for line in
            ["CONNECT *.a.test:443", "GET http://a.test@b.test/", "GET /", "GET ftp://a.test/"]
        {
            assert_eq!(
                parse_request(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()),
                None,
                "{line}"
            );
        }
    }

    #[test]
    fn no_proxy_takes_names_suffixes_ports_and_ranges() {
        let proxies = Proxies {
            https: Some(Proxy { at: Endpoint::parse("proxy.test:3128").unwrap(), login: None }),
            http: None,
            except: [".corp.test", "git.test:22", "10.0.0.0/8"].map(str::to_owned).into(),
        };
        for (direct, hosts) in [
            (true, "corp.test a.corp.test git.test:22 10.1.2.3 localhost:5432 a.test:80"),
            (false, "notcorp.test git.test 11.1.2.3"),
        ] {
            for host in hosts.split(' ') {
                assert_eq!(
                    choose(&proxies, &Endpoint::parse(host).unwrap()).is_none(),
                    direct,
                    "{host}"
                );
            }
        }
    }
}
