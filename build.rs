//! Precompiles the profiles, which shortens every start.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    compile_profiles(&PathBuf::from(env::var("OUT_DIR")?))
}

/// A table of each profile's name, whether it is a default, and its JSON, which is much quicker to
/// read than TOML.
fn compile_profiles(out: &Path) -> Result<(), Box<dyn Error>> {
    let mut profiles = BTreeMap::new();
    for entry in fs::read_dir("profiles")? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) {
            let profile: toml::Table = fs::read_to_string(&path)?.parse()?;
            let is_default = !profile.contains_key("opt_in") && !profile.contains_key("agent");
            profiles.insert(name.to_owned(), (is_default, serde_json::to_string(&profile)?));
        }
    }
    Ok(fs::write(out.join("profiles.rs"), format!("&{:?}", Vec::from_iter(profiles)))?)
}
