//! Reads the moment that `--since` names.

use std::time::SystemTime;

use jiff::civil::{DateTime, Time as Clock};
use jiff::{Timestamp, Zoned};

use crate::config::settings::values::duration;
use crate::undo::Time;

/// An age such as `10m`, a time of day such as `14:05`, or a date with or without one.
pub fn moment(text: &str, now: &Zoned) -> Option<Time> {
    let local = || {
        if let Ok(clock) = Clock::strptime("%H:%M", text).or(Clock::strptime("%H:%M:%S", text)) {
            // At one in the morning, 23:00 is yesterday's.
            let today = now.with().time(clock).build().ok()?;
            return if today > *now { today.yesterday().ok() } else { Some(today) };
        }
        if !text.contains('-') {
            return None;
        }
        text.parse::<DateTime>().ok()?.to_zoned(now.time_zone().clone()).ok()
    };
    // A bare number could as well be the start of an id.
    let age = if text.ends_with(char::is_alphabetic) { duration(text).ok() } else { None };
    let by_age = age.map(|age| now.timestamp().checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH));
    let stamp = by_age.or_else(|| text.parse().ok()).or_else(|| Some(local()?.timestamp()))?;
    Some(SystemTime::from(stamp).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_clock_times_and_dates_are_read_in_the_local_zone() {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(2));
        let now = "2026-03-10T01:00:00".parse::<DateTime>().unwrap().to_zoned(zone).unwrap();
        let minutes_ago =
            |text| moment(text, &now).map(|at| (now.timestamp().as_second() - at.0) / 60);
        for (text, minutes) in [
            ("10m", 10),
            ("1.5h", 90),
            ("0:30", 30),
            ("23:00", 120),
            ("2026-03-09", 1500),
            ("2026-03-09 23:30", 90),
            ("2026-03-09T22:00:00Z", 60),
        ] {
            assert_eq!(minutes_ago(text), Some(minutes), "{text}");
        }
        for text in ["", "10", "20260309", "25:00", "noon", "1a2b3c4d"] {
            assert_eq!(minutes_ago(text), None, "{text}");
        }
    }
}
