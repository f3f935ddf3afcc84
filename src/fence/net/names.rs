//! Answers the command's DNS queries. Only a listed name ever reaches a real name server.
//!
//! A listed name gets one of its real addresses, and any other a made-up one. The connection to that address
//! is what gets judged, since only then is the port known.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use super::{Asker, Gate, upstream};
use crate::fence::events::Target;
use crate::rules::Endpoint;
use crate::rules::network::{DNS, LOCALHOST, is_name};
use crate::sys::fs::random_word;

/// 198.18.0.0/15 is set aside for benchmarks, so nothing real is there.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MOST_NAMES: usize = 16_384;
const MOST_NAMES_OF_ONE: usize = 64;
const SECONDS_TO_LIVE: u32 = 60;

pub struct Names {
    gate: Arc<Gate>,
    table: Mutex<NameTable>,
    search: OnceLock<Search>,
    hosts_file: OnceLock<HashMap<IpAddr, Vec<String>>>,
}

#[derive(Default)]
struct NameTable {
    names: Vec<Arc<str>>,
    places: HashMap<Arc<str>, usize>,
    /// Unlisted names that were looked up and not yet connected to, by index in `names`, each with who asked.
    unused: BTreeMap<usize, Asker>,
    /// The names for which each real address was given, the latest first.
    real: HashMap<IpAddr, Vec<String>>,
}

/// How resolvers here complete a short name.
struct Search {
    /// Each starts with a dot.
    suffixes: Vec<String>,
    /// A name with fewer dots is tried with the suffixes first.
    dots: usize,
    own_name: String,
    servers: Vec<IpAddr>,
}

pub enum Answer {
    Address(Ipv4Addr),
    /// Holds a real server's reply.
    Forwarded(Vec<u8>),
    ServerFailure,
    NoSuchRecord,
    NoSuchName,
}

impl Names {
    pub fn new(gate: Arc<Gate>) -> Self {
        let (table, search, hosts_file) = Default::default();
        Self { gate, table, search, hosts_file }
    }

    /// `server` is the one that the command takes this for.
    pub fn reply_over_udp(
        &self,
        query: &[u8],
        server: Option<SocketAddr>,
        asker: &Asker,
    ) -> Option<Vec<u8>> {
        if self.gate.is_audit() {
            let reply = upstream::ask_over_udp(query, server?);
            let Ok(reply) = reply else { return self::reply(query, |_, _| Answer::ServerFailure) };
            if let Some((name, addresses)) = upstream::addresses_in(&reply) {
                addresses.into_iter().for_each(|address| self.note_real(address, &name));
            }
            return Some(reply);
        }
        let whole = reply(query, |name, kind| self.answer(name, kind, asker))?;
        if whole.len() <= upstream::SHORT_REPLY {
            return Some(whole);
        }
        // The client then asks again over TCP.
        let mut cut = Packet::parse(&whole).ok()?;
        cut.answers.clear();
        cut.set_flags(PacketFlag::TRUNCATION);
        cut.build_bytes_vec_compressed().ok()
    }

    pub fn serve_tcp(&self, client: &TcpStream, asker: &Asker) -> Option<()> {
        loop {
            let query = upstream::read_framed(client).ok()?;
            upstream::write_framed(
                client,
                &reply(&query, |name, kind| self.answer(name, kind, asker))?,
            )
            .ok()?;
        }
    }

    /// The names that a lookup or /etc/hosts has given this real address.
    pub fn of_real(&self, address: IpAddr) -> Vec<String> {
        let looked_up = self.table().real.get(&address).cloned().unwrap_or_default();
        [&looked_up, self.in_hosts_file(address)].concat()
    }

    fn note_real(&self, address: IpAddr, name: &str) {
        let real = &mut self.table().real;
        if real.len() == MOST_NAMES {
            real.clear();
        }
        let names = real.entry(address).or_default();
        names.retain(|known| known != name);
        names.truncate(MOST_NAMES_OF_ONE);
        names.extend(is_name(name).then(|| name.to_owned()));
        names.rotate_right(usize::from(is_name(name)));
    }

    /// Only the name and the type are passed on, so that nothing else in a query leaves the machine.
    fn forward(&self, name: &str, kind: QTYPE, search: &Search) -> Option<Vec<u8>> {
        let mut query =
            Packet::new_query(u16::from_str_radix(random_word().get(..4)?, 16).unwrap_or(1));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(Question::new(Name::new(name).ok()?, kind, CLASS::IN.into(), false));
        let query = query.build_bytes_vec().ok()?;
        search.servers.iter().find_map(|&server| upstream::ask(&query, (server, DNS).into()).ok())
    }

    /// The name that was given this made-up address. `report_lookups` will no longer report the name.
    pub fn made_up_for(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        let (mut table, place) =
            (self.table(), address.to_bits().checked_sub(FIRST_ADDRESS)? as usize);
        table.unused.remove(&place);
        table.names.get(place).map(|name| name.to_string())
    }

    /// The names that /etc/hosts gives `address`. Resolvers read that file themselves, so no query shows those names.
    fn in_hosts_file(&self, address: IpAddr) -> &[String] {
        let read = || {
            parse_hosts(&String::from_utf8_lossy(&std::fs::read("/etc/hosts").unwrap_or_default()))
        };
        self.hosts_file.get_or_init(read).get(&address).map_or(&[], |names| names)
    }

    /// Reports the unlisted names to which no connection has followed.
    pub fn report_lookups(&self) {
        let unused = std::mem::take(&mut self.table().unused);
        for (place, asker) in unused {
            let host = self.table().names[place].to_string();
            let looked_up = Endpoint::new(host, DNS);
            if !(self.gate.network.is_learning && self.gate.admits(&looked_up)) {
                self.gate.refused(Target::Host(looked_up), &asker);
            }
        }
    }

