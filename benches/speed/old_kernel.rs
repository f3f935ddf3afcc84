//! Runs a command as on Linux before 6.6, which cannot hand the CPU straight to a supervisor.

pub const FLAG: &str = "--without-sync-wake-up";

/// Does not return if the benchmark was started as this prefix.
#[cfg(target_os = "linux")]
pub fn intercept() {
    use std::os::unix::process::CommandExt;

    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    const SECCOMP_IOCTL_NOTIF_SET_FLAGS: u64 = 0x4008_2104;

    let mut words = std::env::args_os().skip(1);
    if words.next().is_none_or(|word| word != FLAG) {
        return;
    }
    let is_request = SeccompCondition::new(
        1,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Eq,
        SECCOMP_IOCTL_NOTIF_SET_FLAGS,
    );
    let rule = SeccompRule::new(vec![is_request.unwrap()]).unwrap();
    let filter = SeccompFilter::new(
        [(libc::SYS_ioctl, vec![rule])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EINVAL as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    panic!("{}", std::process::Command::new(words.next().unwrap()).args(words).exec());
}

#[cfg(not(target_os = "linux"))]
pub fn intercept() {}
