//! Tells build output by its name. Builds remove it all the time, so its loss is no news.

use std::path::Path;

/// Marks a folder whose content can be made again.
pub const CACHE_TAG: &str = "CACHEDIR.TAG";

const FOLDERS: &str = ".build .cache .eggs .output .tmp .venv _build bin build coverage dist htmlcov obj \
    out playwright-report target temp test-results tmp venv";
const ENDINGS: &str = ".DS_Store .a .class .coverage .d .dylib .eslintcache .gcda .gcno .lo .lock \
    .log .map .o .pid .profraw .pyc .so .swp .tmp .tsbuildinfo .whl -journal -shm -wal ~";

pub fn is_output_folder(name: &str) -> bool {
    FOLDERS.split(' ').any(|folder| folder == name) || name.ends_with(".egg-info")
}

pub fn is_output_file(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    ENDINGS.split(' ').any(|ending| name.ends_with(ending.as_bytes())) && !path.is_dir()
}
