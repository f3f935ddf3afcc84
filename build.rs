//! Two things that shorten every start: precompiled profiles, and static linking.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    println!("cargo::rerun-if-env-changed=FENCED_LINK_DYNAMICALLY");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile_profiles(&out)?;
    let target = env::var("TARGET")?;
    let is_plain_build = target.ends_with("linux-gnu")
        && target == env::var("HOST")?
        && env::var_os("RUSTC_LINKER").is_none()
        && env::var_os("FENCED_LINK_DYNAMICALLY").is_none()
        && !env::var("CARGO_CFG_TARGET_FEATURE")?.contains("crt-static");
    if is_plain_build {
        link_statically(&out)?;
    }
    Ok(())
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

/// Loading glibc is an eighth of the start-up time. A package cannot turn on `crt-static` for
/// itself, so the libraries that Rust asks for are answered with the static ones, if a trial
/// program shows that they are installed and work.
fn link_statically(out: &Path) -> Result<(), Box<dyn Error>> {
    const LIBRARIES: [&str; 7] = ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"];
    let stand_ins = out.join("static");
    fs::create_dir_all(&stand_ins)?;
    for name in LIBRARIES {
        let script = "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)";
        fs::write(stand_ins.join(format!("lib{name}.so")), script)?;
    }
    let plain = ["-static-pie".to_owned(), format!("-L{}", stand_ins.display())];
    // Fewer pages to fault in: short relocations, and each module's code in one place.
    let compact = ["-Wl,-z,pack-relative-relocs", "-Wl,--sort-section=name"].map(String::from);

    let (source, trial) = (out.join("trial.rs"), out.join("trial"));
    fs::write(&source, "fn main() { std::thread::spawn(|| ()).join().unwrap() }")?;
    let compiler = env::var("RUSTC")?;
    let succeeds = |command: &mut Command| command.output().is_ok_and(|ran| ran.status.success());
    let works = |arguments: &Vec<String>| {
        let mut rustc = Command::new(&compiler);
        rustc.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
        succeeds(rustc.arg(&source).arg("-o").arg(&trial)) && succeeds(&mut Command::new(&trial))
    };
    let choices = [[&plain[..], &compact].concat(), plain.to_vec()];
    for argument in choices.into_iter().find(works).unwrap_or_default() {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}
