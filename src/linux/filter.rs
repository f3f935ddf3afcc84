//! Builds the seccomp filter from the table of calls.
//!
//! seccompiler compiles the tests on arguments. Around them go the things that it cannot express:
//! notification, a second action, the ceiling on call numbers, and 32-bit programs.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{self, Eq, Ge, Le, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

use super::Watch;
use super::calls::{self, Call, FileCall, ProcessCall, request};
use super::landlock::Powers;

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const NO_SUCH_CALL: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// seccompiler opens each program with its own test of the architecture.
const PROLOGUE: usize = 3;
/// Marks a position whose 64 bits all count. The kernel reads only the low 32 of the others.
const POINTER: usize = 0x100;

/// An argument's position, an operator and a value.
type Test = (usize, SeccompCmpOp, u32);

enum When {
    Never,
    Always,
    /// Any one of these lists of tests holds in full.
    Any(Vec<Vec<Test>>),
    Absent,
}

pub struct Plan<'a> {
    pub watch: &'a Watch,
    pub powers: Powers,
    /// Processes with a number up to this one were probably there before the command.
    pub keeper: u32,
}

impl Plan<'_> {
    pub fn compile(&self) -> Result<BpfProgram, BackendError> {
        let mut program = vec![step(LOAD, ARCHITECTURE_OFFSET, 0, 0)];
        let compatible = cfg!(target_arch = "x86_64").then_some(calls::I386);
        for architecture in [calls::NATIVE].into_iter().chain(compatible) {
            let section = self.section(architecture)?;
            program.push(step(IF_EQUAL, architecture, 1, 0));
            program.push(step(JUMP, section.len() as u32, 0, 0));
            program.extend(section);
        }
        program.push(step(RETURN, NO_SUCH_CALL, 0, 0));
        Ok(program)
    }

    fn section(&self, architecture: u32) -> Result<BpfProgram, BackendError> {
        let supervised = matches!(self.watch, Watch::Supervised);
        let caught = if supervised { libc::SECCOMP_RET_USER_NOTIF } else { REFUSE };
        let (mut always, mut absent, mut by_argument) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (number, call) in calls::of(architecture) {
            match if supervised { self.notified(call) } else { self.refused(call) } {
                When::Never => {}
                When::Always => always.push(number),
                When::Absent => absent.push(number),
                When::Any(cases) => {
                    by_argument.insert(
                        number.into(),
                        cases.into_iter().map(rule).collect::<Result<_, _>>()?,
                    );
                }
            }
        }
        let mut section = vec![
            step(LOAD, NUMBER_OFFSET, 0, 0),
            step(IF_ABOVE, calls::NEWEST_CALL, 0, 1),
            step(RETURN, NO_SUCH_CALL, 0, 0),
        ];
        section.extend(return_if_among(&absent, NO_SUCH_CALL));
        section.extend(return_if_among(&always, caught));
        let marker = SeccompAction::Trace(0);
        let native = TargetArch::try_from(std::env::consts::ARCH)?;
        let tests = SeccompFilter::new(by_argument, SeccompAction::Allow, marker.clone(), native)?;
        let marker = u32::from(marker);
        section.extend(BpfProgram::try_from(tests)?.into_iter().skip(PROLOGUE).map(|mut found| {
            if (found.code, found.k) == (RETURN, marker) {
                found.k = caught;
            }
            found
        }));
        Ok(section)
    }

    /// What the supervisor sees. Every notification can be interrupted, so fewer is better.
    fn notified(&self, call: Call) -> When {
        let is = |argument, value: i32| (argument, Eq, value as u32);
        let older = |signal| vec![(0, Ge, 1), (0, Le, self.keeper), (signal, Ne, 0)];
        match call {
            Call::Absent => When::Absent,
            Call::File(FileCall::Open(place)) => {
                let changing = [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
                When::Any(changing.map(|flag| vec![has(place.next(), flag as u32)]).into())
            }
            Call::Ioctl => requests(&[
                &request::TYPE,
                &request::HANG_UP,
                &request::SET_OWNER,
                &request::SET_FLAGS,
            ]),
            // Landlock refuses the rest, so only targets that are probably outside need a card.
            Call::Process(ProcessCall::Kill) if self.powers.signals => {
                When::Any(vec![older(1), vec![(0, Ge, self.keeper.wrapping_neg())]])
            }
            Call::Process(ProcessCall::Signal(signal)) if self.powers.signals => {
                When::Any(vec![older(signal)])
            }
            Call::Process(ProcessCall::Fcntl) => {
                When::Any(vec![vec![is(1, libc::F_SETOWN)], vec![is(1, calls::F_SETOWN_EX)]])
            }
            Call::Process(ProcessCall::Prlimit | ProcessCall::Schedule) => {
                When::Any(vec![vec![(0, Ne, 0)]])
            }
            Call::Seccomp => {
                let listens = has(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
                When::Any(vec![vec![(0, Eq, libc::SECCOMP_SET_MODE_FILTER), listens]])
            }
            Call::Prctl => When::Any(vec![vec![is(0, calls::ASK_SUPERVISOR)]]),
            _ => When::Always,
        }
    }

    /// What is refused when nobody can be asked.
    fn refused(&self, call: Call) -> When {
        let guards_truncation = self.powers.writes && !self.powers.truncation;
        match call {
            Call::File(FileCall::Truncate) if guards_truncation => When::Always,
            // Its flags are in memory, where a filter cannot look.
            Call::File(FileCall::Openat2) if guards_truncation => When::Absent,
            Call::File(FileCall::Open(place)) if guards_truncation => {
                let mask = MaskedEq((libc::O_ACCMODE | libc::O_TRUNC) as u64);
                let not_writing = [libc::O_RDONLY, libc::O_ACCMODE];
                When::Any(
                    not_writing
                        .map(|mode| {
                            vec![(place.next(), mask.clone(), (mode | libc::O_TRUNC) as u32)]
                        })
                        .into(),
                )
            }
            // The outer supervisor refuses the rest. An error from here would hide it from the card.
            _ if matches!(self.watch, Watch::Nested) => When::Never,
            Call::Absent => When::Absent,
            Call::Machine(_) => When::Always,
            Call::Ioctl => requests(&[&request::TYPE, &request::HANG_UP]),
            Call::File(FileCall::Mknod(place)) => {
                let kind = |kind| vec![(place.next(), MaskedEq(libc::S_IFMT.into()), kind)];
                When::Any(vec![kind(libc::S_IFCHR), kind(libc::S_IFBLK)])
            }
            Call::Process(ProcessCall::Kill) => When::Any(vec![vec![(0, Eq, u32::MAX)]]),
            // A lowered CPU limit kills, whatever Landlock says about signals.
            Call::Process(ProcessCall::Prlimit) => {
                When::Any(vec![vec![(0, Ne, 0), (2 | POINTER, Ne, 0)]])
            }
            _ => When::Never,
        }
    }
}

fn has(argument: usize, flag: u32) -> Test {
    (argument, MaskedEq(flag.into()), flag)
}

fn requests(lists: &[&[u32]]) -> When {
    When::Any(lists.concat().into_iter().map(|request| vec![(1, Eq, request)]).collect())
}

fn rule(tests: Vec<Test>) -> Result<SeccompRule, BackendError> {
    let conditions = tests.into_iter().map(|(argument, operator, value)| {
        let width =
            if argument & POINTER == 0 { SeccompCmpArgLen::Dword } else { SeccompCmpArgLen::Qword };
        SeccompCondition::new((argument & !POINTER) as u8, width, operator, value.into())
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}

/// Jumps are eight bits wide, which the table's size allows.
fn return_if_among(numbers: &[u32], action: u32) -> BpfProgram {
    let tests = numbers.iter().zip((1..=numbers.len()).rev());
    let mut steps: Vec<_> =
        tests.map(|(&number, left)| step(IF_EQUAL, number, left as u8, 0)).collect();
    steps.extend([step(JUMP, 1, 0, 0), step(RETURN, action, 0, 0)]);
    steps
}

fn step(code: u16, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code, jt, jf, k }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_no_number_twice_and_fits_short_jumps() {
        for architecture in [calls::NATIVE, calls::I386] {
            let numbers: Vec<_> = calls::of(architecture).map(|(number, _)| number).collect();
            let distinct: std::collections::BTreeSet<_> = numbers.iter().collect();
            assert_eq!(distinct.len(), numbers.len());
            assert!(numbers.len() < 256);
            assert!(numbers.iter().all(|&number| number <= calls::NEWEST_CALL));
        }
    }
}
