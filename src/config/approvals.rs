//! What the user has granted one project. It is stored outside every fence.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::settings::saved;
use super::{Host, Project};
use crate::error::{Context, Error, Result};
use crate::sys::state;
use crate::text;

const VERSION: u32 = 1;
const APPROVALS: &str = "approvals";
const HOSTS: &str = "hosts";

/// `None` stands for every project.
pub type Whose<'a> = Option<&'a Project>;

#[derive(Serialize, Deserialize)]
pub struct Approvals {
    version: u32,
    /// Shell-quoted, like the paths in `approved`, so that any bytes can be told apart.
    project: String,
    /// Widenings that the project's policy may ask for, such as `writable /home/u/.cache/tool`.
    pub approved: BTreeSet<String>,
    /// Paths from `fenced allow`. One that ends in a slash is a folder, which is made if it is missing.
    pub allowed: BTreeSet<PathBuf>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Approvals {
    pub fn none(whose: Whose) -> Self {
        let (approved, allowed) = Default::default();
        Self {
            version: VERSION,
            project: whose.map_or("*".to_owned(), |project| text::quote(project.identity())),
            approved,
            allowed,
        }
    }

    pub fn read(whose: Whose, host: &Host) -> Result<Self> {
        Self::read_from(APPROVALS, whose, host)
    }

    /// The hosts from `fenced allow`, as `approved`. They have a file of their own, since a fenced that
    /// knows no hosts would drop them from the other.
    pub fn read_hosts(whose: Whose, host: &Host) -> Result<Self> {
        Self::read_from(HOSTS, whose, host)
    }

    pub fn update_hosts<T>(
        whose: Whose,
        host: &Host,
        change: impl FnOnce(&mut BTreeSet<String>) -> T,
    ) -> Result<T> {
        Self::update_in(HOSTS, whose, host, |stored| change(&mut stored.approved))
    }

    fn read_from(folder: &str, whose: Whose, host: &Host) -> Result<Self> {
        let none = Self::none(whose);
        let Some(path) = file_for(folder, whose, host) else { return Ok(none) };
        let Some(json) = saved::read(&path)? else { return Ok(none) };
        let unusable = |why: &str| {
            Error::new(format!("cannot use the approvals in {}: {why}", path.display()))
        };
        let damaged = |_| unusable("the file is damaged").hint("remove it, and approve again");
        if serde_json::from_str::<Versioned>(&json).map_err(damaged)?.version > VERSION {
            return Err(unusable("a newer fenced wrote them").hint("upgrade fenced"));
        }
        let stored: Self = serde_json::from_str(&json).map_err(damaged)?;
        if stored.project == none.project {
            Ok(stored)
        } else {
            Err(unusable("they belong to another project"))
        }
    }

    /// Changes the stored approvals, one process at a time.
    pub fn update<T>(whose: Whose, host: &Host, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        Self::update_in(APPROVALS, whose, host, change)
    }

    fn update_in<T>(
        store: &str,
        whose: Whose,
        host: &Host,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T> {
        host.require_unfenced("widen it")?;
        let path = file_for(store, whose, host).ok_or_else(|| {
            Error::new("there is nowhere to store approvals").hint("set HOME or XDG_STATE_HOME")
        })?;
        let step = format!("cannot write {}", path.display());
        let folder = path.parent().unwrap_or(&path);
        state::create_dir(folder).context(&step)?;
        let lock = File::open(folder).context(&step)?;
        // Some network filesystems have no locks. The replacement below is whole even there.
        let _ = lock.lock();
        let mut approvals = Self::read_from(store, whose, host)?;
        let result = change(&mut approvals);
        let json = serde_json::to_vec_pretty(&approvals).context(&step)?;
        state::replace(&path, json).context(&step)?;
        Ok(result)
    }
}

fn file_for(folder: &str, whose: Whose, host: &Host) -> Option<PathBuf> {
    Some(
        host.state_folder()?
            .join(format!("{folder}/{}.json", whose.map_or("global".to_owned(), Project::key))),
    )
}
