//! Where the system's programs are.

use std::path::PathBuf;

/// By absolute path, so that nothing on PATH can stand in for it.
pub fn tool(name: &str) -> PathBuf {
    #[cfg(test)]
    if let Some(stand_ins) = std::env::var_os(super::tests::STAND_INS) {
        return PathBuf::from(stand_ins).join(name);
    }
    PathBuf::from("/usr/bin").join(name)
}
