//! Takes the credentials out of a tool's file of settings, and keeps the rest.

use std::path::Path;

use quick_xml::events::Event;
use toml::{Table, Value};

use super::tokens::{Secrecy, is_secret_name, secrecy};
use crate::config::git::syntax;
use crate::config::settings::saved;

/// A setting whose name has one of these in it says where packages come from.
const ADDRESS_WORDS: [&str; 10] = [
    "find-links",
    "index",
    "insteadof",
    "mirror",
    "proxy",
    "registr",
    "replace-with",
    "repositor",
    "source",
    "url",
];
const CERTIFICATE_WORDS: [&str; 6] = ["bundle", "cafile", "cainfo", "capath", "cert", "truststore"];
/// Maven's elements for a login, besides those whose name says so.
const LOGIN_ELEMENTS: [&str; 2] = ["httpHeaders", "username"];

#[derive(Default)]
pub struct Redacted {
    pub text: String,
    pub had_secret: bool,
    pub has_address: bool,
    /// The values of the settings that name a file of certificates.
    pub certificates: Vec<String>,
    /// Why a tool would get its packages from elsewhere with `text`.
    pub flaw: Option<String>,
    /// The variables that stand in its addresses.
    pub address_variables: Vec<String>,
    syntax: Syntax,
}

/// What differs between the formats.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Syntax {
    /// YAML and Python's INI files, where a value can go on in lines that are indented further.
    #[default]
    Indented,
    /// npm's, Yarn 1's and Go's files, where indenting means nothing.
    Flat,
    /// Java's properties and Maven's XML, where any part of a dotted name can say that it is a secret.
    Dotted,
    /// TOML and Gradle's scripts, where `$NAME` is a variable.
    Code,
}

/// Whether a file of settings may hold a token. One that cannot be read may.
pub fn holds_secret(file: &Path) -> bool {
    redact(file).is_some_and(|redacted| redacted.had_secret)
}

/// `None` if there is no such file. The syntax is told by its name.
pub fn redact(file: &Path) -> Option<Redacted> {
    let mut redacted = Redacted::default();
    let bytes = saved::read_bytes(file);
    if bytes.is_err() && !file.is_file() {
        return None;
    }
    // A byte order mark chooses UTF-16.
    let text = bytes.as_ref().ok().map(|bytes| encoding_rs::UTF_8.decode(bytes).0);
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_cargos = name == "config"
        && file.parent().is_some_and(|at| at.ends_with(".cargo") || at.ends_with("cargo"));
    redacted.syntax = match name.rsplit('.').next() {
        Some("xml" | "properties") => Syntax::Dotted,
        Some("gradle" | "kts" | "toml") => Syntax::Code,
        Some("npmrc" | "yarnrc" | "rc" | "env") => Syntax::Flat,
        _ => Syntax::Indented,
    };
    let is_understood = text.and_then(|text| match name.rsplit('.').next() {
        Some("xml") => redacted.add_xml(&text),
        Some("gradle" | "kts") => redacted.add_script(&text),
        Some("toml") => redacted.add_toml(&text),
        _ if is_cargos => redacted.add_toml(&text),
        Some("yml" | "yaml" | "conf" | "properties" | "npmrc" | "yarnrc" | "rc" | "env") => {
            redacted.add_lines(&text)
        }
        _ if is_gits(&text) => redacted.add_git_config(&text),
        _ => redacted.add_lines(&text),
    });
    if is_understood.is_none() {
        let flaw = Some("its credentials cannot be told from its other settings".to_owned());
        return Some(Redacted { had_secret: true, has_address: true, flaw, ..Redacted::default() });
    }
    Some(redacted)
}

/// git's files have any name, and start with a section.
fn is_gits(text: &str) -> bool {
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line));
    lines.next().is_some_and(|line| line.starts_with('['))
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}

