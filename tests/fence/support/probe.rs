//! The test binary, run again with `--probe`, makes one raw system call and exits with its errno.
//!
//! `--probe [i386:]NUMBER ARG...`, where an argument is a number, `s:TEXT`, `w:WORD,WORD...`,
//! `fd:PATH` (opened read-only) or `pidfd:PID`.
//! `--probe-denying NUMBER ERRNO COMMAND...` runs a command with one call failing.
//! `--probe-listening COMMAND...` runs a command while holding the one seccomp listener.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub use linux::*;

#[cfg(not(target_os = "linux"))]
pub fn landlock_version() -> i64 {
    0
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::IntoRawFd;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, exit};

    use nix::errno::Errno;

    #[used]
    #[unsafe(link_section = ".init_array")]
    static BEFORE_MAIN: extern "C" fn() = act_as_probe;

    /// The words that make the call described by `call`.
    pub fn words(call: &str) -> Vec<String> {
        [path(), "--probe".to_owned()]
            .into_iter()
            .chain(call.split(' ').map(str::to_owned))
            .collect()
    }

    pub fn path() -> String {
        std::env::current_exe().unwrap().into_os_string().into_string().unwrap()
    }

    pub fn landlock_version() -> i64 {
        // SAFETY: asking for the version passes no pointer.
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1) }.max(0)
    }

    extern "C" fn act_as_probe() {
        let words: Vec<String> = std::env::args().skip(1).collect();
        match words.first().map(String::as_str) {
            Some("--probe") => exit(call(&words[1], &words[2..])),
            Some("--probe-denying") => {
                let errno: u32 = words[2].parse().unwrap();
                filter(words[1].parse().unwrap(), libc::SECCOMP_RET_ERRNO | errno, 0);
                panic!("{}", Command::new(&words[3]).args(&words[4..]).exec());
            }
            Some("--probe-listening") => {
                if filter(
                    libc::SYS_acct as u32,
                    libc::SECCOMP_RET_USER_NOTIF,
                    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
                ) < 0
                {
                    exit(Errno::last_raw());
                }
                exit(Command::new(&words[1]).args(&words[2..]).status().unwrap().code().unwrap());
            }
            _ => {}
        }
    }

    fn call(number: &str, words: &[String]) -> i32 {
        let mut values = [0; 6];
        values.iter_mut().zip(words).for_each(|(value, word)| *value = argument(word));
        let [a, b, c, d, e, f] = values;
        #[cfg(target_arch = "x86_64")]
        if let Some(number) = number.strip_prefix("i386:") {
            let mut result: i32 = number.parse().unwrap();
            // SAFETY: rbx is swapped back, and the gate changes only the registers named here.
            unsafe {
                std::arch::asm!("xchg {0}, rbx", "int 0x80", "xchg {0}, rbx", inout(reg) a => _,
                    inout("eax") result, in("rcx") b, in("rdx") c, in("rsi") d, in("rdi") e,
                    out("r8") _, out("r9") _, out("r10") _, out("r11") _);
            }
            return (-result).max(0);
        }
        // SAFETY: every pointer is to a page of its own that is never freed.
        let result = unsafe { libc::syscall(number.parse().unwrap(), a, b, c, d, e, f) };
        if result < 0 { Errno::last_raw() } else { 0 }
    }

    fn argument(word: &str) -> i64 {
        match word.split_once(':') {
            None => word.parse().unwrap(),
            Some(("s", text)) => low_page(text.as_bytes()),
            Some(("w", list)) => {
                let words = list.split(',').map(|word| word.parse::<i64>().unwrap() as i32);
                low_page(&words.flat_map(i32::to_ne_bytes).collect::<Vec<_>>())
            }
            Some(("fd", path)) => std::fs::File::open(path).unwrap().into_raw_fd().into(),
            // SAFETY: the call takes no pointer.
            Some(("pidfd", pid)) => unsafe {
                libc::syscall(libc::SYS_pidfd_open, argument(pid), 0)
            },
            Some(_) => panic!("{word}"),
        }
    }

    /// A zero-filled page that starts with `bytes`, at an address that 32-bit calls can name.
    fn low_page(bytes: &[u8]) -> i64 {
        const MAP_32BIT: i32 = if cfg!(target_arch = "x86_64") { 0x40 } else { 0 };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | MAP_32BIT;
        assert!(bytes.len() < 4096);
        // SAFETY: the mapping is new, and larger than what is copied into it.
        unsafe {
            let page = libc::mmap(
                std::ptr::null_mut(),
                4096,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            );
            page.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
            page as i64
        }
    }

    fn filter(number: u32, action: u32, flags: libc::c_ulong) -> i64 {
        let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut program = [
            step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, number, 1),
            step(libc::BPF_RET, action, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let header = libc::sock_fprog { len: 4, filter: program.as_mut_ptr() };
        nix::sys::prctl::set_no_new_privs().unwrap();
        // SAFETY: the program outlives the call, which copies it.
        unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const header,
            )
        }
    }
}
