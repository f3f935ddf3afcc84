//! Points in time as records hold them, and the clock that tests can put forward.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const NANOS: i128 = 1_000_000_000;

/// Seconds since 1970, and nanoseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Time(pub i64, pub u32);

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + Duration::from_nanos(time.as_nanos().unwrap_or(0))
    }
}

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        let nanos = self.nanos() - earlier.nanos() + skipped(earlier, self);
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }

    pub fn age(self) -> Duration {
        Self::now().since(self)
    }

    pub fn after(self, duration: Duration) -> Self {
        Self::from_nanos(self.as_nanos().unwrap_or(0).saturating_add(duration.as_nanos() as u64))
    }

    pub fn before(self, duration: Duration) -> Self {
        Self::from_nanos(self.as_nanos().unwrap_or(0).saturating_sub(duration.as_nanos() as u64))
    }

    /// A nanosecond later.
    pub fn next(self) -> Self {
        if self.1 < 999_999_999 {
            Self(self.0, self.1 + 1)
        } else {
            Self(self.0.saturating_add(1), 0)
        }
    }

    /// `None` before 1970 and after 2262.
    pub fn as_nanos(self) -> Option<u64> {
        i64::try_from(self.nanos()).ok()?.try_into().ok()
    }

    pub fn from_nanos(nanos: u64) -> Self {
        Self((nanos / NANOS as u64) as i64, (nanos % NANOS as u64) as u32)
    }

    pub fn of_file(path: &std::path::Path) -> Option<Self> {
        Some(path.metadata().ok()?.modified().ok()?.into())
    }

    fn nanos(self) -> i128 {
        i128::from(self.0) * NANOS + i128::from(self.1)
    }
}

impl std::fmt::Display for Time {
    /// As RFC 3339 spells it, in UTC.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let since = Duration::from_nanos(self.as_nanos().unwrap_or(0));
        humantime::format_rfc3339(SystemTime::UNIX_EPOCH + since).fmt(out)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since.as_secs() as i64, since.subsec_nanos())
    }
}

#[cfg(not(debug_assertions))]
fn skipped(_: Time, _: Time) -> i128 {
    0
}

/// The time that a test has skipped between two moments, in nanoseconds.
///
/// Each file in the folder that `FENCED_TEST_CLOCK` names skips as many seconds as its name starts
/// with, at the moment when it was made. The kernel's file times cannot be faked, so only the
/// distances between times change.
#[cfg(debug_assertions)]
fn skipped(earlier: Time, later: Time) -> i128 {
    static FOLDER: std::sync::LazyLock<Option<std::ffi::OsString>> =
        std::sync::LazyLock::new(|| std::env::var_os("FENCED_TEST_CLOCK"));
    let files =
        FOLDER.iter().filter_map(|folder| std::fs::read_dir(folder).ok()).flatten().flatten();
    let skips = files.filter_map(|file| {
        let made = Time::from(file.metadata().ok()?.modified().ok()?);
        let seconds: i128 = file.file_name().to_str()?.split('.').next()?.parse().ok()?;
        (earlier..later).contains(&made).then_some(seconds)
    });
    skips.sum::<i128>() * NANOS
}
