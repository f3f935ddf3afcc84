//! What a tool finds where its settings are hidden: the same settings, without their credentials.
//!
//! The supervisor hands the tool such a copy when it opens the file. Where a private profile moves the
//! tool's home, or a variable can name the file, a copy is also written among the project's own caches.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::profiles::Tool;
use super::secrets::{Redacted, Withheld, holds_secret, redact};
use super::settings::expand::expand;
use super::settings::saved;
use super::{Host, Profile, Project};
use crate::error::{Context, Error, Result};
use crate::rules::{Probe, Rules, Source, Sourced};
use crate::sys::fs::{self, Dir};
use crate::text;

#[derive(Default)]
pub struct ToolSettings {
    pub probes: Vec<Probe>,
    /// The files of certificates that the user's settings name.
    pub certificates: Vec<Sourced<PathBuf>>,
    pub variables: Vec<Sourced<(String, OsString)>>,
    pub copies: Vec<SettingsCopy>,
    /// Each variable that stands in an address, with the file that has that address.
    address_variables: Vec<(String, PathBuf)>,
}

pub struct SettingsCopy {
    path: PathBuf,
    /// `None` removes the copy that an earlier run has made.
    text: Option<String>,
}

/// The files of settings that a private profile hides because they hold a token.
pub fn with_tokens(profiles: &[Profile], project: &Project, host: &Host) -> Vec<PathBuf> {
    let tools = profiles.iter().flat_map(|profile| &profile.tools);
    let places =
        tools.flat_map(|tool| tool.settings.iter().chain(tool.copies.iter().map(|copy| &copy.of)));
    let files = places.flat_map(|place| place.files(host));
    files
        .chain(project.git_config(host).files.keys().cloned())
        .filter(|file| holds_secret(file))
        .collect()
}

impl ToolSettings {
    /// `hiding` needs only what is hidden and readable. `caches` is the folder of a private profile.
    pub fn settle(
        hiding: &Rules,
        profiles: &[Profile],
        caches: Option<&Path>,
        project: &Project,
        host: &Host,
    ) -> Result<Self> {
        let mut all = Self::default();
        if hiding.hidden.is_empty() && caches.is_none() {
            return Ok(all);
        }
        for profile in profiles {
            for tool in &profile.tools {
                let source = Source::Profile(profile.name.clone());
                let copied = match caches {
                    Some(caches) => all.copy(tool, &source, caches, hiding, host)?,
                    None => Vec::new(),
                };
                all.add_probes(tool, &source, &copied, hiding, project, host)?;
            }
        }
        for file in project.git_config(host).files.keys() {
            let Some(path) = host.resolve(file).ok().filter(|path| hiding.hiding(path).is_some())
            else {
                continue;
            };
            // Many programs read git's config, and git does not start without it.
            let content = usable(&path, host)?.unwrap_or_default().text;
            all.probes.push(Probe { path, programs: None, content, is_needed: true });
        }
        Ok(all)
    }

    /// Fails if a dropped variable would take an address with it.
    pub fn require_addresses(&self, withheld: &Withheld, host: &Host) -> Result<()> {
        for (name, file) in &self.address_variables {
            if withheld.get(&OsString::from(name)) == Some(&None) {
                let (file, name) = (host.show(file), text::quote(name));
                let why = format!("{name} looks secret, and {file} takes an address from it");
                return Err(Error::new(why).hint(format!("to pass it on, add --keep-env {name}")));
            }
        }
        Ok(())
    }

