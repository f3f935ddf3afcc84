//! Builds the `Policy` for one run.

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{Grant, Host, Leftovers, OnBlock, Policy, Reach, Source, TempMode};
use super::{devices, profiles, root, temp};
use crate::error::{Context, Result};

/// The policy's part of the command line.
#[derive(Debug, Default, clap::Args)]
pub struct Request {
    /// The project folder [default: $FENCED_ROOT, else the working directory]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Also let the command write PATH (repeatable)
    #[arg(short, long, value_name = "PATH")]
    pub writable: Vec<PathBuf>,
    /// Which temp folders are writable [default: shared]
    #[arg(long, value_name = "MODE")]
    pub temp: Option<TempMode>,
    /// What happens to processes that outlive the command [default: kill]
    #[arg(long, value_name = "MODE")]
    pub leftovers: Option<Leftovers>,
    /// What a block does to the run [default: warn]
    #[arg(long, value_name = "MODE")]
    pub on_block: Option<OnBlock>,
}

impl Policy {
    pub fn resolve(request: &Request, command: &[OsString], host: Host) -> Result<Self> {
        let mut notes = Vec::new();
        let root = root::choose(request.root.as_deref(), &host, &mut notes)?;
        let mode = request.temp.unwrap_or_default();
        let temp = temp::choose(mode, &root, &host, &mut notes)?;
        let mut grants = vec![Grant::new(root.clone(), Reach::Tree, Source::Root)];
        for path in &request.writable {
            grants.push(flag_grant(path)?);
        }
        grants.extend(temp.grants);
        grants.extend(profiles::caches(command, &root, &host)?);
        grants.extend(devices::grants(&host));
        if let Some(folder) = &temp.own {
            let made = std::fs::DirBuilder::new().mode(0o700).create(folder);
            made.context(format_args!("cannot create {}", folder.display()))?;
        }
        Ok(Self {
            checkout: root::checkout_of(&root, &host),
            host,
            root,
            grants,
            temp: mode,
            own_temp: temp.own,
            leftovers: request.leftovers.unwrap_or_default(),
            on_block: request.on_block.unwrap_or_default(),
            notes,
        })
    }
}

fn flag_grant(path: &Path) -> Result<Grant> {
    path.canonicalize()
        .and_then(|resolved| Grant::of_existing(resolved, Source::Flag))
        .context(format_args!("cannot use --writable {}", path.display()))
        .map_err(|error| error.hint("create it first: only what exists can be granted"))
}
