//! The kinds of value that a policy file holds, each with its own error messages.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use super::nearest;
use crate::config::name_of;
use crate::rules::{Cap, Endpoint};
use crate::text;

/// A kind of value. An error is the words that follow the key's name, a line break, and a hint.
pub trait ValueKind {
    type Output;
    fn read(value: &Value) -> Result<Self::Output, String>;
}

/// toml gives an error the place of the newtype that it arises in.
#[derive(Deserialize)]
#[serde(bound = "")]
pub struct CheckedValue<T: ValueKind>(#[serde(deserialize_with = "check::<T, _>")] pub T::Output);

fn check<'de, T: ValueKind, D: Deserializer<'de>>(from: D) -> Result<T::Output, D::Error> {
    T::read(&Value::deserialize(from)?).map_err(D::Error::custom)
}

/// A single string counts as a list of one.
pub enum List<T: ValueKind> {
    Single(CheckedValue<T>),
    Items(Vec<Spanned<CheckedValue<T>>>),
}

impl<'de, T: ValueKind> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::Items(Vec::new()))
    }
}

impl<'de, T: ValueKind> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        to.write_str(STRINGS)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self, E> {
        T::read(&text.into()).map(|value| Self::Single(CheckedValue(value))).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items)).map(Self::Items)
    }
}

const STRINGS: &str = "a list of strings, such as [\"a\", \"b\"]";

pub struct Choice<T>(PhantomData<T>);

impl<T: ValueEnum> ValueKind for Choice<T> {
    type Output = T;
    fn read(value: &Value) -> Result<T, String> {
        let valid: Vec<_> = T::value_variants().iter().map(name_of).collect();
        let wrong = || wrong_type(value, &format!("one of \"{}\"", valid.join("\", \"")));
        let word = value.as_str().ok_or_else(wrong)?;
        T::from_str(word, false).map_err(|_| invalid(word, &nearest(word, &valid)))
    }
}

impl ValueKind for String {
    type Output = Self;
    fn read(value: &Value) -> Result<Self, String> {
        match value.as_str().ok_or_else(|| wrong_type(value, STRINGS))? {
            "" => Err("has an empty entry\nremove it".to_owned()),
            text => Ok(text.to_owned()),
        }
    }
}

impl ValueKind for PathBuf {
    type Output = Self;
    fn read(value: &Value) -> Result<Self, String> {
        String::read(value).map(Self::from)
    }
}

/// A path that does not stand in a list.
pub struct OnePath;

impl ValueKind for OnePath {
    type Output = PathBuf;
    fn read(value: &Value) -> Result<PathBuf, String> {
        value.as_str().ok_or_else(|| wrong_type(value, "a path, as a string"))?;
        PathBuf::read(value)
    }
}

pub struct RootSwitch;

impl ValueKind for RootSwitch {
    type Output = bool;
    fn read(value: &Value) -> Result<bool, String> {
        let hint = "false in a package's file; to name a folder, pass --root";
        value.as_bool().ok_or_else(|| wrong_type(value, hint))
    }
}

impl ValueKind for Endpoint {
    type Output = Self;

    fn read(value: &Value) -> Result<Self, String> {
        let text = String::read(value)?;
        Self::parse(&text).map_err(|hint| invalid(&text, hint))
    }
}

impl ValueKind for bool {
    type Output = Self;
    fn read(value: &Value) -> Result<Self, String> {
        value.as_bool().ok_or_else(|| wrong_type(value, "true or false"))
    }
}

/// A size in bytes.
impl ValueKind for u64 {
    type Output = Self;
    fn read(value: &Value) -> Result<Self, String> {
        let text =
            value.as_str().map(str::to_owned).or(value.as_integer().map(|at| at.to_string()));
        let text = text.ok_or_else(|| wrong_type(value, "a string, such as \"500MB\""))?;
        size(&text).map_err(|hint| invalid(&text, &hint))
    }
}

impl ValueKind for Duration {
    type Output = Self;
    fn read(value: &Value) -> Result<Self, String> {
        let wrong = || wrong_type(value, "a string with a unit, such as \"7d\"");
        let text = value.as_str().ok_or_else(wrong)?;
        duration(text).map_err(|hint| invalid(text, &hint))
    }
}

pub struct SizeCap;
pub struct CountCap;
pub struct GuardSwitch;

impl ValueKind for SizeCap {
    type Output = Cap;
    fn read(value: &Value) -> Result<Cap, String> {
        read_cap(value, "a string, such as \"4GiB\", \"auto\" or \"off\"", size_cap)
    }
}

