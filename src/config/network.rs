//! Settles the network policy: its mode, the hosts that are listed, and the user's proxies.

use base64::Engine;

use super::NetworkMode;
use super::admission::{Admission, Consequence, Fate, Rank};
use super::layers::{Layer, Layers};
use super::precedence::{Key, default};
use super::widening::Widening;
use super::{Approvals, Host, Profile, Project};
use crate::error::{Error, Result};
use crate::rules::network::{Proxies, Proxy};
use crate::rules::{Endpoint, Network, Source, Sourced};

pub(super) fn settle(
    layers: &Layers,
    profiles: &[Profile],
    (project, host): (&Project, &Host),
    admission: &mut Admission,
) -> Result<(Sourced<NetworkMode>, Option<Network>)> {
    let key = Key::new("network", |settings| &settings.network);
    let mut mode = key.settle(layers, default(NetworkMode::Open), admission);
    let strictest = profiles.iter().max_by_key(|profile| profile.network);
    if let Some(profile) = strictest.filter(|profile| profile.network > mode.value) {
        // A flag outranks a profile, unless the key is locked.
        let is_bound = admission.authority.lock_against("network", &mode.source).is_some();
        if mode.source != Source::Flag || is_bound {
            let source = Source::Profile(profile.name.clone());
            admission.revise("network", &mode, Fate::Overridden(source.clone()));
            mode = Sourced { value: profile.network, source };
        }
    }
    let source = mode.source.clone();
    let mut network = Network {
        is_off: mode.value == NetworkMode::Off,
        source: source.clone(),
        hosts: Vec::new(),
        is_learning: false,
        proxies: Proxies::default(),
        resolver_sockets: Vec::new(),
    };
    if mode.value != NetworkMode::Open {
        let resolvers =
            profiles.iter().flat_map(|profile| &profile.tools).filter(|tool| tool.resolves_names);
        network.resolver_sockets = resolvers.flat_map(|tool| tool.sockets(host)).collect();
    }
    if mode.value == NetworkMode::Hosts {
        network.hosts = listed(layers, profiles, project, host, admission)?;
        network.proxies = proxies(host)?;
        return Ok((mode, Some(network)));
    }
    for layer in &layers.0 {
        for entry in &layer.settings.hosts {
            admission.admits(layer.rank, "hosts", entry, Consequence::Harmless);
            if network.is_off && source == Source::Flag && entry.source != Source::Flag {
                admission.revise("hosts", entry, Fate::Replaced(Source::Flag));
            } else if network.is_off {
                let why = format!("the network is off ({})", host.describe(&source));
                admission.revise("hosts", entry, Fate::Skipped(why));
            }
        }
    }
    Ok((mode, network.is_off.then_some(network)))
}

/// A project's file lists hosts freely as long as it alone restricts the network.
fn listed(
    layers: &Layers,
    profiles: &[Profile],
    project: &Project,
    host: &Host,
    admission: &mut Admission,
) -> Result<Vec<Sourced<Endpoint>>> {
    let restricts = |layer: &Layer| {
        let is_named = |profile: &&Profile| {
            layer.settings.profiles.iter().any(|name| name.value == profile.name)
        };
        layer.settings.network.as_ref().is_some_and(|mode| mode.value != NetworkMode::Open)
            || profiles.iter().filter(is_named).any(|profile| profile.network != NetworkMode::Open)
    };
    let (files, own): (Vec<_>, Vec<_>) =
        layers.0.iter().partition(|at| matches!(at.rank, Rank::Restricting | Rank::Project));
    let mut hosts = Vec::new();
    for layer in &own {
        for entry in &layer.settings.hosts {
            add(&mut hosts, layer.rank, entry, true, admission);
        }
    }
    for value in stored_hosts(project, host) {
        add(
            &mut hosts,
            Rank::Explicit,
            &Sourced { value, source: Source::Allowed },
            true,
            admission,
        );
    }
    for profile in profiles {
        for text in &profile.hosts {
            let malformed = |hint| {
                Error::new(format!("the profile {} lists the host \"{text}\"", profile.name))
                    .hint(hint)
            };
            let value = Endpoint::parse(text).map_err(malformed)?;
            let entry = Sourced { value, source: Source::Profile(profile.name.clone()) };
            // A built-in list is no entry of anybody's, until a lock leaves it out.
            if admission.authority.lock_against("hosts", &profile.source).is_some() {
                add(&mut hosts, Rank::Explicit, &entry, true, admission);
            } else {
                hosts.push(entry);
            }
        }
    }
    let mut is_restricted = own.iter().any(|layer| restricts(layer));
    for layer in files {
        for entry in &layer.settings.hosts {
            add(&mut hosts, layer.rank, entry, !is_restricted, admission);
        }
        is_restricted |= restricts(layer);
    }
    Ok(hosts)
}