impl Redacted {
    /// The value as it may stay, or `None` if the setting has to go.
    fn keep(&mut self, name: &str, value: &str) -> Option<String> {
        // Names also hold hosts and the user's own words, as in `//host/:_authToken` or `registries.auth.index`.
        let last = name.rsplit([':', '/', '.']).find(|part| !part.is_empty()).unwrap_or(name);
        let lower = name.to_lowercase();
        let bare = value.trim().trim_matches(['"', '\'']);
        let is_address = (bare.contains("://") || last.to_lowercase().ends_with("proxy"))
            && ADDRESS_WORDS.iter().any(|word| lower.contains(word));
        // A variable's name is no secret, and neither is the name of a program that has one.
        let is_variable =
            bare.starts_with("${") || bare.starts_with('$') && self.syntax == Syntax::Code;
        let is_reference = is_variable && !bare.contains("://") || last.contains("provider");
        if ADDRESS_WORDS.iter().any(|word| last.to_lowercase().contains(word)) {
            // A login's variables stand before the `@`, and the address does without them.
            let address = bare.rsplit('@').next().unwrap_or(bare);
            let named =
                address.split("${").skip(1).filter_map(|rest| rest.split(['}', ':', '?']).next());
            self.address_variables.extend(named.map(str::to_owned));
        }
        let secret_part = name.split('.').find(|part| is_secret_name(part));
        let judged = if self.syntax == Syntax::Dotted { secret_part.unwrap_or(name) } else { last };
        let has_variable = bare.contains("${") && is_address && !bare.contains('@');
        let kept = match secrecy(judged, value, is_address) {
            _ if is_reference || has_variable => value.to_owned(),
            Secrecy::Plain => value.to_owned(),
            Secrecy::WithoutLogin(address) => {
                self.had_secret = true;
                address
            }
            verdict @ (Secrecy::Secret | Secrecy::TokenInAddress) => {
                self.had_secret = true;
                if verdict == Secrecy::TokenInAddress {
                    self.has_address = true;
                    self.flaw = Some(format!("the address under `{last}` has a token in it"));
                }
                return None;
            }
        };
        self.has_address |=
            is_address || ["replace-with", "proxyhost"].iter().any(|end| lower.ends_with(end));
        if CERTIFICATE_WORDS.iter().any(|word| last.to_lowercase().contains(word)) {
            self.certificates.push(bare.to_owned());
        }
        Some(kept)
    }

    /// A comment is never kept, since people keep old tokens there.
    fn skip_comment(&mut self, comment: &str) {
        let mut alone = Self::default();
        for line in comment.lines() {
            let (name, _, value) = split_setting(line.trim_start_matches(['#', ';', ' ']));
            if line.contains('=') || value.contains("://") {
                alone.keep(name, value);
            }
        }
        let words = comment.split_whitespace().filter_map(|word| word.split_once('='));
        for (name, value) in words {
            alone.keep(name, value);
        }
        self.had_secret |= alone.had_secret;
    }

