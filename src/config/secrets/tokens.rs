//! Judges one setting, whether it stands in a variable or in a file.

/// A name looks secret if one of its words is one of these, or ends in one of the next.
const SECRET_WORDS: &str = "AUTH AUTHORIZATION COOKIE DSN JWT KEY KEYS LOGIN PASS PAT WEBHOOK";
const SECRET_ENDINGS: &str = "ACCESSKEY APIKEY AUTHIDENT CREDENTIAL CREDENTIALS PASSPHRASE PASSWD PASSWORD \
    PRIVATEKEY SECRET SECRETS SMTPPASS TOKEN";
/// A long random value under such a name is an identifier.
const ID_ENDINGS: &str =
    "CHECKSUM COMMIT DIGEST FINGERPRINT HASH ID PIN REF REV REVISION SHA SUM TAG VERSION";
const PLAIN_VALUES: &str = "always disabled enabled false never no none null off on true yes";
/// How well-known tokens start.
const TOKEN_STARTS: &str = "AIza AKCp AKIA ASIA eyJ gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glpat- hf_ npm_ \
    pypi- rk_live_ sk- sk_live_ xoxb- xoxp-";
const SHORTEST_TOKEN: usize = 20;
/// Without its login, a database's address is of no use, and a registry's still is.
const WEB_SCHEMES: [&str; 6] = ["ftp", "http", "https", "socks4", "socks5", "socks5h"];

#[derive(Debug, PartialEq, Eq)]
pub enum Secrecy {
    Plain,
    /// It is an address with a login. This is the address alone.
    WithoutLogin(String),
    Secret,
    /// It is an address of which a token is a part.
    TokenInAddress,
}

/// `is_address` says that the setting names where packages come from, whatever words its name has.
pub fn secrecy(name: &str, value: &str, is_address: bool) -> Secrecy {
    let bare = value.trim().trim_matches(['"', '\'']);
    let is_small_number = bare.len() <= 2 && bare.bytes().all(|byte| byte.is_ascii_digit());
    if is_small_number || PLAIN_VALUES.split(' ').any(|word| bare.eq_ignore_ascii_case(word)) {
        return Secrecy::Plain;
    } else if (is_secret_name(name) || has_secret_key(bare)) && !is_address {
        return Secrecy::Secret;
    }
    let Some(stripped) = without_logins(value, is_address) else { return Secrecy::Secret };
    if holds_token(&stripped) {
        if is_address { Secrecy::TokenInAddress } else { Secrecy::Secret }
    } else if !is_address && is_random(bare) && !has_word_ending(name, ID_ENDINGS) {
        Secrecy::Secret
    } else if stripped != value {
        Secrecy::WithoutLogin(stripped)
    } else {
        Secrecy::Plain
    }
}

/// Whether a value is JSON in which a key such as `password` has a text.
fn has_secret_key(value: &str) -> bool {
    let parts: Vec<_> = value.split('"').collect();
    value.starts_with(['{', '['])
        && parts
            .windows(3)
            .any(|part| is_secret_name(part[0]) && part[1].trim() == ":" && !part[2].is_empty())
}

pub fn is_secret_name(name: &str) -> bool {
    let upper = name.to_uppercase();
    let mut words = upper.split(|at: char| !at.is_alphabetic());
    words.any(|word| SECRET_WORDS.split(' ').any(|secret| secret == word))
        || has_word_ending(name, SECRET_ENDINGS)
        || ["_PWD", ".PWD"].iter().any(|end| upper.ends_with(end))
        || ["Key", "Pass", "Pwd"].iter().any(|end| name.ends_with(end))
}

fn has_word_ending(name: &str, endings: &str) -> bool {
    let upper = name.to_uppercase();
    let mut words = upper.split(|at: char| !at.is_alphabetic());
    words.any(|word| endings.split(' ').any(|ending| word.ends_with(ending)))
}

/// The text with the login taken out of each URL. `None` if one is no web address.
pub fn without_logins(text: &str, is_address: bool) -> Option<String> {
    let mut parts = text.split("://");
    let mut stripped = parts.next()?.to_owned();
    // A proxy may be given with no scheme.
    if is_address && !text.contains("://") && text.contains(':') {
        return Some(text[login_length(text)..].to_owned());
    }
    for rest in parts {
        let scheme = stripped.rsplit(|at: char| !at.is_ascii_alphanumeric()).next()?.to_lowercase();
        let length = login_length(rest);
        // ssh needs a user's name, which is no secret.
        let is_user = scheme == "ssh" && !rest[..length].contains(':');
        if length > 0 && !is_user && !is_address && !WEB_SCHEMES.contains(&&*scheme) {
            return None;
        }
        stripped += "://";
        stripped += if is_user { rest } else { &rest[length..] };
    }
    Some(stripped)
}

