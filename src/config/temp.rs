//! Which temp folders the command may write.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::admission::{Admission, Fate};
use super::hidden::Listed;
use super::host::Traced;
use super::temp_folders::{ALWAYS, SHARED};
use super::writable::{Writable, too_wide};
use super::{Host, Profile, Project, TempMode};
use crate::error::{Context, Error, Result};
use crate::rules::paths::{is_below, is_within};
use crate::rules::{Grant, GrantKind, Source, Sourced};
use crate::sys::fs::random_word;

const DURABLE: &str = "fenced/temp";
/// A socket's path holds about 100 bytes, and a test runner's own folders take 65 of them.
const SHORT_KEY: usize = 6;

/// The machine's temp folders and the user's TMPDIR, with the links that lead to each.
pub fn shared(
    project: &Project,
    host: &Host,
    notes: &mut Vec<String>,
) -> Vec<(Grant, Vec<PathBuf>)> {
    let root = &*project.root;
    let existing = |path: &Path| host.trace(path).ok().filter(|found| found.path.is_dir());
    let usual = SHARED.iter().chain(&ALWAYS).map(Path::new);
    let mut folders: Vec<_> =
        usual.chain(host.system_temp.iter().map(PathBuf::as_path)).filter_map(existing).collect();
    if let Some(named) = host.variable("TMPDIR").and_then(|named| existing(named.as_ref())) {
        let path = &named.path;
        let is_new = *path != root && folders.iter().all(|temp| temp.path != *path);
        // A TMPDIR inside temp that holds a throwaway home is still temp.
        let is_in_temp = host.home.as_ref() != Some(path)
            && folders.iter().any(|temp| is_below(path, &temp.path));
        if is_new && (is_in_temp || is_fit_tmpdir(path, project, host, notes)) {
            folders.push(named);
        }
    }
    folders.into_iter().map(|Traced { path, links }| (grant(path, root, host), links)).collect()
}

fn is_fit_tmpdir(path: &Path, project: &Project, host: &Host, notes: &mut Vec<String>) -> bool {
    let shown = host.show(path);
    // Holding the root is ordinary for temp, which leaves that entry out.
    let is_wide = host.covers_home(path) || !is_below(&project.root, path);
    if let Some(why) = is_wide.then(|| too_wide(path, project, host)).flatten() {
        notes.push(format!("skipped TMPDIR ({shown}): it {why}"));
        return false;
    } else if project.root.parent() == Some(path) {
        notes.push(format!(
            "warning: TMPDIR is {shown}, so what lies beside the project is writable"
        ));
    }
    true
}

/// The mode that is left after a private profile and the hidden paths are taken into account.
pub fn forced(
    asked: Sourced<TempMode>,
    private: Option<&Profile>,
    hidden: &[Listed],
    root: &Path,
    host: &Host,
    admission: &mut Admission,
) -> Sourced<TempMode> {
    // New temp files would lie beside such a path, and so be unreadable.
    let is_in_tmpdir = |entry: &&Listed| {
        let tmpdir = host.path_variable("TMPDIR").or_else(|| host.resolve(SHARED[0].as_ref()).ok());
        asked.value == TempMode::Shared
            && entry.pattern.is_none()
            && !is_within(&entry.path, root)
            && tmpdir.is_some_and(|temp| is_within(&entry.path, &temp))
    };
    let by_hiding = hidden.iter().find(is_in_tmpdir).map(|entry| entry.source.clone());
    let source = private.map(|profile| Source::Profile(profile.name.clone())).or(by_hiding);
    let Some(source) = source else { return asked };
    if asked.value != TempMode::Private {
        admission.revise("temp", &asked, Fate::Overridden(source.clone()));
    }
    Sourced { value: TempMode::Private, source }
}

