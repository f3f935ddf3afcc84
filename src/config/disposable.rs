//! The one answer to "can a tool make this again?", for undo's messages, the guard and `doctor`.
//!
//! The answer words messages and picks what the guard asks about. It never decides what undo keeps.

use std::path::Path;

use super::undo::LeftOut;
use crate::rules::paths::is_below;

/// Marks a folder whose content can be made again.
pub const CACHE_TAG: &str = "CACHEDIR.TAG";

const FOLDERS: &str = ".build .cache .eggs .mypy_cache .output .pytest_cache .ruff_cache .terraform \
    .tmp .venv CMakeFiles _build build coverage dist htmlcov obj out playwright-report target temp \
    test-results tmp venv";
/// Those of `FOLDERS` in which people also keep work of their own.
const AMBIGUOUS: [&str; 7] = ["build", "coverage", "dist", "out", "target", "temp", "tmp"];
const ENDINGS: &str = ".DS_Store .a .class .coverage .d .dylib .eslintcache .gcda .gcno .lo .lock \
    .log .map .o .pid .profraw .pyc .so .swp .tmp .tsbuildinfo .whl -journal -shm -wal ~";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposable {
    No,
    /// Builds fill a folder of this name, and people keep scripts in one too.
    Perhaps,
    Yes,
}

impl Disposable {
    /// By its name alone, which is all that is left of a deleted folder.
    pub fn folder_named(name: &str) -> Self {
        let is_listed = FOLDERS.split(' ').any(|folder| folder == name);
        if is_listed || name.ends_with(".egg-info") || name.starts_with("cmake-build-") {
            Self::Yes
        } else if name == "bin" {
            Self::Perhaps
        } else {
            Self::No
        }
    }

    /// Whether a tool fills this very folder, whatever git says of it.
    pub fn is_surely_output(folder: &Path, left_out: &LeftOut) -> bool {
        let is_ambiguous = AMBIGUOUS.iter().any(|name| folder.ends_with(name));
        let above = folder.parent().unwrap_or(folder);
        folder.join(CACHE_TAG).is_file()
            || !is_ambiguous && Self::at(folder, above, left_out) == Self::Yes
    }

    /// For a path below `top`, by its own name, the folders above it, and what is on the disk.
    pub fn at(path: &Path, top: &Path, left_out: &LeftOut) -> Self {
        if is_output_file(path) {
            return Self::Yes;
        }
        let of_step = |step: &Path| {
            let by_name =
                Self::folder_named(&step.file_name().unwrap_or_default().to_string_lossy());
            let is_dotnets = by_name == Self::Perhaps
                && ["../obj", "Debug", "Release"].iter().any(|sign| step.join(sign).is_dir());
            let is_marked = is_dotnets || left_out.names(step) || step.join(CACHE_TAG).is_file();
            if is_marked { Self::Yes } else { by_name }
        };
        let steps = path.ancestors().take_while(|step| is_below(step, top));
        steps.map(of_step).max().unwrap_or(Self::No)
    }
}

pub fn is_output_file(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    ENDINGS.split(' ').any(|ending| name.ends_with(ending.as_bytes())) && !path.is_dir()
}
