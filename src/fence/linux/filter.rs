//! Decides which calls the seccomp filter catches.

use super::bpf::ArgumentHalf::{High, Low};
use super::bpf::Is::{AtLeast, AtMost, Equal, Masked, Not};
use super::bpf::{self, ArgumentHalf, Is, When};
use super::calls::{self, Call, FileCall, NetworkCall, ProcessCall, request};
use super::landlock::LandlockFeatures;
use super::mode::SupervisorMode;
use crate::sys::linux::HANDOVER_FLAGS;
use crate::sys::linux::seccomp::CONTROL_CALL;

const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// With this flag, sending also connects.
const FAST_OPEN: u32 = libc::MSG_FASTOPEN as u32;

/// Sockets of these families cannot leave the machine.
const LOCAL_FAMILIES: [i32; 3] = [libc::AF_UNIX, libc::AF_NETLINK, libc::AF_ALG];

const IP_FAMILIES: [i32; 2] = [libc::AF_INET, libc::AF_INET6];

/// The first two choose a device. The others join a group, which the kernel announces on the network.
const LEAKING_OPTIONS: [(i32, i32); 10] = [
    (libc::SOL_SOCKET, libc::SO_BINDTODEVICE),
    (libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX),
    (libc::SOL_IP, libc::IP_ADD_MEMBERSHIP),
    (libc::SOL_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
    (libc::SOL_IP, libc::MCAST_JOIN_GROUP),
    (libc::SOL_IP, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::SOL_IPV6, libc::IPV6_ADD_MEMBERSHIP),
    (libc::SOL_IPV6, libc::IPV6_JOIN_ANYCAST),
    (libc::SOL_IPV6, libc::MCAST_JOIN_GROUP),
    (libc::SOL_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
];

pub struct FilterPlan {
    pub mode: SupervisorMode,
    pub features: LandlockFeatures,
    /// Processes with a number up to this one were probably there before the command.
    pub monitor: u32,
    pub is_interactive: bool,
    pub restricts_network: bool,
    /// The outer fence's supervisor enforces the network rules.
    pub delegates_network: bool,
    pub hides: bool,
    pub emulates: bool,
}

impl FilterPlan {
    pub fn compile(&self) -> Vec<libc::sock_filter> {
        let supervised = self.mode == SupervisorMode::Supervised;
        let caught = if supervised { libc::SECCOMP_RET_USER_NOTIF } else { REFUSE };
        let compatible = cfg!(target_arch = "x86_64").then_some(calls::I386);
        let sections = [calls::NATIVE].into_iter().chain(compatible).map(|architecture| {
            let when = |call| if supervised { self.notified(call) } else { self.refused(call) };
            (
                architecture,
                calls::of(architecture).map(|(number, call)| (number, when(call))).collect(),
            )
        });
        bpf::assemble(sections.collect(), caught)
    }

    /// What the supervisor sees. Every notification can be interrupted, so fewer is better.
    fn notified(&self, call: Call) -> When {
        match call {
            Call::Absent => When::Absent,
            // Its flags are in memory, so it could not be told from an O_PATH open, which cannot be emulated.
            Call::File(FileCall::Openat2) if self.emulates => When::Absent,
            Call::RestrictSelf if !self.emulates => When::Never,
            // Only files are hidden, and their names are not.
            Call::File(FileCall::Open(place)) if self.hides => {
                let (flags, only_names) =
                    (Low(place.next()), (libc::O_DIRECTORY | libc::O_PATH) as u32);
                When::Any(vec![
                    vec![(flags, Masked(only_names, 0))],
                    vec![(flags, Masked(libc::O_TMPFILE as u32, libc::O_TMPFILE as u32))],
                ])
            }
            Call::File(FileCall::Execute(_)) if !self.hides => When::Never,
            Call::File(FileCall::Open(place)) => {
                let changing = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
                When::AnyBit(place.next(), changing as u32)
            }
            Call::Ioctl => requests(&[
                &request::TYPE,
                &request::HANG_UP,
                &request::SET_OWNER,
                &request::SET_FLAGS,
                if self.is_interactive { &request::TAKE_TERMINAL } else { &[] },
            ]),
            // Signal 0 only asks whether a process exists, and Landlock answers that.
            Call::Process(ProcessCall::Kill) if self.features.signals => When::Any(vec![
                vec![(Low(1), Not(0))],
                vec![(Low(0), AtLeast(self.monitor.wrapping_neg()))],
            ]),
            // Go preempts its own threads with SIGURG all the time, which does nothing to a process that
            // has not asked for it. Landlock still refuses that signal to a newer process outside.
            Call::Process(ProcessCall::Signal(signal)) if self.features.signals => {
                let is_sent = (Low(signal), Not(0));
                When::Any(vec![
                    vec![is_sent, (Low(signal), Not(libc::SIGURG as u32))],
                    vec![is_sent, (Low(0), AtMost(self.monitor))],
                ])
            }
            Call::Process(ProcessCall::Fcntl) => {
                When::Among(1, vec![libc::F_SETOWN as u32, calls::F_SETOWN_EX as u32])
            }
            Call::Process(ProcessCall::Prlimit | ProcessCall::Schedule) => {
                When::AnyBit(0, u32::MAX)
            }
            Call::Seccomp => {
                let flag = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
                let listens = (Low(1), Masked(flag, flag));
                When::Any(vec![vec![(Low(0), Equal(libc::SECCOMP_SET_MODE_FILTER)), listens]])
            }
            Call::Network(call) if self.restricts_network => self.notified_of_network(call),
            // A fenced inside may restrict the network, and then needs its UDP sockets made for it.
            Call::Network(NetworkCall::Socket) => {
                When::Any(IP_FAMILIES.map(|family| of_type(family, libc::SOCK_DGRAM)).into())
            }
            Call::Network(_) => When::Never,
            Call::Connect(address @ 4) if self.restricts_network => When::Any(vec![
                vec![(Low(address + 1), Not(0))],
                vec![(Low(3), Masked(FAST_OPEN, FAST_OPEN))],
            ]),
            // Datagrams to IP addresses, told by their length, would be slowed for nothing.
            Call::Connect(address @ 4) => {
                let is_not = |length: usize| (Low(address + 1), Not(length as u32));
                When::Any(vec![vec![
                    is_not(0),
                    is_not(size_of::<libc::sockaddr_in>()),
                    is_not(size_of::<libc::sockaddr_in6>()),
                ]])
            }
            Call::Prctl if self.emulates => {
                When::Among(0, vec![CONTROL_CALL as u32, libc::PR_SET_DUMPABLE as u32])
            }
            Call::Prctl => When::Among(0, vec![CONTROL_CALL as u32]),
            Call::OpenTree => When::AnyBit(2, libc::OPEN_TREE_CLONE),
            _ => When::Always,
        }
    }

    fn notified_of_network(&self, call: NetworkCall) -> When {
        match call {
            NetworkCall::Socket if !self.features.guards_connections() => {
                families_but(&[libc::AF_NETLINK, libc::AF_ALG])
            }
            NetworkCall::Socket | NetworkCall::Pair => families_but(&LOCAL_FAMILIES),
            NetworkCall::Listen | NetworkCall::OwnName => When::Always,
            NetworkCall::SetOption => {
                let is = |(level, name): (i32, i32)| {
                    vec![(Low(1), Equal(level as u32)), (Low(2), Equal(name as u32))]
                };
                When::Any(LEAKING_OPTIONS.map(is).into())
            }
            NetworkCall::SendMessage(flags) => {
                When::Any(vec![vec![(Low(flags), Not(HANDOVER_FLAGS as u32))]])
            }
            // Resolvers check who has answered. These are the forms in which musl and c-ares ask.
            NetworkCall::ReceiveFrom => {
                When::Any([Low(4), High(4)].map(|from| vec![(from, Not(0))]).into())
            }
            NetworkCall::ReceiveMessage => When::Among(2, vec![0]),
            NetworkCall::Multiplexed => When::Absent,
        }
    }

    /// What is refused when nobody can be asked.
    fn refused(&self, call: Call) -> When {
        let guards_truncation = self.features.writes && !self.features.truncation;
        match call {
            Call::File(FileCall::Truncate) if guards_truncation => When::Always,
            // Its flags are in memory, where a filter cannot look.
            Call::File(FileCall::Openat2) if guards_truncation => When::Absent,
            Call::File(FileCall::Open(place)) if guards_truncation => {
                let mask = (libc::O_ACCMODE | libc::O_TRUNC) as u32;
                let not_writing = [libc::O_RDONLY, libc::O_ACCMODE];
                When::Any(
                    not_writing
                        .map(|mode| {
                            vec![(Low(place.next()), Masked(mask, (mode | libc::O_TRUNC) as u32))]
                        })
                        .into(),
                )
            }
            Call::Network(NetworkCall::Socket) if self.delegates_network => neither_tcp_nor_udp(),
            Call::Network(NetworkCall::SetOption) if self.delegates_network => {
                self.notified_of_network(NetworkCall::SetOption)
            }
            Call::Network(NetworkCall::SendMessage(flags)) if self.delegates_network => {
                When::AnyBit(flags, FAST_OPEN)
            }
            Call::Connect(4) if self.delegates_network => When::AnyBit(3, FAST_OPEN),
            Call::Network(NetworkCall::Socket | NetworkCall::Pair) if self.restricts_network => {
                families_but(&LOCAL_FAMILIES)
            }
            Call::Network(NetworkCall::Multiplexed) if self.restricts_network => When::Absent,
            // The outer supervisor refuses the rest. An error from here would hide it from the card.
            _ if self.mode == SupervisorMode::Nested => When::Never,
            Call::Absent => When::Absent,
            Call::Machine(_) => When::Always,
            Call::OpenTree => When::AnyBit(2, libc::OPEN_TREE_CLONE),
            Call::Ioctl => requests(&[&request::TYPE, &request::HANG_UP]),
            Call::File(FileCall::Mknod(place)) => {
                let kind = |kind| vec![(Low(place.next()), Masked(libc::S_IFMT, kind))];
                When::Any(vec![kind(libc::S_IFCHR), kind(libc::S_IFBLK)])
            }
            Call::Process(ProcessCall::Kill) => When::Among(0, vec![u32::MAX]),
            // A lowered CPU limit kills, whatever Landlock says about signals.
            Call::Process(ProcessCall::Prlimit) => {
                When::Any([Low(2), High(2)].map(|new| vec![(Low(0), Not(0)), (new, Not(0))]).into())
            }
            _ => When::Never,
        }
    }
}

fn families_but(free: &[i32]) -> When {
    When::Any(vec![free.iter().map(|&family| (Low(0), Not(family as u32))).collect()])
}

fn of_type(family: i32, kind: i32) -> Vec<(ArgumentHalf, Is)> {
    vec![(Low(0), Equal(family as u32)), (Low(1), Masked(0xf, kind as u32))]
}

/// The sockets that can leave the machine without a call that an outer supervisor always sees.
fn neither_tcp_nor_udp() -> When {
    let known = LOCAL_FAMILIES.iter().chain(&IP_FAMILIES);
    let mut cases = vec![known.map(|&family| (Low(0), Not(family as u32))).collect()];
    for family in IP_FAMILIES {
        let is_family = (Low(0), Equal(family as u32));
        let protocols = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP]
            .map(|protocol| (Low(2), Not(protocol as u32)));
        cases.push([is_family].into_iter().chain(protocols).collect());
        cases.extend(
            [libc::SOCK_RAW, libc::SOCK_SEQPACKET, libc::SOCK_DCCP]
                .map(|kind| of_type(family, kind)),
        );
    }
    When::Any(cases)
}

fn requests(lists: &[&[u32]]) -> When {
    When::Among(1, lists.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_no_number_twice() {
        for architecture in [calls::NATIVE, calls::I386] {
            let numbers: Vec<_> = calls::of(architecture).map(|(number, _)| number).collect();
            let distinct: std::collections::BTreeSet<_> = numbers.iter().collect();
            assert_eq!(distinct.len(), numbers.len());
            assert!(numbers.iter().all(|&number| number <= calls::NEWEST_CALL));
        }
    }
}
