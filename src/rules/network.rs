//! Where a restricted run may connect to, and which addresses a listed name may lead to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Source, Sourced};

pub const HTTPS: u16 = 443;
pub const DNS: u16 = 53;
pub const LOCALHOST: &str = "localhost";

const ONLY_THE_HOST: &str =
    "write only the host, such as example.com:8443 or 10.0.0.0/8:5432; no URL or user";

/// Clouds' metadata services that lie outside the link-local ranges.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// A fenced inside another one hands this to the outer supervisor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    /// No host can be listed, now or later.
    pub is_off: bool,
    pub source: Source,
    pub hosts: Vec<Sourced<Endpoint>>,
    /// With `--learn`, all that the card would advise is allowed.
    pub is_learning: bool,
    pub proxies: Proxies,
    /// The local services that would pass a name on unseen.
    pub resolver_sockets: Vec<PathBuf>,
}

/// The user's own HTTP proxies, which the relay goes through.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Proxies {
    pub https: Option<Proxy>,
    pub http: Option<Proxy>,
    /// The entries of `NO_PROXY`, in lower case.
    pub except: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Proxy {
    pub at: Endpoint,
    /// The value of a `Proxy-Authorization` header.
    pub login: Option<String>,
}

/// A host and a port. In a list of hosts, the name may start with `*.`, and either may be a range.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name in lower case with no final dot, or an address in its shortest form.
    pub host: String,
    pub port: u16,
    pub last_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    Public,
    Private,
    Loopback,
    /// Link-local, multicast, or a cloud's metadata service.
    Special,
}

impl Endpoint {
    pub fn new(host: String, port: u16) -> Self {
        Self { host, port, last_port: port }
    }

    pub fn at(address: IpAddr, port: u16) -> Self {
        Self::new(address.to_canonical().to_string(), port)
    }

    /// One entry of `hosts`. The error is a hint.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (host, ports) = match text.rsplit_once(':') {
            Some((host, ports)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(ports))
            }
            _ => (text, None),
        };
        let (port, last_port) = match ports {
            None => (HTTPS, HTTPS),
            Some(_) if text.contains("://") => return Err(ONLY_THE_HOST),
            Some("*") => (1, u16::MAX),
            Some(ports) => {
                let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
                let range =
                    port_number(first).zip(port_number(last)).filter(|(first, last)| first <= last);
                range.ok_or(
                    "a port is a number from 1 to 65535, a range such as 8000-8100, or `*`",
                )?
            }
        };
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let host = match bare.parse::<IpNet>() {
            Ok(range) => range.trunc().to_string(),
            Err(_) if host.contains(':') && bare.parse::<IpAddr>().is_err() => {
                return Err(ONLY_THE_HOST);
            }
            Err(_) => Self::parse_with_default(host, port)?.host,
        };
        Ok(Self { host, port, last_port })
    }

    /// One host and one port.
    pub fn parse_with_default(text: &str, default_port: u16) -> Result<Self, &'static str> {
        if text.contains(['/', '@']) {
            return Err(ONLY_THE_HOST);
        } else if let Ok(address) = text.parse() {
            return Ok(Self::at(address, default_port));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some(_) if text.ends_with(']') => (text, default_port),
            Some((host, digits)) => {
                (host, port_number(digits).ok_or("a port is one number from 1 to 65535")?)
            }
            None => (text, default_port),
        };
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bare.unwrap_or(host).parse() {
            return Ok(Self::at(address, port));
        }
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        match host.strip_prefix("*.").unwrap_or(&host) {
            name if is_name(name) => Ok(Self::new(host, port)),
            name if name.contains('*') => Err(
                "`*` can only come first, as in *.example.com; for every host, use network = \"open\"",
            ),
            name if !name.is_ascii() => Err("write an international name in its xn-- form"),
            _ => Err(
                "expected a name such as example.com, or an address such as 192.0.2.1 or [2001:db8::1]",
            ),
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn is_wildcard(&self) -> bool {
        self.host.starts_with('*')
    }

    /// Whether this entry of a list allows all that `other` stands for.
    pub fn covers(&self, other: &Self) -> bool {
        self.port <= other.port
            && other.last_port <= self.last_port
            && self.covers_host(&other.host)
    }

    pub fn covers_host(&self, host: &str) -> bool {
        match self.host.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix),
            None if self.host == host => true,
            None if self.host.contains('/') => self.range_covers(host).unwrap_or(false),
            None => self.host == LOCALHOST && host.parse().is_ok_and(|at: IpAddr| at.is_loopback()),
        }
    }

    /// A wide range does not open this machine or a metadata service by the way.
    fn range_covers(&self, host: &str) -> Option<bool> {
        let range: IpNet = self.host.parse().ok()?;
        let inner = host.parse().ok().or(host.parse::<IpAddr>().ok().map(IpNet::from))?;
        let kind = AddressKind::of(inner.addr());
        let is_meant = matches!(kind, AddressKind::Public | AddressKind::Private)
            || [range.network(), range.broadcast()].map(AddressKind::of) == [kind; 2];
        Some(range.contains(&inner) && is_meant)
    }

    /// The entry that the card advises for it. There is none for a special address.
    pub fn advisable(&self) -> Option<Self> {
        match self.address().map(AddressKind::of) {
            Some(AddressKind::Special) => None,
            Some(AddressKind::Loopback) => Some(Self::new(LOCALHOST.to_owned(), self.port)),
            // A name that was only looked up.
            None if self.port == DNS => Some(Self::new(self.host.clone(), HTTPS)),
            _ => Some(self.clone()),
        }
    }

    /// As one would write it in a list.
    pub fn short(&self) -> String {
        if (self.port, self.last_port) == (HTTPS, HTTPS) {
            self.host.clone()
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let host = &self.host;
        if host.contains(':') { write!(to, "[{host}]:") } else { write!(to, "{host}:") }?;
        match (self.port, self.last_port) {
            (1, u16::MAX) => write!(to, "*"),
            (first, last) if first == last => write!(to, "{first}"),
            (first, last) => write!(to, "{first}-{last}"),
        }
    }
}