    fn answer(&self, name: &str, kind: QTYPE, asker: &Asker) -> Answer {
        let search = self.search.get_or_init(Search::read);
        let is_in = |domain: &str| name.rsplit('.').next() == Some(domain);
        let is_listed = self.gate.lists_name(name);
        // Services are found under names such as `_ldap._tcp.NAME`.
        let mut owner = name;
        while let Some((_, rest)) =
            owner.split_once('.').filter(|(label, _)| label.starts_with('_'))
        {
            owner = rest;
        }
        let is_own = is_in(LOCALHOST) || name == search.own_name;
        // `.arpa` is for reverse lookups, which programs can do without, and `.invalid` never resolves.
        if is_in("arpa") || is_in("invalid") || !is_listed && self.has_search_suffix(name, search) {
            return Answer::NoSuchName;
        }
        let address = match kind {
            QTYPE::TYPE(TYPE::A) if is_own => Some(Ipv4Addr::LOCALHOST),
            QTYPE::TYPE(TYPE::A) if is_name(name) => {
                let real = if is_listed { self.gate.address_of(name) } else { None };
                real.inspect(|&address| self.note_real(address.into(), name))
                    .or_else(|| self.make_up(name, (!is_listed).then_some(asker)))
            }
            // Resolvers send these queries along with the one for A, so they are not reported as blocks.
            QTYPE::TYPE(TYPE::AAAA | TYPE::HTTPS) => return Answer::NoSuchRecord,
            _ if is_own => return Answer::NoSuchRecord,
            _ if is_name(name) && (is_listed || self.gate.lists_name(owner)) => {
                return self
                    .forward(name, kind, search)
                    .map_or(Answer::ServerFailure, Answer::Forwarded);
            }
            _ => None,
        };
        address.map(Answer::Address).unwrap_or_else(|| {
            let target = if is_name(owner) {
                Target::Host(Endpoint::new(owner.to_owned(), DNS))
            } else {
                Target::Other(format!("{name}:{DNS}"))
            };
            self.gate.refused(target, asker);
            Answer::NoSuchName
        })
    }

    /// Whether a resolver has added a search domain, and will go on to ask for the name itself.
    fn has_search_suffix(&self, name: &str, search: &Search) -> bool {
        let mut shorter = search.suffixes.iter().filter_map(|suffix| name.strip_suffix(&**suffix));
        shorter.any(|short| {
            (1..search.dots).contains(&short.matches('.').count())
                || short == search.own_name
                || self.gate.lists_name(short.rsplit_once("._").map_or(short, |(_, rest)| {
                    rest.split_once('.').map_or(rest, |(_, owner)| owner)
                }))
        })
    }

    fn make_up(&self, name: &str, unlisted_for: Option<&Asker>) -> Option<Ipv4Addr> {
        let mut table = self.table();
        let place = table.places.get(name).copied().unwrap_or(table.names.len());
        if place == MOST_NAMES {
            return None;
        } else if place == table.names.len() {
            let name: Arc<str> = name.into();
            table.names.push(name.clone());
            table.places.insert(name, place);
            table.unused.extend(unlisted_for.map(|asker| (place, asker.clone())));
        }
        Some(Ipv4Addr::from_bits(FIRST_ADDRESS + place as u32))
    }

    fn table(&self) -> MutexGuard<'_, NameTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Search {
    fn read() -> Self {
        let own_name =
            nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
        let domain = own_name.find('.').map(|dot| own_name[dot..].to_owned());
        let mut search =
            Self { suffixes: domain.into_iter().collect(), dots: 1, own_name, servers: Vec::new() };
        let text = String::from_utf8_lossy(&std::fs::read("/etc/resolv.conf").unwrap_or_default())
            .to_lowercase();
        for mut words in text.lines().map(str::split_whitespace) {
            match words.next() {
                Some("search" | "domain") => {
                    search.suffixes =
                        words.map(|domain| format!(".{}", domain.trim_matches('.'))).collect();
                }
                Some("nameserver") => {
                    search.servers.extend(words.next().and_then(|at| at.parse::<IpAddr>().ok()))
                }
                Some("options") => {
                    search.dots = words
                        .find_map(|at| at.strip_prefix("ndots:")?.parse().ok())
                        .unwrap_or(search.dots);
                }
                _ => {}
            }
        }
        search
    }
}

/// The reply to one query, whose name `answer` gets in lower case.
pub fn reply(query: &[u8], answer: impl FnOnce(&str, QTYPE) -> Answer) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let [question] = &query.questions[..] else { return None };
    let labels: Vec<_> = question.qname.as_bytes().map(String::from_utf8_lossy).collect();
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let answer = answer(&labels.join(".").to_ascii_lowercase(), question.qtype);
    match &answer {
        Answer::Forwarded(real) => {
            let real = Packet::parse(real).ok()?;
            *reply.rcode_mut() = real.rcode();
            reply.answers = real.answers;
        }
        Answer::ServerFailure => *reply.rcode_mut() = RCODE::ServerFailure,
        Answer::Address(address) => {
            let data = RData::A(A { address: address.to_bits() });
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                SECONDS_TO_LIVE,
                data,
            ));
        }
        Answer::NoSuchRecord => {}
        Answer::NoSuchName => *reply.rcode_mut() = RCODE::NameError,
    }
    reply.build_bytes_vec_compressed().ok()
}

fn parse_hosts(text: &str) -> HashMap<IpAddr, Vec<String>> {
    let mut names = HashMap::<_, Vec<_>>::new();
    for line in text.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
            let valid = words.map(str::to_ascii_lowercase).filter(|name| is_name(name));
            names.entry(address.to_canonical()).or_default().extend(valid);
        }
    }
    names
}
