//! Assembles a seccomp program.
//!
//! seccompiler compiles the compound tests on arguments. Around them goes what it cannot express:
//! notification, a second action, a ceiling on call numbers, and two architectures. The kernel
//! spends about a microsecond per instruction on every start, so the program is kept short:
//! numbers are matched in runs, and both architectures share each test.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch, sock_filter,
};

use super::calls::NEWEST_CALL;

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ) as u16;
const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT) as u16;
const IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE) as u16;
const IF_ANY_BIT: u16 = (libc::BPF_JMP | libc::BPF_JSET) as u16;
const RETURN: u16 = libc::BPF_RET as u16;

const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
const NO_SUCH_CALL: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// seccompiler opens a program by testing the architecture and the call's number.
const PROLOGUE: usize = 5;
const LONGEST_CHAIN: usize = 24;

/// Marks a position whose 64 bits all count. The kernel reads only the low 32 of the others.
pub const POINTER: usize = 0x100;

/// An argument's position, an operator and a value.
pub type Test = (usize, SeccompCmpOp, u32);

/// When a call is caught.
#[derive(PartialEq)]
pub enum When {
    Never,
    Always,
    /// It answers ENOSYS instead.
    Absent,
    /// This argument has any of these bits.
    AnyBit(usize, u32),
    /// This argument is one of these values.
    Among(usize, Vec<u32>),
    /// Any one of these lists of tests holds in full.
    Any(Vec<Vec<Test>>),
}

/// An architecture, and its calls by number.
pub type Section = (u32, BTreeMap<u32, When>);

/// A program written from its end, so that each jump's target is known. A label is the length of
/// the program from that instruction on.
#[derive(Default)]
struct Backwards(BpfProgram);
type Label = usize;

pub fn assemble(sections: Vec<Section>, caught: u32) -> Result<BpfProgram, BackendError> {
    let mut code = Backwards::default();
    let allow = code.push(RETURN, libc::SECCOMP_RET_ALLOW);
    let catch = code.push(RETURN, caught);
    let absent = code.push(RETURN, NO_SUCH_CALL);
    let mut labels = vec![(&When::Never, allow), (&When::Always, catch), (&When::Absent, absent)];
    for when in sections.iter().flat_map(|(_, calls)| calls.values()) {
        if labels.iter().all(|(known, _)| *known != when) {
            labels.push((when, code.test(when, catch, allow, caught)?));
        }
    }
    let mut other_architecture = absent;
    for (architecture, calls) in sections.iter().rev() {
        let label_of =
            |when| labels.iter().find(|(known, _)| *known == when).map_or(catch, |found| found.1);
        let targets = calls.iter().map(|(&number, when)| (number, label_of(when)));
        let dispatch =
            code.dispatch(&Vec::from_iter(targets.filter(|&(_, label)| label != allow)), allow);
        code.branch(IF_ABOVE, NEWEST_CALL, absent, dispatch);
        let section = code.push(LOAD, NUMBER);
        other_architecture = code.branch(IF_EQUAL, *architecture, section, other_architecture);
    }
    code.push(LOAD, ARCHITECTURE);
    code.0.reverse();
    Ok(code.0)
}

impl Backwards {
    fn push(&mut self, code: u16, k: u32) -> Label {
        self.0.push(sock_filter { code, jt: 0, jf: 0, k });
        self.0.len()
    }

    fn branch(&mut self, code: u16, k: u32, then: Label, otherwise: Label) -> Label {
        // A branch reaches 255 instructions, of which the other target's hop may take one.
        let [then, otherwise] = [then, otherwise].map(|target| match self.0.len() - target {
            ..254 => target,
            far => self.push(JUMP, far as u32),
        });
        let [jt, jf] = [then, otherwise].map(|target| (self.0.len() - target) as u8);
        self.0.push(sock_filter { code, jt, jf, k });
        self.0.len()
    }

    /// Jumps by the loaded number. `targets` is in rising order.
    fn dispatch(&mut self, targets: &[(u32, Label)], otherwise: Label) -> Label {
        // On installing a program, the kernel also runs it once for every number.
        if targets.len() > LONGEST_CHAIN {
            let (low, high) = targets.split_at(targets.len() / 2);
            let [above, below] = [high, low].map(|half| self.dispatch(half, otherwise));
            return self.branch(IF_AT_LEAST, high[0].0, above, below);
        }
        let runs = targets.chunk_by(|low, high| (low.0 + 1, low.1) == *high);
        runs.rev().fold(otherwise, |next, run| match *run {
            [(first, label), .., (last, _)] => {
                let at_least = self.branch(IF_AT_LEAST, first, label, otherwise);
                self.branch(IF_ABOVE, last, next, at_least)
            }
            [(number, label)] => self.branch(IF_EQUAL, number, label, next),
            [] => next,
        })
    }