    fn add_probes(
        &mut self,
        tool: &Tool,
        source: &Source,
        copied: &[PathBuf],
        hiding: &Rules,
        project: &Project,
        host: &Host,
    ) -> Result<()> {
        // A fenced that runs inside reads some of them too.
        let programs = || Some(tool.read_by.iter().cloned().chain(["fenced".to_owned()]).collect());
        let users: Vec<_> = tool
            .settings
            .iter()
            .chain(&tool.redacted)
            .flat_map(|place| place.files(host))
            .collect();
        let above = project
            .root
            .ancestors()
            .flat_map(|folder| tool.project_settings.iter().map(|name| folder.join(name)));
        let below = hiding.hidden.iter().map(|hidden| hidden.path.clone());
        let below =
            below.filter(|path| tool.project_settings.iter().any(|name| path.ends_with(name)));
        for file in users.iter().cloned().chain(above).chain(below).filter(|file| file.is_file()) {
            let Ok(path) = host.resolve(&file) else { continue };
            let is_hidden = hiding.hiding(&path).is_some();
            let redacted =
                if is_hidden { usable(&file, host)? } else { redact(&file) }.unwrap_or_default();
            let named = redacted.address_variables.iter();
            self.address_variables.extend(named.map(|name| (name.clone(), file.clone())));
            // A fenced command can write the project's settings, and must not choose what is readable.
            if users.contains(&file) && !path.starts_with(project.top()) {
                let files =
                    redacted.certificates.iter().filter_map(|named| certificates_at(named, host));
                self.certificates
                    .extend(files.map(|value| Sourced { value, source: source.clone() }));
            }
            if is_hidden {
                let is_needed = redacted.has_address && !copied.contains(&file);
                self.probes.push(Probe {
                    path,
                    programs: programs(),
                    content: redacted.text,
                    is_needed,
                });
            }
        }
        for (file, _) in tool.probes.iter().filter_map(|place| place.locate(host)) {
            let path = host.resolve(&file).ok().filter(|path| hiding.hiding(path).is_some());
            self.probes.extend(path.map(|path| Probe {
                path,
                programs: programs(),
                content: String::new(),
                is_needed: false,
            }));
        }
        Ok(())
    }

    /// Returns the files that have a copy.
    fn copy(
        &mut self,
        tool: &Tool,
        source: &Source,
        caches: &Path,
        hiding: &Rules,
        host: &Host,
    ) -> Result<Vec<PathBuf>> {
        let mut copied = Vec::new();
        for copy in &tool.copies {
            let (to, mut files) = (caches.join(&copy.to), copy.of.files(host));
            let is_hidden = |file: &PathBuf| {
                host.resolve(file).is_ok_and(|path| hiding.hiding(&path).is_some())
            };
            files.retain(|file| file.is_file() && (copy.variable.is_none() || is_hidden(file)));
            let is_folder = copy.of.is_pattern();
            if copy.variable.is_none() && (is_folder || files.is_empty()) {
                self.copies.push(SettingsCopy { path: to.clone(), text: None });
            }
            for file in files {
                let text = only_tables(usable(&file, host)?.unwrap_or_default().text, &copy.tables);
                let path = if is_folder {
                    to.join(file.file_name().unwrap_or_default())
                } else {
                    to.clone()
                };
                let variable = copy.variable.clone().map(|name| (name, path.clone().into()));
                self.variables
                    .extend(variable.map(|value| Sourced { value, source: source.clone() }));
                self.copies.push(SettingsCopy { path, text: Some(text) });
                copied.push(file);
            }
        }
        Ok(copied)
    }
}

impl SettingsCopy {
    /// An earlier command may have left anything in the caches, so no link is followed.
    pub fn write(&self) -> Result<()> {
        let (folder, name) =
            (self.path.parent().unwrap_or(&self.path), self.path.file_name().unwrap_or_default());
        let Some(text) = &self.text else {
            if let Ok(folder) = Dir::open(folder) {
                let _ =
                    nix::unistd::unlinkat(folder, name, nix::unistd::UnlinkatFlags::NoRemoveDir);
                let _ = fs::remove_tree(&self.path);
            }
            return Ok(());
        };
        let written = Dir::create(folder, 0o700)
            .and_then(|folder| folder.replace(name, text.as_bytes(), 0o600));
        written.context(format_args!("cannot write {}", self.path.display()))
    }
}

/// A run must not start with settings that send a tool elsewhere for its packages.
fn usable(file: &Path, host: &Host) -> Result<Option<Redacted>> {
    let redacted = redact(file);
    let Some(flaw) = redacted.as_ref().and_then(|redacted| redacted.flaw.as_ref()) else {
        return Ok(redacted);
    };
    let error = Error::new(format!(
        "cannot hide {} and keep where packages come from: {flaw}",
        host.show(file)
    ));
    Err(error.hint("change that file, or let the command read all of it with --readable"))
}

/// The file that a setting names, if it holds certificates and no key.
fn certificates_at(named: &str, host: &Host) -> Option<PathBuf> {
    let path = expand(named, host).ok()?.filter(|path| path.is_absolute())?;
    let bytes = saved::read_bytes(&path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    (text.contains("BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY"))
        .then(|| host.resolve(&path).ok())?
}

/// With no names, all of the text.
fn only_tables(text: String, names: &[String]) -> String {
    match text.parse::<toml::Table>() {
        Ok(mut table) if !names.is_empty() => {
            table.retain(|name, _| names.iter().any(|listed| listed == name));
            table.to_string()
        }
        _ => text,
    }
}
