//! Decides, from a series of looks at one resource, whether a job is about to exhaust it.

use std::collections::BTreeMap;
use std::time::Duration;

/// How much each job has, by the job's number.
pub type Amounts = BTreeMap<u64, u64>;

/// No job is ended while this share of its room is left, however fast it grows.
const SAFE_PERCENT: u64 = 15;
/// A job that grows slowly goes on until this share is left.
const LAST_PERCENT: u64 = 5;
const LAST_BYTES: u64 = 1 << 30;
/// How long it can take from one sample until a job has been stopped.
const REACTION: Duration = Duration::from_millis(100);

pub struct Trend {
    /// The most that has been free.
    peak: u64,
    /// What was free at each look since it last rose, and what the jobs had then.
    looks: Vec<(u64, Amounts)>,
    /// Forks outrun any sampling, so processes are stopped at the safe share.
    is_always_fast: bool,
}

impl Trend {
    /// `peak` was free before the command had taken anything.
    pub fn new(peak: u64, is_always_fast: bool) -> Self {
        Self { peak, looks: vec![(peak, Amounts::new())], is_always_fast }
    }

    /// Looking costs far more than sampling, so it waits until what is free has changed by an eighth.
    pub fn needs_look(&mut self, free: u64) -> bool {
        self.peak = self.peak.max(free);
        if free > self.peak / 2 {
            self.looks = vec![(self.peak, Amounts::new())];
            return false;
        }
        self.looks.last().is_none_or(|&(before, _)| free.abs_diff(before) > before / 8)
    }

    /// Takes in a look, and returns the job that has taken most of what has gone lately.
    pub fn cause(&mut self, free: u64, amounts: Amounts) -> Option<u64> {
        self.looks.retain(|&(before, _)| before > free);
        let twice = self.looks.iter().rfind(|&&(before, _)| before / 2 >= free);
        let cause_since = |(before, earlier): &(u64, Amounts)| {
            let (job, growth) = most_grown(earlier, &amounts)?;
            (growth > (before - free) / 2).then_some(job)
        };
        // A job that has stopped growing is no cause, and neither is one that has only just begun.
        let cause = twice.or(self.looks.first()).and_then(cause_since);
        let cause = cause.filter(|&job| self.looks.last().and_then(cause_since) == Some(job));
        self.looks.push((free, amounts));
        cause
    }

    /// Starts anew from the last look, once a job has been ended.
    pub fn forget_earlier_looks(&mut self) {
        self.looks.drain(..self.looks.len().saturating_sub(1));
    }

    /// What has to stay free, of the `room` that a job had. `rate` is how much goes each second.
    pub fn reserve(&self, room: u64, rate: u64) -> u64 {
        let safe = room.saturating_mul(SAFE_PERCENT) / 100;
        let last = (room.saturating_mul(LAST_PERCENT) / 100).min(LAST_BYTES);
        let in_reaction = (rate as f64 * REACTION.as_secs_f64()) as u64;
        if self.is_always_fast { safe } else { in_reaction.clamp(last, safe) }
    }
}

/// The job that has grown the most, and by how much. `None` if none has grown.
pub fn most_grown(earlier: &Amounts, now: &Amounts) -> Option<(u64, u64)> {
    let growth = |(&job, &amount): (&u64, &u64)| {
        (job, amount.saturating_sub(*earlier.get(&job).unwrap_or(&0)))
    };
    now.iter().map(growth).filter(|&(_, growth)| growth > 0).max_by_key(|&(_, growth)| growth)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays steps of what the job and the others hold, on a machine of 1,000. Returns what was free
    /// when the job was ended.
    fn ended_at(steps: impl IntoIterator<Item = (u64, u64)>, rate: u64) -> Option<u64> {
        let mut trend = Trend::new(1000, false);
        steps.into_iter().find_map(|(job, others)| {
            let free = 1000 - job - others;
            let is_ended = trend.needs_look(free)
                && trend.cause(free, [(1, job)].into()).is_some()
                && free < trend.reserve(free + job, rate);
            is_ended.then_some(free)
        })
    }

    #[test]
    fn a_job_that_grows_without_end_is_ended_before_the_end_whatever_the_others_hold() {
        for others in [0, 300, 800] {
            let room = 1000 - others;
            let steps = || (0..=room).map(|job| (job, others));
            let (slow, fast) =
                (ended_at(steps(), 0).unwrap(), ended_at(steps(), u64::MAX).unwrap());
            assert!((room * 3 / 100..=room * 5 / 100).contains(&slow), "{slow} of {room}");
            assert!((room * 12 / 100..=room * 15 / 100).contains(&fast), "{fast} of {room}");
        }
        assert_eq!(ended_at([(1000, 0)], 0), Some(0));
    }

    #[test]
    fn a_job_that_fits_is_left_alone_also_when_somebody_else_takes_the_rest() {
        for size in [5, 100, 400, 600, 840] {
            let growing = (0..=size).map(|job| (job, 0));
            let beside_runaway = (0..=1000 - size).map(|others| (size, others));
            assert_eq!(ended_at(growing.chain(beside_runaway), u64::MAX), None, "{size}");
        }
        let slower = (0..=90).map(|step| (step, step * 10));
        assert_eq!(ended_at(slower, u64::MAX), None);
    }
}
