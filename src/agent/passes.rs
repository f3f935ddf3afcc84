//! Passes, each of which lets one refused line through once.
//!
//! A refusal is a file named by its id. Passing it renames the file, and using the pass removes it.
//! Any fenced process can present a line, so the files are bounded in size and number, and the id,
//! the digest and the text that `fenced pass` shows all come from that one line.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::Host;
use crate::config::settings::saved;
use crate::error::{Context, Error, Result};
use crate::sys::state;
use crate::text;

/// A pass is for the next try, and not for one that comes by chance next week.
const PASS_LIFETIME: Duration = Duration::from_secs(3600);
const REFUSAL_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MOST_REFUSALS: usize = 100;
const LONGEST_SHOWN: usize = 600;
const ID_LENGTH: usize = 10;

pub struct Passes(PathBuf);

#[derive(Serialize, Deserialize)]
pub struct RefusedLine {
    /// Of the whole folder and line. The id is only its start, so two lines can share one.
    digest: String,
    pub folder: String,
    pub line: String,
}

impl RefusedLine {
    pub fn new(folder: &str, line: &str) -> Self {
        let digest = Sha256::digest(format!("{}:{folder}{line}", folder.len()));
        Self {
            digest: digest.iter().map(|byte| format!("{byte:02x}")).collect(),
            folder: text::shorten(folder, LONGEST_SHOWN),
            line: text::shorten(line, LONGEST_SHOWN),
        }
    }

    pub fn id(&self) -> &str {
        self.digest.get(..ID_LENGTH).unwrap_or_default()
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&saved::read_bytes(file).ok()?).ok()
    }
}

impl Passes {
    pub fn of(host: &Host) -> Option<Self> {
        Some(Self(host.state_folder()?.join("passes")))
    }

    /// Uses up the pass if there is one. If not, notes the refusal so that one can be given.
    pub fn present(&self, refusal: &RefusedLine) -> bool {
        self.expire(MOST_REFUSALS - 1);
        let file = self.0.join(refusal.id());
        let pass = file.with_extension("pass");
        if RefusedLine::read(&pass).is_some_and(|passed| passed.digest == refusal.digest) {
            return state::remove_file(&pass).is_ok();
        }
        let _ = state::create_dir(&self.0);
        // One that is waiting is never replaced.
        let _ = state::open(&file, |how| how.create_new(true))
            .and_then(|mut file| file.write_all(&serde_json::to_vec(refusal)?));
        false
    }

    pub fn waiting(&self, id: &str) -> Result<RefusedLine> {
        let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let file = self.0.join(id);
        self.expire(MOST_REFUSALS);
        is_id.then(|| RefusedLine::read(&file)).flatten().ok_or_else(|| {
            Error::new(format!("no refusal {} is waiting", text::quote(id))).hint(format!(
                "use the id from the guard's message; the last {MOST_REFUSALS} are kept for a day"
            ))
        })
    }

    pub fn grant(&self, refusal: &RefusedLine) -> Result<()> {
        let file = self.0.join(refusal.id());
        // Written anew, since a pass's lifetime starts now.
        let granted = serde_json::to_vec(refusal)
            .map_err(Into::into)
            .and_then(|json| state::replace(&file.with_extension("pass"), json))
            .and_then(|()| state::remove_file(&file));
        granted.context(format_args!("cannot write to {}", self.0.display()))
    }

    fn expire(&self, most: usize) {
        let mut refusals = Vec::new();
        for entry in self.0.read_dir().into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|found| found.modified());
            let (age, path) =
                (modified.ok().and_then(|at| at.elapsed().ok()).unwrap_or_default(), entry.path());
            match path.extension() {
                None if age <= REFUSAL_LIFETIME => refusals.push((age, path)),
                Some(_) if age <= PASS_LIFETIME => {}
                _ => _ = state::remove_file(&path),
            }
        }
        refusals.sort();
        refusals.iter().skip(most).for_each(|(_, path)| _ = state::remove_file(path));
    }
}
