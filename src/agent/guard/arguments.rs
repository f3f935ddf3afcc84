//! Sorts a command's arguments into options and operands.

use super::word::Word;

#[derive(Default)]
pub struct Arguments<'a> {
    /// Each as `-x` or `--name`, with its value if it takes one.
    options: Vec<(String, Option<Word>)>,
    pub operands: Vec<&'a Word>,
}

impl<'a> Arguments<'a> {
    /// `with_value` lists the options that take one, separated by spaces.
    pub fn of(words: &'a [Word], with_value: &str) -> Self {
        Self::read(words, with_value, false).0
    }

    /// For a program whose options end at its first operand. Also returns the words from there on.
    pub fn leading(words: &'a [Word], with_value: &str) -> (Self, &'a [Word]) {
        Self::read(words, with_value, true)
    }

    /// Whether any of the options in `names`, which are separated by spaces, was given.
    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(option, _)| is_among(option, names))
    }

    pub fn count(&self, names: &str) -> usize {
        self.options.iter().filter(|(option, _)| is_among(option, names)).count()
    }

    pub fn has_any(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.options.iter().any(|(option, _)| is_wanted(option))
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &Word> {
        let named = self.options.iter().filter(move |(option, _)| is_among(option, names));
        named.filter_map(|(_, value)| value.as_ref())
    }

    fn read(mut words: &'a [Word], with_value: &str, stops: bool) -> (Self, &'a [Word]) {
        let mut sorted = Self::default();
        while let [word, rest @ ..] = words {
            let text = &*word.text;
            if text == "--" {
                sorted.operands.extend(rest);
                return (sorted, rest);
            } else if !text.starts_with('-') || text == "-" {
                if stops {
                    break;
                }
                sorted.operands.push(word);
                words = rest;
                continue;
            }
            words = rest;
            let mut value_after = |attached: Option<&str>| match attached {
                Some(text) => Some(Word::new(text.to_owned(), word.ran.clone())),
                None => words.split_off_first().cloned(),
            };
            if text.starts_with("--") {
                let (name, attached) =
                    text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
                let takes_one = attached.is_some() || is_among(name, with_value);
                sorted
                    .options
                    .push((name.to_owned(), takes_one.then(|| value_after(attached)).flatten()));
                continue;
            }
            for (at, letter) in text.char_indices().skip(1) {
                let name = format!("-{letter}");
                if is_among(&name, with_value) {
                    let attached =
                        Some(&text[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
                    sorted.options.push((name, value_after(attached)));
                    break;
                }
                sorted.options.push((name, None));
            }
        }
        (sorted, words)
    }
}

pub fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