    /// For INI files, Java's properties, Yarn's two formats and Go's `env`: one setting on each line.
    fn add_lines(&mut self, text: &str) -> Option<()> {
        // A value can go on below its name, indented further or after a backslash.
        let (mut outer, mut dropped_at, mut goes_on) = (String::new(), None, false);
        for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
            let setting = line.trim_start();
            let depth = line.len() - setting.len();
            let was_continued = std::mem::replace(&mut goes_on, line.ends_with('\\'));
            let is_below = |outer_depth| self.syntax == Syntax::Indented && depth > outer_depth;
            if dropped_at.is_some_and(|outer_depth| is_below(outer_depth) || was_continued) {
                continue;
            }
            dropped_at = None;
            if is_comment(line) {
                self.skip_comment(line);
                continue;
            }
            let (name, separator, value) = split_setting(setting);
            let comment_at = [" #", " ;"].iter().filter_map(|mark| value.find(mark)).min();
            let (value, comment) = value.split_at(comment_at.unwrap_or(value.len()));
            self.skip_comment(comment);
            if !name.is_empty() {
                outer = name.trim_matches(['"', '\'', ' ']).to_owned();
            }
            // YAML writes a long value below a mark such as `>-`.
            let is_secret_block = value.starts_with(['|', '>']) && is_secret_name(&outer);
            let kept = self.keep(&outer, if is_secret_block { "a value below" } else { value });
            // A token can stand where a name belongs, as when it is pasted on a line of its own.
            let is_name_plain = secrecy("", name, false) == Secrecy::Plain;
            self.had_secret |= !is_name_plain;
            match kept {
                Some(value) if is_name_plain => {
                    self.text += &format!("{}{name}{separator}{value}\n", &line[..depth])
                }
                _ => dropped_at = Some(depth),
            }
        }
        Some(())
    }

    fn add_toml(&mut self, text: &str) -> Option<()> {
        text.lines()
            .filter_map(|line| line.split_once('#'))
            .for_each(|(_, rest)| self.skip_comment(rest));
        let mut table: Table = text.parse().ok()?;
        table.retain(|name, value| self.keep_toml(name, value));
        self.text = table.to_string();
        Some(())
    }

    fn keep_toml(&mut self, name: &str, value: &mut Value) -> bool {
        match value {
            Value::String(text) => return self.keep(name, text).map(|kept| *text = kept).is_some(),
            Value::Array(items) => items.retain_mut(|item| self.keep_toml(name, item)),
            Value::Table(table) => {
                table.retain(|inner, value| self.keep_toml(&format!("{name}.{inner}"), value));
            }
            _ => {}
        }
        true
    }

    fn add_xml(&mut self, text: &str) -> Option<()> {
        let mut reader = quick_xml::Reader::from_str(text);
        loop {
            let start = reader.buffer_position() as usize;
            match reader.read_event().ok()? {
                Event::Eof => return Some(()),
                Event::Comment(_) => {
                    self.skip_comment(text.get(start..reader.buffer_position() as usize)?)
                }
                // The copy is in UTF-8, whatever the declaration says.
                Event::Decl(_) => {}
                Event::Start(tag) => {
                    let after_tag = reader.buffer_position() as usize;
                    let opening = text.get(start..after_tag)?;
                    let name =
                        opening[1..].split(|at: char| at.is_whitespace() || at == '>').next()?;
                    let mut ahead = reader.clone();
                    let span = ahead.read_to_end(tag.name()).ok()?;
                    let content = text.get(span.start as usize..span.end as usize)?;
                    let is_login = LOGIN_ELEMENTS.contains(&name);
                    if !is_login && content.contains("</") {
                        self.text += opening;
                        continue;
                    }
                    reader = ahead;
                    self.had_secret |= is_login;
                    self.has_address |= name == "host";
                    if !is_login && let Some(kept) = self.keep(name, content) {
                        self.text += &format!("{opening}{kept}</{name}>");
                    }
                }
                _ => self.text += text.get(start..reader.buffer_position() as usize)?,
            }
        }
    }

    /// Gradle's init scripts are code, from which no line can be left out. A quoted secret is emptied.
    fn add_script(&mut self, text: &str) -> Option<()> {
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let mut before = "";
            for (index, part) in line.split_inclusive(['"', '\'']).enumerate() {
                let is_quoted = index % 2 == 1;
                let (true, Some(literal)) = (is_quoted, part.strip_suffix(['"', '\''])) else {
                    before = part;
                    self.text += part;
                    continue;
                };
                // The word before the quote names the setting, or a function such as `getenv`.
                let name =
                    before.split(|at: char| !at.is_alphanumeric()).rfind(|word| !word.is_empty());
                let name = if literal.contains("://") { "url" } else { name.unwrap_or_default() };
                let kept = self.keep(name, literal).unwrap_or_default();
                self.text += &format!("{kept}{}", &part[literal.len()..]);
            }
            self.text += "\n";
        }
        Some(())
    }

    fn add_git_config(&mut self, text: &str) -> Option<()> {
        text.lines().filter(|line| is_comment(line)).for_each(|line| self.skip_comment(line));
        let quoted =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        for (key, value) in syntax::parse(text.as_bytes())? {
            let Some((key, value)) = self.keep_git_entry(&key, &value.to_string_lossy()) else {
                continue;
            };
            let (section, name) = key.rsplit_once('.')?;
            self.text += &match section.split_once('.') {
                Some((section, inner)) => format!("[{section} \"{}\"]\n", quoted(inner)),
                None => format!("[{section}]\n"),
            };
            // A name with no value is true, except where an empty value resets a list.
            let is_switch =
                value.is_empty() && text.lines().any(|line| line.trim().eq_ignore_ascii_case(name));
            self.text += &if is_switch {
                format!("\t{name}\n")
            } else {
                format!("\t{name} = \"{}\"\n", quoted(&value))
            };
        }
        Some(())
    }

    /// A key can hold a login too, as in `url.ADDRESS.insteadOf`.
    pub(super) fn keep_git_entry(&mut self, key: &str, value: &str) -> Option<(String, String)> {
        let key = if key.contains("://") { self.keep("url", key)? } else { key.to_owned() };
        if key.to_lowercase().ends_with(".extraheader") && !value.is_empty() {
            self.had_secret = true;
            return None;
        }
        // These name a public key, or a commit.
        let is_public =
            ["signingkey", "merge", "base"].iter().any(|name| key.to_lowercase().ends_with(name));
        let value = if is_public { value.to_owned() } else { self.keep(&key, value)? };
        Some((key, value))
    }
}