/// Grants the temp of a mode. Returns the folder that becomes TMPDIR, unless temp is shared.
pub fn add(
    mode: TempMode,
    shared: Vec<(Grant, Vec<PathBuf>)>,
    project: &Project,
    host: &Host,
    writable: &mut Writable,
) -> Result<Option<PathBuf>> {
    let own = match mode {
        TempMode::Shared => None,
        // Short, because socket paths are, and unguessable, because the parent is shared.
        TempMode::Private => {
            let parent = host.path_variable("TMPDIR").filter(|named| named.is_dir());
            Some(
                parent
                    .unwrap_or_else(|| SHARED[0].into())
                    .join(format!("fenced-{}", random_word())),
            )
        }
        TempMode::Durable => {
            let homeless =
                || Error::new("there is nowhere to keep a durable temp folder").hint("set HOME");
            let (all, key) =
                (host.cache_folder().ok_or_else(homeless)?.join(DURABLE), project.key());
            // Users may have stored paths into a folder that has the whole key for its name.
            let is_in_use = all.join(&key).is_dir();
            Some(all.join(if is_in_use { &key } else { &key[key.len() - SHORT_KEY..] }))
        }
    };
    // Apple's tools also write to the system's folders whatever TMPDIR says.
    let is_in_every_mode = |path: &PathBuf| {
        let mut folders =
            ALWAYS.iter().map(Path::new).chain(host.system_temp.iter().map(PathBuf::as_path));
        folders.any(|folder| host.resolve(folder).as_ref() == Ok(path))
    };
    for (grant, links) in shared {
        if own.is_none() || is_in_every_mode(&grant.path) {
            writable.add(grant, links);
        }
    }
    let Some(own) = own else { return Ok(None) };
    let Traced { path, links } =
        host.trace(&own).context(format_args!("cannot use {}", own.display()))?;
    writable.add(
        Grant { is_missing: !path.exists(), ..grant(path.clone(), &project.root, host) },
        links,
    );
    Ok(Some(path))
}

/// Beside the durable temp folders, so that `fenced prune` covers it too. An outer fence would
/// not allow that place, so there they go in temp.
pub fn private_caches(project: &Project, own_temp: Option<&Path>, host: &Host) -> Result<PathBuf> {
    if host.is_fenced()
        && let Some(temp) = own_temp
    {
        return Ok(temp.join("caches"));
    }
    let homeless = || Error::new("there is nowhere to keep private caches").hint("set HOME");
    let key = super::key_of(&project.identity().join("caches"));
    Ok(host.cache_folder().ok_or_else(homeless)?.join(DURABLE).join(key))
}

/// The entries of temp that hold the root or home are left out: their siblings are not scratch.
fn grant(folder: PathBuf, root: &Path, host: &Host) -> Grant {
    let holder = |held: &Path| Some(folder.join(held.strip_prefix(&folder).ok()?.iter().next()?));
    let mut except: Vec<_> = [Some(root), host.home.as_deref()]
        .into_iter()
        .filter_map(|held| holder(held?))
        .filter(|entry| entry != root)
        .collect();
    except.dedup();
    Grant { except, ..Grant::new(folder, GrantKind::Tree, Source::Temp) }
}

/// Every project's durable temp, with the time of the last change in it, and its size.
pub fn durable_temps(host: &Host) -> Vec<(PathBuf, SystemTime, u64)> {
    let all = host
        .cache_folder()
        .and_then(|cache| cache.join(DURABLE).canonicalize().ok()?.read_dir().ok());
    let is_ours = |entry: &DirEntry| {
        let name = entry.file_name();
        [SHORT_KEY, 16].contains(&name.len())
            && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    let measure = |top: PathBuf| {
        let (mut used, mut bytes, mut pending) = (SystemTime::UNIX_EPOCH, 0, vec![top.clone()]);
        while let Some(path) = pending.pop() {
            let Ok(found) = path.symlink_metadata() else { continue };
            (used, bytes) = (used.max(found.modified().unwrap_or(used)), bytes + found.len());
            let entries = found.is_dir().then(|| path.read_dir().ok()).flatten();
            pending.extend(entries.into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        (top, used, bytes)
    };
    all.into_iter().flatten().flatten().filter(is_ours).map(|entry| measure(entry.path())).collect()
}
