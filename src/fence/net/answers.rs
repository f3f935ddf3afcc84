//! Remembers what names resolve to.

use crate::sys::net;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

pub type Lookup = Arc<OnceLock<Vec<IpAddr>>>;

/// Long enough for a burst of connections to share one lookup.
const ANSWERS_LAST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Answers(Mutex<HashMap<String, (Instant, Lookup)>>);

impl Answers {
    pub fn of(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        let lookup = {
            let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            known.retain(|_, (asked, _)| asked.elapsed() < ANSWERS_LAST);
            known
                .entry(host.to_owned())
                .or_insert_with(|| (Instant::now(), Lookup::default()))
                .1
                .clone()
        };
        let addresses = lookup.get_or_init(|| {
            net::prepare_resolver();
            let mut found: Vec<_> =
                (host, 0).to_socket_addrs().into_iter().flatten().map(|at| at.ip()).collect();
            // Put IPv4 first: the addresses are tried in turn, and IPv6 routes are more often broken.
            found.sort_by_key(IpAddr::is_ipv6);
            found
        });
        if addresses.is_empty() {
            return Err(io::Error::other(format!("found no address for {host}")));
        }
        Ok(addresses.clone())
    }
}