fn add(
    hosts: &mut Vec<Sourced<Endpoint>>,
    rank: Rank,
    entry: &Sourced<Endpoint>,
    is_free: bool,
    admission: &mut Admission,
) {
    // An exact name adds something to a wildcard: it may lead to a private address.
    let is_known = hosts.iter().any(|known| {
        known.value.covers(&entry.value)
            && (entry.value.is_wildcard() || !known.value.is_wildcard())
    });
    let consequence = match (is_known, is_free) {
        (true, _) => Consequence::Harmless,
        (false, true) => Consequence::WidensFreely,
        (false, false) => Consequence::Widens(Widening::Host(entry.value.clone())),
    };
    if admission.admits(rank, "hosts", entry, consequence) && !is_known {
        hosts.push(entry.clone());
    }
}

/// What `fenced allow --host` has stored for this project, and for all.
pub(super) fn stored_hosts(project: &Project, host: &Host) -> Vec<Endpoint> {
    let stored = [Some(project), None]
        .into_iter()
        .filter_map(|whose| Approvals::read_hosts(whose, host).ok());
    stored
        .flat_map(|stored| stored.approved)
        .filter_map(|text| Endpoint::parse(&text).ok())
        .collect()
}

fn proxies(host: &Host) -> Result<Proxies> {
    let variable = |name: &'static str| {
        let value = host.variable(&name.to_lowercase()).or(host.variable(name))?;
        Some((name, value.to_string_lossy().trim().to_owned()))
    };
    let proxy = |name| {
        variable(name)
            .or(variable("ALL_PROXY"))
            .map(|(name, url)| parse_proxy(name, &url))
            .transpose()
    };
    let except = variable("NO_PROXY").unwrap_or_default().1.to_lowercase();
    Ok(Proxies {
        https: proxy("HTTPS_PROXY")?,
        http: proxy("HTTP_PROXY")?,
        except: except
            .split([',', ' '])
            .filter(|entry| !entry.is_empty())
            .map(str::to_owned)
            .collect(),
    })
}

/// The errors leave the URL out, since it may hold a password.
fn parse_proxy(name: &str, url: &str) -> Result<Proxy> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    if !scheme.eq_ignore_ascii_case("http") {
        let error = Error::new(format!(
            "{name} names a proxy that is not plain HTTP, and the relay can chain only to those"
        ));
        return Err(error.hint("give it an http:// proxy, or unset it for this command"));
    }
    let (login, at) = rest.rsplit_once('@').map_or((None, rest), |(login, at)| (Some(login), at));
    let at = Endpoint::parse_with_default(at.trim_end_matches('/'), 80)
        .ok()
        .filter(|at| !at.is_wildcard());
    let at = at.ok_or_else(|| {
        Error::new(format!("{name} is not a proxy's URL")).hint("write http://HOST:PORT")
    })?;
    let login = login.map(|login| {
        let bytes: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
        format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(bytes))
    });
    Ok(Proxy { at, login })
}
