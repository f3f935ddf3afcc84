//! Connects to a host that the rules allow: through the user's proxy, or to a checked address.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use super::{Gate, proxy};
use crate::rules::network::{AddressKind, HTTPS};
use crate::rules::{Endpoint, Verdict};
use crate::sys::net;

const PATIENCE: Duration = Duration::from_secs(20);

pub enum Failure {
    /// The name leads only to addresses that its entry does not allow.
    Refused,
    Error(io::Error),
}

impl Gate {
    /// `login` is the one that the tool gave for the user's proxy.
    pub(super) fn dial(&self, to: &Endpoint, login: Option<&str>) -> Result<TcpStream, Failure> {
        if let Some(through) = proxy::choose(&self.network.proxies, to) {
            let tunnel = self.answers.of(&through.at.host).and_then(|addresses| {
                let stream = connect(&addresses, through.at.port)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                proxy::open_tunnel(&stream, to, login.or(through.login.as_deref())).map(|()| stream)
            });
            // If the proxy fails for a port other than the web's, connect directly, as ssh would without fenced.
            if tunnel.is_ok() || [proxy::HTTP, HTTPS].contains(&to.port) {
                return tunnel.map_err(Failure::Error);
            }
        }
        let mut addresses = self.answers.of(&to.host).map_err(Failure::Error)?;
        let is_exact = !matches!(self.judge(to), Verdict::ListedHost { is_exact: false, .. });
        let own = net::own_addresses();
        addresses.retain(|&address| {
            self.is_audit()
                || may_lead_to(address, is_exact, &own)
                || matches!(self.judge(&Endpoint::at(address, to.port)), Verdict::ListedHost { .. })
        });
        if addresses.is_empty() {
            return Err(Failure::Refused);
        }
        connect(&addresses, to.port).map_err(Failure::Error)
    }

    /// A real address of a listed name. There is none where a proxy looks names up, or it leads to this machine.
    #[cfg(target_os = "linux")]
    pub(super) fn address_of(&self, name: &str) -> Option<std::net::Ipv4Addr> {
        let to = Endpoint::new(name.to_owned(), HTTPS);
        if proxy::choose(&self.network.proxies, &to).is_some()
            && !self.network.proxies.includes(&to)
        {
            return None;
        }
        let own = net::own_addresses();
        self.answers.of(name).ok()?.into_iter().find_map(|address| match address {
            IpAddr::V4(narrow) if may_lead_to(address, true, &own) => Some(narrow),
            _ => None,
        })
    }
}

/// Whether a listed name may resolve to `address`. A name's owner chooses the address, and under a wildcard anybody can
/// be the owner.
fn may_lead_to(address: IpAddr, is_exact: bool, own: &[IpAddr]) -> bool {
    match AddressKind::of(address) {
        _ if own.contains(&address.to_canonical()) => false,
        AddressKind::Public => true,
        AddressKind::Private => is_exact,
        AddressKind::Loopback | AddressKind::Special => false,
    }
}

fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut first_error = None;
    for &address in addresses {
        match TcpStream::connect_timeout(&(address, port).into(), PATIENCE) {
            Ok(stream) => return Ok(stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(io::ErrorKind::NotFound.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_a_private_address_only_if_it_is_listed_exactly() {
        let own = ["192.0.2.9".parse().unwrap()];
        for (address, when_exact, under_wildcard) in [
            ("192.0.2.1", true, true),
            ("10.0.0.1", true, false),
            ("127.0.0.1", false, false),
            ("::ffff:169.254.169.254", false, false),
            ("::ffff:192.0.2.9", false, false),
        ] {
            let verdicts =
                [true, false].map(|is_exact| may_lead_to(address.parse().unwrap(), is_exact, &own));
            assert_eq!(verdicts, [when_exact, under_wildcard], "{address}");
        }
    }
}