/// How many bytes at the start of what follows `://` are a login, with its `@`.
fn login_length(rest: &str) -> usize {
    let url = rest.split(|at: char| at.is_whitespace() || at == '"').next().unwrap_or(rest);
    let authority = url.split('/').next().unwrap_or(url);
    // A password may hold a slash, and a port is no password.
    let has_odd_password =
        authority.rsplit('@').next().and_then(|host| host.rsplit_once(':')).is_some_and(
            |(_, port)| {
                !port
                    .trim_end_matches([',', '|', '\'', ']', ';'])
                    .bytes()
                    .all(|byte| byte.is_ascii_digit())
            },
        );
    let at = if has_odd_password { url.rfind('@') } else { authority.rfind('@') };
    at.map_or(0, |at| at + 1)
}

/// Whether a token or a password stands anywhere in the text.
fn holds_token(text: &str) -> bool {
    let lower = text.to_lowercase();
    let marks = [
        "password=",
        "accountkey=",
        "token=",
        "apikey=",
        "authorization:",
        "bearer ",
        "private key-----",
    ];
    let mut words = text.split(|at: char| !(at.is_ascii_alphanumeric() || "-_".contains(at)));
    // A folder on the disk may have a random name, and so may a mirror's revision.
    let is_in_url = |word: &str| text.contains("://") && is_random(word) && !is_hex(word);
    marks.iter().any(|mark| lower.contains(mark))
        || words.any(|word| is_known_token(word) || is_in_url(word))
}

pub fn is_known_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && word.contains(|at: char| at.is_ascii_digit() || at.is_ascii_uppercase())
        && TOKEN_STARTS.split(' ').any(|start| word.starts_with(start))
}

/// Whether the whole text looks like random bytes in hex or base64.
fn is_random(text: &str) -> bool {
    let bytes = text.trim_end_matches('=').as_bytes();
    let is_encoded =
        bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte));
    if bytes.len() < SHORTEST_TOKEN || !is_encoded || text.starts_with(['/', '-']) {
        return false;
    }
    let class =
        |byte: &u8| [byte.is_ascii_digit(), byte.is_ascii_uppercase(), byte.is_ascii_lowercase()];
    let has_all_classes = (0..3).all(|index| bytes.iter().any(|byte| class(byte)[index]));
    // Words keep to one class for several letters, and random text does not.
    let pairs = bytes.windows(2).filter(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    let changes = pairs.filter(|pair| class(&pair[0]) != class(&pair[1])).count();
    has_all_classes && changes * 5 >= bytes.len() * 2 || bytes.len() >= 32 && is_hex(text)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_plain_secret_or_an_address_with_a_login() {
        let without = |address: &str| Secrecy::WithoutLogin(address.to_owned());
        let made_up = "aB3dE6gH9jK2mN5pQ8sT1vW4";
        for (name, value, is_address, expected) in [
            ("AUTH_ENABLED", "false", false, Secrecy::Plain),
            ("CACHE_KEY", "1", false, Secrecy::Plain),
            ("DB_PASSWORD", "1234", false, Secrecy::Secret),
            ("DATABASE_URL", "postgres://me:x@localhost/db", false, Secrecy::Secret),
            ("INDEX", "http://ci:x@host:8200/simple", true, without("http://host:8200/simple")),
            (
                "INDEX",
                "https://a@b.test:p/w@host/x https://u:p@other/",
                true,
                without("https://host/x https://other/"),
            ),
            (
                "GOPROXY",
                "https://u:p@one.test,https://two.test:8080,direct",
                true,
                without("https://one.test,https://two.test:8080,direct"),
            ),
            ("REGISTRY", "https://host:4873/@scope/", true, Secrecy::Plain),
            ("PROXY", "me:x@proxy.test:3128", true, without("proxy.test:3128")),
            ("REGISTRIES_AUTH_INDEX", "sparse+https://host/", true, Secrecy::Plain),
            ("REMOTE", "ssh://git@host/repo", false, Secrecy::Plain),
            ("REGISTRY", &format!("https://host/{made_up}/npm"), true, Secrecy::TokenInAddress),
            ("ANYTHING", &format!("ghp_{}", "x0".repeat(18)), false, Secrecy::Secret),
            ("ANYTHING", made_up, false, Secrecy::Secret),
            ("ANYTHING", &"9f".repeat(20), false, Secrecy::Secret),
            ("GITHUB_SHA", &"9f".repeat(20), false, Secrecy::Plain),
            ("BRANCH", "feature/JIRA-1234-AddLoginButton", false, Secrecy::Plain),
            ("PATH", &format!("/nix/store/{made_up}/bin"), false, Secrecy::Plain),
        ] {
            assert_eq!(secrecy(name, value, is_address), expected, "{name}={value}");
        }
    }
}