fn port_number(digits: &str) -> Option<u16> {
    digits.parse().ok().filter(|&port| port != 0 && !digits.starts_with('+'))
}

/// A resolver takes `1.2`, `0x7f.1` and the like for addresses, so a name cannot end in a number.
pub fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let last = text.rsplit('.').next().unwrap_or_default();
    let is_number = last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x");
    text.len() <= 253 && text.split('.').all(is_label) && !is_number && !text.starts_with('-')
}

impl AddressKind {
    pub fn of(address: IpAddr) -> Self {
        let address = embedded(address);
        match address {
            _ if address.is_loopback() || address.is_unspecified() => Self::Loopback,
            _ if address.is_multicast() || METADATA.contains(&address) => Self::Special,
            IpAddr::V4(at) if at.is_link_local() || at.is_broadcast() || at.octets()[0] == 0 => {
                Self::Special
            }
            IpAddr::V6(at) if at.is_unicast_link_local() => Self::Special,
            // The second range is a carrier's, and Tailscale's.
            IpAddr::V4(at) if at.is_private() || matches!(at.octets(), [100, 64..128, ..]) => {
                Self::Private
            }
            IpAddr::V6(at) if at.is_unique_local() => Self::Private,
            _ => Self::Public,
        }
    }
}

/// The IPv4 address inside a mapped, compatible, NAT64 or 6to4 one.
fn embedded(address: IpAddr) -> IpAddr {
    let IpAddr::V6(wide) = address else { return address };
    match wide.segments() {
        _ if wide.is_loopback() => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

impl Proxies {
    pub fn includes(&self, endpoint: &Endpoint) -> bool {
        self.https.iter().chain(&self.http).any(|proxy| proxy.at.covers(endpoint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_have_one_spelling() {
        for (text, spelled) in [
            ("Example.COM.", "example.com:443"),
            ("*.example.org:22", "*.example.org:22"),
            ("my_host", "my_host:443"),
            ("localhost:*", "localhost:*"),
            ("a.test:80-90", "a.test:80-90"),
            ("10.1.2.3/8", "10.0.0.0/8:443"),
            ("fd00::/8", "[fd00::/8]:443"),
            ("[fd00::/8]:1-65535", "[fd00::/8]:*"),
            ("192.0.2.1:80", "192.0.2.1:80"),
            ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
            ("2001:DB8:0::1", "[2001:db8::1]:443"),
            ("[2001:db8::1]", "[2001:db8::1]:443"),
        ] {
            let entry = Endpoint::parse(text).unwrap();
            assert_eq!(entry.to_string(), spelled);
            assert_eq!(Endpoint::parse(&entry.short()), Ok(entry));
        }
        let malformed = "|*|*.|a.*.com|*example.com|https://a.com|a.com/x|u@a.com|a.com:0|a.com:65536|a.com:|a.com:+1|\
            a..com|.a.com|a b|bücher.de|10.0.0.0/33|a.com:9-8|a.com:1-|*:*|1.2.3|0x7f.1|2130706433|999.1.1.1|[a.com]:1|-x|a.com:1:2|a,b";
        for text in malformed.split('|') {
            assert!(Endpoint::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_entry_covers_only_its_own_names_and_port() {
        for (entry, other, covers) in [
            ("example.com", "example.com:443", true),
            ("example.com", "example.com:80", false),
            ("example.com", "a.example.com", false),
            ("*.example.com", "a.b.example.com", true),
            ("*.example.com", "*.b.example.com", true),
            ("*.example.com", "example.com", false),
            ("*.example.com", "badexample.com", false),
            ("a.example.com", "*.example.com", false),
            ("localhost:5432", "[::1]:5432", true),
            ("localhost:*", "127.0.0.1:22", true),
            ("a.test:80-90", "a.test:90", true),
            ("a.test:80-90", "a.test:85-91", false),
            ("10.0.0.0/8:*", "10.9.0.0/16:22", true),
            ("10.0.0.0/8", "11.0.0.1", false),
            ("0.0.0.0/0:*", "192.0.2.1:80", true),
            ("0.0.0.0/0:*", "169.254.169.254:80", false),
            ("0.0.0.0/0:*", "127.0.0.1:80", false),
            ("localhost:5432", "127.0.0.1:22", false),
        ] {
            let [one, two] = [entry, other].map(|text| Endpoint::parse(text).unwrap());
            assert_eq!(one.covers(&two), covers, "{entry} {other}");
        }
    }

    #[test]
    fn special_addresses_are_known_in_every_form() {
        for (kind, addresses) in [
            (
                AddressKind::Loopback,
                "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1",
            ),
            (
                AddressKind::Special,
                "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: fe80::1 224.0.0.251 \
                ff02::fb 255.255.255.255 0.1.2.3 100.100.100.200 168.63.129.16 fd00:ec2::254",
            ),
            (
                AddressKind::Private,
                "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1",
            ),
            (AddressKind::Public, "192.0.2.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::c000:201"),
        ] {
            for address in addresses.split_whitespace() {
                assert_eq!(AddressKind::of(address.parse().unwrap()), kind, "{address}");
            }
        }
    }
}
