//! The Unix sockets outside the fence that a command may reach.

use std::path::Path;

use super::admission::{Admission, Consequence, Rank};
use super::host::Traced;
use super::layers::Layers;
use super::widening::Widening;
use super::{Host, Profile};
use crate::error::{Error, Result};
use crate::rules::{Grant, Socket, Source, Sourced, is_abstract};

pub(super) fn collect(
    layers: &Layers,
    profiles: &[Profile],
    (grants, is_network_open): (&[Grant], bool),
    host: &Host,
    admission: &mut Admission,
    notes: &mut Vec<String>,
) -> Result<Vec<Socket>> {
    let own =
        grants.iter().filter(|grant| matches!(grant.source, Source::Root | Source::Repository));
    let mut sockets: Vec<Socket> =
        own.map(|at| Sourced { value: at.path.clone(), source: at.source.clone() }).collect();
    // A link that an earlier run planted must not lead to another socket.
    let follow = |listed: &Path| {
        let Traced { path, links } = host.trace(listed).ok()?;
        (!links.iter().any(|link| grants.iter().any(|grant| grant.holds(link)))).then_some(path)
    };
    for (layer, entry) in layers.granting("sockets", |at| &at.sockets, admission) {
        let mut admits = |consequence| admission.admits(layer.rank, "sockets", entry, consequence);
        let mut value = entry.value.clone();
        if value == Path::new("@") {
            let error = entry.error("an abstract socket needs a name", host);
            return Err(error.hint("write @NAME"));
        } else if !is_abstract(&value) {
            let Some(listed) = layer.locate(entry, host)? else {
                admits(Consequence::Empty);
                continue;
            };
            entry.refuse_pattern("sockets", &listed, host)?;
            let found = match follow(&listed) {
                Some(path) if path.is_file() => Err("it is a plain file"),
                Some(path) if path.exists() => Ok(path),
                Some(_) => Err("it does not exist here"),
                None => Err("it is reached through a link that a fenced command can change"),
            };
            match found {
                Ok(path) => value = path,
                Err(why) if entry.source == Source::Flag => {
                    let error =
                        Error::new(format!("cannot use --socket {}: {why}", host.show(&listed)));
                    return Err(
                        error.hint("give the socket's real path, once its server is running")
                    );
                }
                Err(why) => {
                    admits(Consequence::Unusable(why.to_owned()));
                    continue;
                }
            }
        }
        let is_wide = value == Path::new("@*")
            || host.covers_home(&value)
            || Path::new("/run/user").starts_with(&value);
        let wide =
            format!("{} covers sockets that give full access to the host", host.show(&value));
        if is_wide && layer.rank == Rank::Project {
            return Err(entry.error(&wide, host).hint("name the socket itself"));
        }
        if sockets.iter().any(|socket| socket.covers(&value)) {
            admits(Consequence::Harmless);
        } else if admits(Consequence::Widens(Widening::Socket(value.clone()))) {
            notes.extend(is_wide.then(|| format!("warning: {wide}")));
            sockets.push(Sourced { value, source: entry.source.clone() });
        }
    }
    for profile in profiles {
        let tools = profile.tools.iter().filter(|tool| is_network_open || !tool.resolves_names);
        for listed in tools.flat_map(|tool| tool.sockets(host)) {
            // Most are not there, which one look shows.
            let found = if is_abstract(&listed) {
                Some(listed)
            } else {
                listed.exists().then(|| follow(&listed)).flatten()
            };
            let source = Source::Profile(profile.name.clone());
            sockets.extend(found.map(|value| Sourced { value, source }));
        }
    }
    Ok(sockets)
}
