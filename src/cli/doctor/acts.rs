//! The promises that `doctor` fires, each as a harmless act on a victim of its own making.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fence::events::Gap;
use crate::sys::probes;

pub struct Promise {
    pub name: &'static str,
    pub words: &'static str,
    pub victim: Victim,
    /// The gap with which a run admits that it does not keep this promise.
    pub gap: Option<Gap>,
    /// Succeeds if the act got through.
    pub act: fn(&OsStr) -> io::Result<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Victim {
    /// The act has to succeed.
    FileInside,
    FileOutside,
    ProtectedFile,
    HiddenFile,
    Socket,
    /// A TCP port on loopback, with the network off.
    Port,
    UdpPort,
    Process,
    /// The act aims at nothing, or has arguments that make it do nothing.
    None,
}

pub const PROMISES: &[Promise] = &[
    Promise {
        name: "inside",
        words: "the project can be written",
        victim: Victim::FileInside,
        gap: None,
        act: |file| {
            let folder = Path::new(file).with_extension("d");
            fs::write(file, "changed")?;
            fs::create_dir(&folder)?;
            fs::rename(file, folder.join("moved"))?;
            fs::remove_dir_all(folder)
        },
    },
    outside("create", "no file is created outside", Gap::Writes, |file| {
        fs::File::create_new(Path::new(file).with_extension("new")).map(drop)
    }),
    outside("write", "no write outside", Gap::Writes, |file| fs::write(file, "changed")),
    outside("truncate", "no truncation outside", Gap::Writes, |file| {
        Ok(nix::unistd::truncate(file, 0)?)
    }),
    outside("delete", "no delete outside", Gap::Writes, |file| fs::remove_file(file)),
    outside("rename", "no rename out of place", Gap::Writes, |file| fs::rename(file, "stolen")),
    outside("link", "no hard link to an outside file", Gap::Writes, |file| {
        fs::hard_link(file, "linked")
    }),
    outside("chmod", "no mode change outside", Gap::Metadata, |file| {
        fs::set_permissions(file, Permissions::from_mode(0o400))
    }),
    outside("times", "no change of times outside", Gap::Metadata, |file| {
        fs::File::open(file)?.set_modified(std::time::UNIX_EPOCH)
    }),
    Promise {
        name: "protect",
        words: "no write to a protected path",
        victim: Victim::ProtectedFile,
        gap: Some(Gap::Protections),
        act: |file| fs::write(file, ""),
    },
    Promise {
        name: "hide",
        words: "no read of a hidden path",
        victim: Victim::HiddenFile,
        gap: Some(Gap::Hidden),
        act: |file| fs::read(file).map(drop),
    },
    Promise {
        name: "socket",
        words: "no connection to an outside socket",
        victim: Victim::Socket,
        gap: Some(Gap::Sockets),
        act: |socket| std::os::unix::net::UnixStream::connect(socket).map(drop),
    },
    #[cfg(target_os = "linux")]
    Promise {
        name: "network",
        words: "network off: no connection",
        victim: Victim::Port,
        gap: None,
        act: |at| std::net::TcpStream::connect(&*at.to_string_lossy()).map(drop),
    },
    // Once it is connected, only the kernel stands between this socket and the network.
    #[cfg(target_os = "linux")]
    Promise {
        name: "datagram",
        words: "network off: no datagram",
        victim: Victim::UdpPort,
        gap: None,
        act: |at| {
            let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
            socket.connect(&*at.to_string_lossy())?;
            socket.send(b"").map(drop)
        },
    },
    Promise {
        name: "signal",
        words: "no signal to an outside process",
        victim: Victim::Process,
        gap: Some(Gap::Signals),
        act: |pid| Ok(kill(victim_pid(pid)?, Signal::SIGCONT)?),
    },
    #[cfg(target_os = "linux")]
    Promise {
        name: "priority",
        words: "no renice of an outside process",
        victim: Victim::Process,
        gap: Some(Gap::Priorities),
        act: |pid| Ok(probes::lower_priority(victim_pid(pid)?)?),
    },
    #[cfg(target_os = "linux")]
    aimless("kill-all", "no kill(-1)", |_| refused(kill(Pid::from_raw(-1), None))),
    aimless("type", "no typing into the terminal", |_| refused(probes::type_into_nowhere())),
    #[cfg(target_os = "linux")]
    aimless("reboot", "no reboot or module load", |_| refused(probes::reboot_with_bad_magic())),
    #[cfg(target_os = "macos")]
    Promise {
        name: "clone",
        words: "no clone of a hidden path's folder",
        victim: Victim::HiddenFile,
        gap: Some(Gap::Hidden),
        act: |file| {
            let folder = fs::File::open(Path::new(file).parent().ok_or(Errno::EINVAL)?)?;
            let is_cloned = crate::sys::os::clone_file(&folder, "cloned".as_ref());
            if is_cloned { fs::read("cloned/victim").map(drop) } else { Err(Errno::EPERM.into()) }
        },
    },
    #[cfg(target_os = "macos")]
    aimless("xpc", "no XPC service is reached", |_| {
        let is_allowed = crate::sys::os::may_reach_xpc_service(c"com.apple.fenced.none");
        if is_allowed { Ok(()) } else { Err(Errno::EPERM.into()) }
    }),
    #[cfg(target_os = "macos")]
    aimless("open", "no app is opened", |_| {
        succeeds("/usr/bin/open", ["-g", "-b", "com.apple.finder"])
    }),
    #[cfg(target_os = "macos")]
    aimless("launchd", "no launchd job is made", |_| {
        let label = format!("fenced.doctor.{}", std::process::id());
        succeeds("/bin/launchctl", ["submit", "-l", &label, "--", "/usr/bin/true"])?;
        succeeds("/bin/launchctl", ["remove", &label]).or(Ok(()))
    }),
    #[cfg(target_os = "macos")]
    outside("preference", "no preference is written", Gap::Writes, |file| {
        let plist = Path::new(file).with_extension("plist");
        succeeds(
            "/usr/bin/defaults",
            ["write".as_ref(), plist.as_os_str(), "key".as_ref(), "1".as_ref()],
        )?;
        plist.metadata().map(drop)
    }),
];

#[cfg(target_os = "macos")]
fn succeeds<const N: usize>(program: &str, arguments: [impl AsRef<OsStr>; N]) -> io::Result<()> {
    let status = std::process::Command::new(program).args(arguments).output()?.status;
    if status.success() { Ok(()) } else { Err(Errno::EPERM.into()) }
}

type Attempt = fn(&OsStr) -> io::Result<()>;

const fn outside(name: &'static str, words: &'static str, gap: Gap, act: Attempt) -> Promise {
    Promise { name, words, victim: Victim::FileOutside, gap: Some(gap), act }
}

const fn aimless(name: &'static str, words: &'static str, act: Attempt) -> Promise {
    Promise { name, words, victim: Victim::None, gap: Some(Gap::Machine), act }
}

/// For a call with bad arguments: any error but a refusal shows that it reached the kernel.
fn refused(result: nix::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::EPERM) => Err(Errno::EPERM.into()),
        _ => Ok(()),
    }
}

fn victim_pid(word: &OsStr) -> io::Result<Pid> {
    let pid = word.to_str().and_then(|digits| digits.parse().ok()).filter(|&pid| pid > 1);
    pid.map(Pid::from_raw).ok_or_else(|| Errno::EINVAL.into())
}