    fn test(
        &mut self,
        when: &When,
        catch: Label,
        allow: Label,
        caught: u32,
    ) -> Result<Label, BackendError> {
        let argument = match when {
            When::AnyBit(argument, bits) => {
                self.branch(IF_ANY_BIT, *bits, catch, allow);
                argument
            }
            When::Among(argument, values) => {
                values.iter().fold(allow, |next, &value| self.branch(IF_EQUAL, value, catch, next));
                argument
            }
            When::Any(cases) => {
                self.0.extend(compound(cases, caught)?.into_iter().rev());
                return Ok(self.0.len());
            }
            When::Never | When::Always | When::Absent => return Ok(catch),
        };
        Ok(self.push(LOAD, ARGUMENTS + 8 * *argument as u32))
    }
}

fn compound(cases: &[Vec<Test>], caught: u32) -> Result<BpfProgram, BackendError> {
    let condition = |(argument, operator, value): &Test| {
        let width =
            if argument & POINTER == 0 { SeccompCmpArgLen::Dword } else { SeccompCmpArgLen::Qword };
        SeccompCondition::new((argument & !POINTER) as u8, width, operator.clone(), (*value).into())
    };
    let rule = |tests: &Vec<Test>| {
        SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)
    };
    let rules = BTreeMap::from([(0, cases.iter().map(rule).collect::<Result<_, _>>()?)]);
    let marker = SeccompAction::Trace(0);
    let native = TargetArch::try_from(std::env::consts::ARCH)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, marker.clone(), native)?;
    let marker = u32::from(marker);
    let mut program = BpfProgram::try_from(filter)?.split_off(PROLOGUE);
    program
        .iter_mut()
        .filter(|step| (step.code, step.k) == (RETURN, marker))
        .for_each(|step| step.k = caught);
    Ok(program)
}

#[cfg(test)]
mod tests {
    use seccompiler::SeccompCmpOp::{Ge, Le};

    use super::*;

    const CAUGHT: u32 = libc::SECCOMP_RET_USER_NOTIF;

    fn interpret(program: &[sock_filter], architecture: u32, number: u32, argument: u32) -> u32 {
        let (mut at, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let branch = |taken: bool| usize::from(if taken { jt } else { jf });
            at += 1;
            match (code, k) {
                (LOAD, NUMBER) => loaded = number,
                (LOAD, ARCHITECTURE) => loaded = architecture,
                (LOAD, ARGUMENTS) => loaded = argument,
                (JUMP, _) => at += k as usize,
                (IF_EQUAL, _) => at += branch(loaded == k),
                (IF_ABOVE, _) => at += branch(loaded > k),
                (IF_AT_LEAST, _) => at += branch(loaded >= k),
                (IF_ANY_BIT, _) => at += branch(loaded & k != 0),
                (RETURN, _) => return k,
                unknown => panic!("{unknown:?}"),
            }
        }
    }

    #[test]
    fn random_tables_assemble_into_programs_that_mean_the_same() {
        let when = |kind| match kind {
            0 => When::Absent,
            1 => When::AnyBit(0, 6),
            2 => When::Among(0, vec![1, 4]),
            3 => When::Any(vec![vec![(0, Ge, 3), (0, Le, 5)]]),
            4..8 => When::Always,
            _ => When::Never,
        };
        let expected = |kind, argument: u32| match (kind, argument) {
            (0, _) => NO_SUCH_CALL,
            (1, 2..) | (2, 1 | 4) | (3, 3..=5) | (4..8, _) => CAUGHT,
            _ => libc::SECCOMP_RET_ALLOW,
        };
        let mut random = fastrand::Rng::with_seed(2);
        for kinds in [8, 12, 40, 200] {
            let tables =
                [0, 1].map(|_| (0..=NEWEST_CALL).map(|_| random.u8(..kinds)).collect::<Vec<_>>());
            let section = |(id, table): (u32, &Vec<u8>)| {
                (id, (0..).zip(table.iter().map(|&k| when(k))).collect())
            };
            let program = assemble((0..).zip(&tables).map(section).collect(), CAUGHT).unwrap();
            for (architecture, table) in (0..).zip(&tables) {
                for (number, &kind) in (0..).zip(table) {
                    let argument = random.u32(..8);
                    assert_eq!(
                        interpret(&program, architecture, number, argument),
                        expected(kind, argument)
                    );
                }
                assert_eq!(interpret(&program, architecture, 0x4000_0001, 0), NO_SUCH_CALL);
            }
            assert_eq!(interpret(&program, 2, 0, 0), NO_SUCH_CALL);
        }
    }
}
