//! Prints rules as profile text. Paths never enter the text: they travel as parameters.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::rules::{SeatbeltFilter, SeatbeltRule, generate};
use crate::error::{Error, Result};
use crate::rules::{Rules, Service, ServiceKind};
use crate::text;

const BASE: &str = include_str!("../../../macos/base.sb");
const OPEN_NETWORK: &str = include_str!("../../../macos/network-open.sb");
const LOCAL_NETWORK: &str = include_str!("../../../macos/network-local.sb");
const OPEN_PROCESSES: &str = include_str!("../../../macos/processes-open.sb");
const CLOSED_PROCESSES: &str = include_str!("../../../macos/processes-closed.sb");
const CERTIFICATES: &str = include_str!("../../../macos/certificates.sb");
/// Seatbelt refuses a string of 1,023 bytes.
const LONGEST_PATH: usize = 1000;
/// A compiled profile holds 65,535 bytes. Its size cannot be known here, so this leaves room.
const LARGEST_PROFILE: usize = 60_000;
/// A guess at what a compiled filter takes besides its path.
const FILTER_OVERHEAD: usize = 24;

pub struct SeatbeltProfile {
    pub text: String,
    /// The values of `P0`, `P1` and so on.
    pub parameters: Vec<PathBuf>,
    size: usize,
}

impl SeatbeltProfile {
    /// `tag` marks this run's denials in the system log, and holds only letters, digits and `-`.
    pub fn new(rules: &Rules, tag: &str) -> Result<Self> {
        let network: &[&str] = match &rules.network {
            None => &[OPEN_NETWORK, CERTIFICATES],
            Some(network) if network.is_off => &[LOCAL_NETWORK],
            Some(_) => &[LOCAL_NETWORK, CERTIFICATES],
        };
        let processes = if rules.withholds_variables { CLOSED_PROCESSES } else { OPEN_PROCESSES };
        let services: String =
            rules.services.iter().map(|service| allow_service(&service.value)).collect();
        let text = [&[BASE, processes], network, &["; The profiles' services.", &services]]
            .concat()
            .join("\n")
            .replace("@TAG@", tag);
        let mut profile = Self { size: text.len(), text, parameters: Vec::new() };
        profile.text.push_str("\n; The policy.\n");
        for rule in generate(rules) {
            profile.print(&rule, tag);
            if profile.size > LARGEST_PROFILE {
                let error =
                    Error::new("the policy is too large for macOS's sandbox, which holds 64 KB");
                return Err(error
                    .hint("under `writable` and `protect`, list folders instead of their files"));
            }
        }
        match profile.parameters.iter().find(|path| path.as_os_str().len() > LONGEST_PATH) {
            Some(path) => {
                let shown = text::shorten(&text::path(path, rules.home.as_deref()), 100);
                Err(Error::new(format!("{shown} is too long for macOS's sandbox"))
                    .hint(format!("use a path of at most {LONGEST_PATH} bytes")))
            }
            None => Ok(profile),
        }
    }

    /// The `-DNAME=PATH` arguments for `sandbox-exec`.
    pub fn definitions(&self) -> impl Iterator<Item = OsString> {
        self.parameters.iter().enumerate().map(|(index, path)| {
            let mut definition = OsString::from(format!("-DP{index}="));
            definition.push(path);
            definition
        })
    }

    fn print(&mut self, rule: &SeatbeltRule, tag: &str) {
        let filters: Vec<_> = rule.filters.iter().map(|filter| self.filter(filter)).collect();
        let filter = match &filters[..] {
            [only] => only.clone(),
            all => format!("(require-all {})", all.join(" ")),
        };
        let operations = rule.operations.join(" ");
        self.text += &if rule.allows {
            format!("(allow {operations} {filter})\n")
        } else {
            format!("(deny {operations} {filter} (with message \"{tag}\"))\n")
        };
    }

    fn filter(&mut self, filter: &SeatbeltFilter) -> String {
        self.size += FILTER_OVERHEAD;
        match filter {
            SeatbeltFilter::Subpath(path) => format!("(subpath {})", self.parameter(path)),
            SeatbeltFilter::Literal(path) => format!("(literal {})", self.parameter(path)),
            SeatbeltFilter::Prefix(path) => format!("(prefix {})", self.parameter(path)),
            SeatbeltFilter::Regex(pattern) => format!("(regex #\"{pattern}\")"),
            SeatbeltFilter::Folder => "(vnode-type DIRECTORY)".to_owned(),
            SeatbeltFilter::All(all) => {
                let all: Vec<_> = all.iter().map(|filter| self.filter(filter)).collect();
                format!("(require-all {})", all.join(" "))
            }
            SeatbeltFilter::Not(inner) => format!("(require-not {})", self.filter(inner)),
        }
    }

    fn parameter(&mut self, path: &Path) -> String {
        self.size += path.as_os_str().len();
        let index = self.parameters.iter().position(|known| known == path).unwrap_or_else(|| {
            self.parameters.push(path.to_owned());
            self.parameters.len() - 1
        });
        format!("(param \"P{index}\")")
    }
}

fn allow_service(service: &Service) -> String {
    let (filter, name) = match (service.kind, service.name().strip_suffix('*')) {
        (ServiceKind::Iokit, _) => ("iokit-user-client-class", service.name()),
        (_, Some(start)) => ("global-name-prefix", start),
        (_, None) => ("global-name", service.name()),
    };
    format!("(allow {} ({filter} \"{name}\"))\n", service.kind.operation())
}
