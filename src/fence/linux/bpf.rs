//! Assembles a seccomp program.
//!
//! The kernel spends about a microsecond per instruction on every start, so the program is kept
//! short: numbers are matched in runs, and both architectures share each test. No crate offers
//! that together with notification, a ceiling on call numbers and a second architecture.

use std::collections::BTreeMap;

use libc::sock_filter;

use super::calls::NEWEST_CALL;

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ) as u16;
const IF_ABOVE: u16 = (libc::BPF_JMP | libc::BPF_JGT) as u16;
const IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE) as u16;
const IF_ANY_BIT: u16 = (libc::BPF_JMP | libc::BPF_JSET) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND) as u16;
const RETURN: u16 = libc::BPF_RET as u16;

const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
const NO_SUCH_CALL: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const LONGEST_CHAIN: usize = 24;

/// One half of an argument. Of an `int`, the kernel reads only the low one.
#[derive(Clone, Copy, PartialEq)]
pub enum ArgumentHalf {
    Low(usize),
    High(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Is {
    Equal(u32),
    Not(u32),
    AtLeast(u32),
    AtMost(u32),
    /// Equal to the second, in the bits of the first.
    Masked(u32, u32),
}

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
    Any(Vec<Vec<(ArgumentHalf, Is)>>),
}

/// An architecture, and its calls by number.
pub type Section = (u32, BTreeMap<u32, When>);

/// A program written from its end, so that each jump's target is known. A label is the length of
/// the program from that instruction on.
#[derive(Default)]
struct Backwards(Vec<sock_filter>);
type Label = usize;

pub fn assemble(sections: Vec<Section>, caught: u32) -> Vec<sock_filter> {
    let mut code = Backwards::default();
    let allow = code.push(RETURN, libc::SECCOMP_RET_ALLOW);
    let catch = code.push(RETURN, caught);
    let absent = code.push(RETURN, NO_SUCH_CALL);
    let mut labels = vec![(&When::Never, allow), (&When::Always, catch), (&When::Absent, absent)];
    for when in sections.iter().flat_map(|(_, calls)| calls.values()) {
        if labels.iter().all(|(known, _)| *known != when) {
            labels.push((when, code.test(when, catch, allow)));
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
    code.0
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

    fn test(&mut self, when: &When, catch: Label, allow: Label) -> Label {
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
                return cases.iter().fold(allow, |next_case, tests| {
                    tests
                        .iter()
                        .fold(catch, |next, &(word, is)| self.compare(word, is, next, next_case))
                });
            }
            When::Never | When::Always | When::Absent => return catch,
        };
        self.load(ArgumentHalf::Low(*argument))
    }

    fn compare(&mut self, word: ArgumentHalf, is: Is, then: Label, otherwise: Label) -> Label {
        match is {
            Is::Equal(value) | Is::Masked(_, value) => {
                self.branch(IF_EQUAL, value, then, otherwise)
            }
            Is::Not(value) => self.branch(IF_EQUAL, value, otherwise, then),
            Is::AtLeast(value) => self.branch(IF_AT_LEAST, value, then, otherwise),
            Is::AtMost(value) => self.branch(IF_ABOVE, value, otherwise, then),
        };
        if let Is::Masked(mask, _) = is {
            self.push(AND, mask);
        }
        self.load(word)
    }

    /// Both architectures are little-endian.
    fn load(&mut self, word: ArgumentHalf) -> Label {
        let offset = match word {
            ArgumentHalf::Low(argument) => 8 * argument,
            ArgumentHalf::High(argument) => 8 * argument + 4,
        };
        self.push(LOAD, ARGUMENTS + offset as u32)
    }
}

#[cfg(test)]
mod tests {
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
                (LOAD, high) if high == ARGUMENTS + 4 => loaded = 0,
                (AND, _) => loaded &= k,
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
            3 => When::Any(vec![
                vec![(ArgumentHalf::Low(0), Is::AtLeast(3)), (ArgumentHalf::Low(0), Is::AtMost(5))],
                vec![(ArgumentHalf::Low(0), Is::Masked(6, 0)), (ArgumentHalf::Low(0), Is::Not(0))],
                vec![(ArgumentHalf::High(0), Is::Equal(0)), (ArgumentHalf::Low(0), Is::Equal(7))],
            ]),
            4..8 => When::Always,
            _ => When::Never,
        };
        let expected = |kind, argument: u32| match (kind, argument) {
            (0, _) => NO_SUCH_CALL,
            (1, 2..) | (2, 1 | 4) | (3, 1 | 3..=5 | 7) | (4..8, _) => CAUGHT,
            _ => libc::SECCOMP_RET_ALLOW,
        };
        let mut random = fastrand::Rng::with_seed(2);
        for kinds in [8, 12, 40, 200] {
            let tables =
                [0, 1].map(|_| (0..=NEWEST_CALL).map(|_| random.u8(..kinds)).collect::<Vec<_>>());
            let section = |(id, table): (u32, &Vec<u8>)| {
                (id, (0..).zip(table.iter().map(|&k| when(k))).collect())
            };
            let program = assemble((0..).zip(&tables).map(section).collect(), CAUGHT);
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
