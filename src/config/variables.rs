//! Completes the variables that are set for the command.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::secrets::Withheld;
use super::{Host, Profile};
use crate::rules::{Source, Sourced};

type Variables = Vec<Sourced<(String, OsString)>>;

/// Adds what is left of the withheld ones, and points tools at the run's own temp and caches.
pub fn finish(
    variables: &mut Variables,
    (withheld, withholder): (&Withheld, &Source),
    profiles: &[Profile],
    (temp, caches): (Option<&Path>, Option<&Path>),
    host: &Host,
) {
    for (name, left) in withheld {
        if let Some((name, left)) = name.to_str().zip(left.as_ref()) {
            variables.push(Sourced {
                value: (name.to_owned(), left.into()),
                source: withholder.clone(),
            });
        }
    }
    for profile in profiles {
        for (name, words) in profile.tools.iter().flat_map(|tool| tool.words_for_own(temp, caches))
        {
            let set = variables.iter().rfind(|at| at.value.0 == name).map(|at| &*at.value.1);
            let users =
                if withheld.contains_key(OsStr::new(name)) { None } else { host.variable(name) };
            let mut value = set.or(users).unwrap_or_default().to_owned();
            value.push(format!("{}{words}", if value.is_empty() { "" } else { " " }));
            variables.retain(|at| at.value.0 != name);
            variables.push(Sourced {
                value: (name.to_owned(), value),
                source: Source::Profile(profile.name.clone()),
            });
        }
    }
}

/// Those that switch off update checks, unless the user has set them.
pub fn for_restricted_network(profiles: &[Profile], host: &Host) -> Variables {
    let mut variables = Variables::new();
    for profile in profiles {
        let wanted = profile.tools.iter().flat_map(|tool| &tool.env_if_restricted);
        for (name, value) in wanted.filter(|(name, _)| {
            host.variable(name).or(host.variable(&name.to_uppercase())).is_none()
        }) {
            variables.push(Sourced {
                value: (name.clone(), value.into()),
                source: Source::Profile(profile.name.clone()),
            });
        }
    }
    variables
}
