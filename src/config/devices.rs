//! The devices and inherited files that ordinary programs write.

use std::path::PathBuf;

use super::Host;
use crate::rules::{Grant, GrantKind, Source};

const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"];

pub fn grants(host: &Host) -> Vec<Grant> {
    let device = |path: &str, kind| Grant::new(PathBuf::from(path), kind, Source::Device);
    // `> /dev/stdout` opens the file behind the descriptor again, by its own name.
    let inherited = host
        .inherited
        .iter()
        .map(|path| Grant::new(path.clone(), GrantKind::Stream, Source::Inherited));
    // Thread names and user namespaces are set up there. For root, /proc holds far more.
    let own_processes = !nix::unistd::geteuid().is_root();
    DEVICES
        .iter()
        .map(|path| device(path, GrantKind::Stream))
        .chain([device("/dev/pts", GrantKind::Terminals)])
        .chain(own_processes.then(|| device("/proc", GrantKind::Processes)))
        .filter(|grant| grant.path.symlink_metadata().is_ok_and(|found| !found.is_symlink()))
        .chain(inherited)
        .collect()
}