impl ValueKind for CountCap {
    type Output = Cap;
    fn read(value: &Value) -> Result<Cap, String> {
        read_cap(value, "a number, \"auto\" or \"off\"", count_cap)
    }
}

impl ValueKind for GuardSwitch {
    type Output = Cap;
    fn read(value: &Value) -> Result<Cap, String> {
        const WORDS: &str = "\"auto\" or \"off\"";
        read_cap(value, WORDS, |text| cap_word(text).ok_or_else(|| format!("it takes {WORDS}")))
    }
}

fn read_cap(
    value: &Value,
    expected: &str,
    parse: fn(&str) -> Result<Cap, String>,
) -> Result<Cap, String> {
    let text = value.as_str().map(str::to_owned).or(value.as_integer().map(|at| at.to_string()));
    let text = text.ok_or_else(|| wrong_type(value, expected))?;
    parse(&text).map_err(|hint| invalid(&text, &hint))
}

fn cap_word(text: &str) -> Option<Cap> {
    [("auto", Cap::Auto), ("off", Cap::Off)]
        .into_iter()
        .find(|(word, _)| *word == text)
        .map(|(_, cap)| cap)
}

/// No command runs in less than a megabyte, so such a number has lost its unit.
pub fn size_cap(text: &str) -> Result<Cap, String> {
    let has_unit = text.ends_with(char::is_alphabetic);
    let bytes = size(text).ok().filter(|&bytes| has_unit || bytes >= 1_000_000);
    let hint = "expected a size with its unit, such as 500MB or 4GiB, or `auto` or `off`";
    cap_word(text).or(bytes.map(Cap::At)).ok_or_else(|| hint.to_owned())
}

pub fn count_cap(text: &str) -> Result<Cap, String> {
    let count = text.parse().ok().filter(|&count| count > 0);
    cap_word(text)
        .or(count.map(Cap::At))
        .ok_or_else(|| "expected a whole number above zero, or `auto` or `off`".to_owned())
}

fn wrong_type(value: &Value, expected: &str) -> String {
    format!("has the wrong type: {}\nit takes {expected}", value.type_str())
}

fn invalid(text: &str, hint: &str) -> String {
    format!("cannot be \"{}\"\n{hint}", text::inert(text::shorten(text, 60)))
}

/// A bare number is in seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = split_amount(text).and_then(|(number, unit)| match unit {
        "" => Some(number),
        // Months to humantime, and minutes to most people.
        "M" => None,
        _ => Some(number * humantime::parse_duration(&format!("1{unit}")).ok()?.as_secs_f64()),
    });
    // Several parts, as in 1h30m.
    let sum = || if text.contains('M') { None } else { humantime::parse_duration(text).ok() };
    (seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
        .or_else(sum)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number above zero with ms, s, m, h or d, such as 90s".to_owned())
}

/// `MB` counts in thousands; `MiB` and a bare `M` count in 1024s.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = split_amount(text).and_then(|(number, unit)| {
        let is_bare = unit.len() == 1 && !unit.eq_ignore_ascii_case("b");
        let one = parse_size::parse_size(format!("1{unit}{}", if is_bare { "iB" } else { "" }));
        Some(number * one.ok()? as f64)
    });
    (bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| bytes as u64))
        .ok_or_else(|| "expected a size above zero, such as \"500MB\" or \"2GiB\"".to_owned())
}

/// The libraries know the units, but take fewer kinds of number than Rust does.
fn split_amount(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    Some((number.trim().parse().ok()?, unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_a_unit_and_must_be_positive() {
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("1.5m"), Ok(Duration::from_secs(90)));
        assert_eq!(duration(".5d"), Ok(Duration::from_secs(43_200)));
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("7"), Ok(Duration::from_secs(7)));
        for odd in ["+5s", "5.s", "0.5e1s", "5.0000000000001s"] {
            assert_eq!(duration(odd), Ok(Duration::from_secs(5)), "{odd}");
        }
        for bad in ["", "0", "5M", "-1s", "soon", "5 moments", "inf", "NaN", "1e400"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_count_in_thousands_or_in_1024s() {
        for (text, bytes) in
            [("7", 7), ("+5.B", 5), ("2 kB", 2000), ("1.5KiB", 1536), ("1M", 1 << 20)]
        {
            assert_eq!(size(text), Ok(bytes));
        }
        for bad in ["", "0", "-1MB", "MB", "5 bananas", "inf", "NaN", "1é"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
