//! Decides when to set SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, which runs caller and supervisor on one
//! CPU. That is much the fastest for one caller, but it would put several on that CPU too.

/// The calls between two checks for contention.
const WINDOW: u32 = 64;
/// Checks without contention before sync wake-up is switched on again.
const QUIET_CHECKS: u32 = 8;

#[derive(Default)]
pub struct SyncWakeup {
    calls: u32,
    latest: i32,
    /// The caller before that one, if it called since the last check.
    other: Option<i32>,
    checks_left_off: u32,
}

impl SyncWakeup {
    /// Returns whether the flag should be on, when that changes. `competes` says whether another thread
    /// wants a CPU or the supervisor at this moment.
    pub fn after_call(&mut self, thread: i32, competes: impl FnOnce(i32) -> bool) -> Option<bool> {
        if thread != self.latest {
            self.other = Some(std::mem::replace(&mut self.latest, thread));
        }
        self.calls = (self.calls + 1) % WINDOW;
        if self.calls > 0 {
            return None;
        }
        let was_on = self.checks_left_off == 0;
        let is_contended = self.other.take().is_some_and(competes);
        self.checks_left_off =
            if is_contended { QUIET_CHECKS } else { self.checks_left_off.saturating_sub(1) };
        let is_on = self.checks_left_off == 0;
        (is_on != was_on).then_some(is_on)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_that_compete_are_spread_and_only_while_they_do() {
        let mut sync_wakeup = SyncWakeup::default();
        let mut changes = |threads: &[i32], competes: bool| -> Vec<bool> {
            let calls = threads.iter().cycle().take(10_000);
            calls.filter_map(|&thread| sync_wakeup.after_call(thread, |_| competes)).collect()
        };
        assert_eq!(changes(&[7, 8], false), [] as [bool; 0]);
        assert_eq!(changes(&[7, 8], true), [false]);
        assert_eq!(changes(&[7], true), [true]);
    }
}
