//! Takes secrets out of the text that fenced prints or stores about a command.

use std::ffi::OsString;

use super::tokens::{Secrecy, is_known_token, is_secret_name, secrecy, without_logins};
use crate::config::Host;

const MASK: &str = "***";
/// A shorter value could stand in ordinary text by chance.
const SHORTEST_VALUE: usize = 6;
/// The word after one of these is a login.
const BEFORE_LOGIN: [&str; 2] = ["basic", "bearer"];

/// Where a command has the first word, the word after the second is a login. `-p` also takes it attached.
const LOGIN_OPTIONS: [(&str, &str); 12] = [
    ("://", "-u"),
    ("://", "--user"),
    ("curl", "-u"),
    ("curl", "--user"),
    ("login", "-p"),
    ("mariadb", "-p"),
    ("mysql", "-p"),
    ("redis-cli", "-a"),
    ("sshpass", "-p"),
    ("--password-stdin", "echo"),
    ("--password-stdin", "printf"),
    ("--with-token", "echo"),
];

pub struct Masker {
    /// The values of the variables that look secret, longest first.
    values: Vec<String>,
}

impl Masker {
    pub fn new(host: &Host) -> Self {
        let is_secret = |(name, value): &(&str, &str)| {
            value.len() >= SHORTEST_VALUE
                && !value.starts_with('/')
                && secrecy(name, value, false) != Secrecy::Plain
        };
        let variables =
            host.variables().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let mut values: Vec<_> =
            variables.filter(is_secret).map(|(_, value)| value.to_owned()).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { values }
    }

    /// For a path or a host, where only what is certainly a secret goes.
    pub fn text(&self, text: &str) -> String {
        let mut text =
            self.values.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK));
        let words = text.split(|at: char| !(at.is_ascii_alphanumeric() || "-_".contains(at)));
        for token in
            words.filter(|word| is_known_token(word)).map(str::to_owned).collect::<Vec<_>>()
        {
            text = text.replace(&token, MASK);
        }
        text
    }

    /// For a command, where a name such as `--token` also gives its value away. A word may be a whole line.
    pub fn command(&self, words: &[OsString]) -> Vec<OsString> {
        let (mut is_value_next, whole) =
            (false, words.join(" ".as_ref()).to_string_lossy().into_owned());
        let options: Vec<_> = LOGIN_OPTIONS
            .iter()
            .filter(|(sign, _)| whole.contains(sign))
            .map(|(_, option)| *option)
            .collect();
        let mask_word = |word: &OsString| {
            let (whole, text) = (std::mem::take(&mut is_value_next), word.to_string_lossy());
            if whole && !text.starts_with('-') {
                return MASK.into();
            }
            let masked = mask_line(&self.text(&text), &options, &mut is_value_next);
            if masked == text { word.clone() } else { masked.into() }
        };
        words.iter().map(mask_word).collect()
    }
}

fn mask_line(line: &str, login_options: &[&str], is_value_next: &mut bool) -> String {
    let is_gap = |at: char| at.is_whitespace() || "'\"&;".contains(at);
    let mut masked = String::new();
    // A quoted value goes on until its quote closes.
    let (mut open_quote, mut follows_key) = (None, false);
    for piece in line.split_inclusive(is_gap) {
        let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
        let without_login = if word.contains("://") { without_logins(word, true) } else { None };
        let word = without_login.as_deref().unwrap_or(word);
        if let Some(quote) = open_quote {
            if gap == quote {
                (open_quote, masked) = (None, masked + MASK + gap);
            }
            continue;
        }
        let is_marker = BEFORE_LOGIN.iter().any(|marker| word.eq_ignore_ascii_case(marker));
        let name = word
            .split(['=', ':'])
            .find(|name| is_secret_name(name.rsplit(['?', '/']).next().unwrap_or(name)));
        let value_at =
            name.and_then(|name| word.find(&format!("{name}=")).map(|at| at + name.len() + 1));
        if word.is_empty() {
            masked += gap;
        } else if std::mem::take(is_value_next) && !is_marker && !word.starts_with('-') {
            masked += &format!("{MASK}{gap}");
        } else if word.len() > 2 && word.starts_with("-p") && login_options.contains(&"-p") {
            masked += &format!("-p{MASK}{gap}");
        } else if let Some(at) = value_at {
            *is_value_next = at == word.len() && ["'", "\""].contains(&gap);
            masked += &format!("{}{}{gap}", &word[..at], if at < word.len() { MASK } else { "" });
        } else {
            let is_option =
                word.starts_with("--") && !word.starts_with("--no-") || word.ends_with(':');
            *is_value_next = is_marker
                || name.is_some() && is_option
                || login_options.contains(&word)
                || follows_key && word.trim_end_matches('\\') == ":";
            // In JSON a quote stands between a key and its colon.
            follows_key = gap == "\"" && is_secret_name(word.trim_end_matches('\\'));
            masked += &format!("{word}{gap}");
        }
        if *is_value_next && ["'", "\""].contains(&gap) {
            (open_quote, *is_value_next) = (Some(gap), false);
        }
    }
    masked + if open_quote.is_some() { MASK } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let variables =
            [("API_TOKEN".into(), "made-up-value".into()), ("NAME".into(), "ordinary".into())];
        let masker = Masker::new(&Host::new("/".into(), variables));
        for (words, expected) in [
            (
                &["deploy", "--token", "a b", "--key=c", "ordinary"][..],
                "deploy --token *** --key=*** ordinary",
            ),
            (
                &["curl -H 'Authorization: Bearer abc' https://me:pw@a.test/x?token=abc&b=1"],
                "curl -H 'Authorization: Bearer ***' https://a.test/x?token=***&b=1",
            ),
            (
                &["PGPASSWORD='two words' psql --password \"a b\"; echo x-made-up-value"],
                "PGPASSWORD='***' psql --password \"***\"; echo x-***",
            ),
            (
                &["curl -u bob:pw x; mysql -ppw db; redis-cli -a pw"],
                "curl -u *** x; mysql -p*** db; redis-cli -a ***",
            ),
            (&[r#"post '{"password":"pw", "a":"b"}'"#], r#"post '{"password":"***", "a":"b"}'"#),
            (
                &["echo pw | docker login --password-stdin"],
                "echo *** | docker login --password-stdin",
            ),
            (&["echo", "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4"], "echo ***"),
            (
                &["git", "commit", "-m", "fix the auth token test", "src/auth/key.rs"],
                "git commit -m fix the auth token test src/auth/key.rs",
            ),
        ] {
            let words: Vec<OsString> = words.iter().map(Into::into).collect();
            assert_eq!(masker.command(&words).join(" ".as_ref()), expected);
        }
    }
}