/// The name, what stands between, and the value. A line that is only a value has no name.
fn split_setting(line: &str) -> (&str, &str, &str) {
    let starts_with_address = line.split(' ').find(|word| *word != "-").is_some_and(|word| {
        word.split_once("://").is_some_and(|(scheme, _)| {
            scheme.chars().all(|at| at.is_ascii_alphabetic() || at == '+')
        })
    });
    let end = line.find(|at: char| at == '=' || at.is_whitespace()).unwrap_or(line.len());
    if starts_with_address && !line.ends_with(':') || line.starts_with("- ") {
        return ("", "", line);
    }
    // Java's properties need no space after a colon.
    let end = if end == line.len() && !line.starts_with(['/', '"']) {
        line.find(':').unwrap_or(end)
    } else {
        end
    };
    let value = line[end..].trim_start_matches([' ', '\t', '=', ':']);
    (&line[..end], &line[end..line.len() - value.len()], value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str, text: &str) -> Redacted {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
        redact(&folder.path().join(name)).unwrap()
    }

    #[test]
    fn the_credentials_go_and_all_else_stays() {
        for (name, text, expected) in [
            (
                ".npmrc",
                "\u{feff}@auth:registry=https://m.test/npm/\r\n//m.test/npm/:_authToken=made-up\r\n; _auth=made-up\r\nalways-auth=true",
                "@auth:registry=https://m.test/npm/\nalways-auth=true\n",
            ),
            (
                "pip.conf",
                "[global]\nindex-url = https://me:made-up@m.test/simple\nextra-index-url =\n  https://me:made-up@n.test/\n",
                "[global]\nindex-url = https://m.test/simple\nextra-index-url =\n  https://n.test/\n",
            ),
            (
                ".yarnrc",
                "registry \"https://m.test\"\n\"//m.test/:_authToken\" made-up\n",
                "registry \"https://m.test\"\n",
            ),
            (
                ".yarnrc.yml",
                "npmScopes:\n  own:\n    npmAuthToken: >-\n      made-up\n    npmRegistryServer: \"https://m.test\" # made-up\n",
                "npmScopes:\n  own:\n    npmRegistryServer: \"https://m.test\"\n",
            ),
            (
                ".npmrc",
                "npm_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8\nproxy=http://p.test\n",
                "proxy=http://p.test\n",
            ),
            (
                ".npmrc",
                "_authToken=made-up\n  registry=http://m.test/\n",
                "  registry=http://m.test/\n",
            ),
            (
                ".npmrc",
                "//a.provider.test/:_authToken=made-up\nproxy=http://p.test\n",
                "proxy=http://p.test\n",
            ),
            (
                ".npmrc",
                "registry=http://m.test/ ; old _authToken=made-up\n",
                "registry=http://m.test/\n",
            ),
            (
                "gradle.properties",
                "signingKey=a\nnexusPass=a\nrepoPwd=a\ngpr.token.ci=a\nmavenPassword=$A1\ndb.pwd=a\nrepo.url=https://m.test\nssl.keyStore=/k",
                "repo.url=https://m.test\nssl.keyStore=/k\n",
            ),
            (
                "gradle.properties",
                "systemProp.https.proxyHost=p.test\nsystemProp.https.proxyPassword=made\\\n-up\nrepoPassword:made-up\n",
                "systemProp.https.proxyHost=p.test\n",
            ),
            (
                "env",
                "GOPROXY=https://me:made-up@m.test,direct\n",
                "GOPROXY=https://m.test,direct\n",
            ),
            (
                ".bunfig.toml",
                "[install]\nregistry = { url = \"https://m.test\", token = \"made-up\" }",
                "[install.registry]\nurl = \"https://m.test\"\n",
            ),
            (
                "config.toml",
                "[registries.auth]\nindex = \"sparse+https://m.test/\"\ntoken = \"made-up\"",
                "[registries.auth]\nindex = \"sparse+https://m.test/\"\n",
            ),
            (
                "settings.xml",
                "<?xml version=\"1.0\"?><s><!-- x --><server><id>m</id><username>me</username><password><![CDATA[made-up]]></password></server><url>https://me:made-up@m.test/?a&amp;b</url></s>",
                "<s><server><id>m</id></server><url>https://m.test/?a&amp;b</url></s>",
            ),
            (
                "init.gradle",
                "maven { url 'https://m.test'; credentials { username 'me'; password = \"made-up\" } }",
                "maven { url 'https://m.test'; credentials { username 'me'; password = \"\" } }\n",
            ),
            (
                "any",
                "[core]\nbare\n[http \"https://g.test/\"]\nextraheader = basic made-up\n[url \"https://x:made-up@g.test/\"]\ninsteadOf = git@g.test:",
                "[core]\n\tbare\n[url \"https://g.test/\"]\n\tinsteadof = \"git@g.test:\"\n",
            ),
        ] {
            let redacted = of(name, text);
            assert_eq!(redacted.text, expected, "{name}");
            assert!(
                redacted.had_secret && redacted.has_address && redacted.flaw.is_none(),
                "{name}"
            );
        }
    }

    #[test]
    fn settings_hold_a_secret_only_if_it_is_written_out() {
        for (name, text, expected) in [
            (
                ".npmrc",
                "registry=https://m.test/npm/\nsave-exact=true\n# the token is in the vault",
                false,
            ),
            (".npmrc", "//m.test/:_authToken=${NPM_TOKEN}", false),
            ("config.toml", "# token = \"made-up\"", true),
            ("config.toml", "global-credential-providers = [\"cargo:token\"]", false),
            ("config.toml", "not TOML", true),
            (
                "config",
                "[credential]\nhelper = store\n[user]\nsigningkey = ABC\n[branch \"fix-auth\"]\nremote = origin",
                false,
            ),
            (
                "config",
                "[remote \"origin\"]\nurl = git@g.test:a/b.git\nfetch = +refs/heads/*:refs/remotes/origin/*",
                false,
            ),
        ] {
            assert_eq!(of(name, text).had_secret, expected, "{text}");
        }
    }
}
