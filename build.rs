//! Turns `profiles/*.toml` into one JSON object, which is much quicker to read on every start.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    let mut profiles = BTreeMap::new();
    for entry in std::fs::read_dir("profiles")? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) {
            let profile: toml::Table = std::fs::read_to_string(&path)?.parse()?;
            profiles.insert(name.to_owned(), profile);
        }
    }
    let json = Path::new(&std::env::var("OUT_DIR")?).join("profiles.json");
    Ok(std::fs::write(json, serde_json::to_vec(&profiles)?)?)
}
