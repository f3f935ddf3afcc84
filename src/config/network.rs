//! Settles the network policy: its mode, the hosts that are listed, and the user's proxies.

use base64::Engine;
use clap::ValueEnum;

use super::layers::{Key, Layer, Layers, Rank};
use super::trust::{Trust, Widening};
use super::{Approvals, Host, Profile, Project, name_of};
use crate::error::{Error, Result};
use crate::rules::network::{Proxies, Proxy};
use crate::rules::{Endpoint, Network, Source, Sourced};

/// From loose to strict.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// No restriction
    #[default]
    Open,
    /// Only the listed hosts, and the command's own servers
    Hosts,
    /// Only the command's own servers
    Off,
}

pub(super) fn settle(
    layers: &Layers,
    profiles: &[Profile],
    (project, host): (&Project, &Host),
    trust: &mut Trust,
    notes: &mut Vec<String>,
) -> Result<(Sourced<NetworkMode>, Option<Network>)> {
    let key = Key("network", |settings| &settings.network, name_of);
    let mut mode = layers.settle(
        key,
        Sourced { value: NetworkMode::Open, source: Source::Default },
        trust,
        notes,
    );
    let is_by_flag = mode.source == Source::Flag;
    let strictest = profiles.iter().max_by_key(|profile| profile.network);
    if let Some(profile) = strictest.filter(|profile| profile.network > mode.value && !is_by_flag) {
        mode = Sourced { value: profile.network, source: Source::Profile(profile.name.clone()) };
    }
    let source = mode.source.clone();
    let is_off = match mode.value {
        NetworkMode::Open => return Ok((mode, None)),
        value => value == NetworkMode::Off,
    };
    let hosts = if is_off { Vec::new() } else { listed(layers, profiles, project, host, trust)? };
    if is_off
        && layers
            .0
            .iter()
            .flat_map(|layer| &layer.settings.hosts)
            .any(|entry| entry.source == Source::Flag)
    {
        notes.push(format!(
            "--host has no effect, since the network is off ({})",
            host.describe(&source)
        ));
    }

    let proxies = if is_off { Proxies::default() } else { proxies(host)? };
    Ok((mode, Some(Network { is_off, source, hosts, is_learning: false, proxies })))
}

/// A project's file lists hosts freely as long as it alone restricts the network.
fn listed(
    layers: &Layers,
    profiles: &[Profile],
    project: &Project,
    host: &Host,
    trust: &mut Trust,
) -> Result<Vec<Sourced<Endpoint>>> {
    let restricts = |mode: &Option<Sourced<NetworkMode>>| {
        mode.as_ref().is_some_and(|at| at.value != NetworkMode::Open)
    };
    let (files, own): (Vec<_>, Vec<_>) =
        layers.0.iter().partition(|at| matches!(at.rank, Rank::Above | Rank::Project));
    let mut hosts: Vec<_> = own.iter().flat_map(|layer| layer.settings.hosts.clone()).collect();
    hosts.extend(
        allowed_hosts(project, host)
            .into_iter()
            .map(|value| Sourced { value, source: Source::Allowed }),
    );
    for profile in profiles {
        for text in &profile.hosts {
            let malformed = |hint| {
                Error::new(format!("the profile {} lists the host \"{text}\"", profile.name))
                    .hint(hint)
            };
            let value = Endpoint::parse(text).map_err(malformed)?;
            hosts.push(Sourced { value, source: Source::Profile(profile.name.clone()) });
        }
    }
    let has_restricting_profile = |layer: &Layer| {
        let mut named = profiles
            .iter()
            .filter(|at| layer.settings.profiles.iter().any(|name| name.value == at.name));
        named.any(|profile| profile.network != NetworkMode::Open)
    };
    let mut is_restricted = own
        .iter()
        .any(|layer| restricts(&layer.settings.network) || has_restricting_profile(layer));
    for layer in files {
        for entry in &layer.settings.hosts {
            let is_new = !hosts.iter().any(|known| known.value.covers(&entry.value));
            if is_new
                && (!is_restricted
                    || layer.rank == Rank::Project
                        && trust.admits(Widening::Host(entry.value.clone())))
            {
                hosts.push(entry.clone());
            }
        }
        is_restricted |= restricts(&layer.settings.network) || has_restricting_profile(layer);
    }
    Ok(hosts)
}

/// What `fenced allow --host` has stored for this project, and for all.
pub fn allowed_hosts(project: &Project, host: &Host) -> Vec<Endpoint> {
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
