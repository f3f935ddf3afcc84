//! Decides whether callers and the supervisor share a CPU. For one caller that is much the fastest
//! way, but it would also herd several callers onto that CPU while the others idle.

/// The calls between two looks.
const WINDOW: u32 = 64;
/// A crowd may go unseen for this many looks.
const PATIENCE: u32 = 8;

#[derive(Default)]
pub struct Handover {
    calls: u32,
    latest: i32,
    /// The caller before that one, if it called since the last look.
    other: Option<i32>,
    looks_left_apart: u32,
}

impl Handover {
    /// Returns whether to share a CPU, when that changes. `competes` says whether another thread
    /// wants a CPU or the supervisor at this moment.
    pub fn after_call(&mut self, thread: i32, competes: impl FnOnce(i32) -> bool) -> Option<bool> {
        if thread != self.latest {
            self.other = Some(std::mem::replace(&mut self.latest, thread));
        }
        self.calls = (self.calls + 1) % WINDOW;
        if self.calls > 0 {
            return None;
        }
        let shared = self.looks_left_apart == 0;
        let is_crowded = self.other.take().is_some_and(competes);
        self.looks_left_apart =
            if is_crowded { PATIENCE } else { self.looks_left_apart.saturating_sub(1) };
        let shares = self.looks_left_apart == 0;
        (shares != shared).then_some(shares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_that_compete_are_spread_and_only_while_they_do() {
        let mut handover = Handover::default();
        let mut changes = |threads: &[i32], competes: bool| -> Vec<bool> {
            let calls = threads.iter().cycle().take(10_000);
            calls.filter_map(|&thread| handover.after_call(thread, |_| competes)).collect()
        };
        assert_eq!(changes(&[7, 8], false), [] as [bool; 0]);
        assert_eq!(changes(&[7, 8], true), [false]);
        assert_eq!(changes(&[7], true), [true]);
    }
}
