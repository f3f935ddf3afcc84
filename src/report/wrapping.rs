//! Breaks the sentences of a card into lines.

/// What is left of 80 columns beside the frame.
pub const ROOM: usize = 77;

pub fn wrap(paragraph: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    // A command in backticks stays on one line, so that it can be copied.
    let mut is_quoted = false;
    let is_gap = |character| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted
    };
    for word in paragraph.split(is_gap) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + word.chars().count() <= ROOM => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
