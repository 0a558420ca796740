//! Timestamps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// A moment, counted from 1970.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Debug,
    Default,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Time {
    /// Whole seconds; negative before 1970.
    pub seconds: i64,
    /// Nanoseconds after that second.
    pub nanos: u32,
}

impl Time {
    #[inline]
    pub(crate) fn from_nanos(nanos: i64) -> Time {
        let seconds = nanos.div_euclid(NANOS_PER_SECOND);
        Time { seconds, nanos: nanos.rem_euclid(NANOS_PER_SECOND) as u32 }
    }

    /// `None` for a time that is centuries away.
    pub(crate) fn to_nanos(self) -> Option<i64> {
        self.seconds.checked_mul(NANOS_PER_SECOND)?.checked_add(self.nanos.into())
    }

    pub(crate) fn is_valid(self) -> bool {
        i64::from(self.nanos) < NANOS_PER_SECOND
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let second = i128::from(NANOS_PER_SECOND);
        Time { seconds: nanos.div_euclid(second) as i64, nanos: nanos.rem_euclid(second) as u32 }
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> SystemTime {
        let seconds = Duration::from_secs(time.seconds.unsigned_abs());
        let whole = match time.seconds {
            ..0 => UNIX_EPOCH.checked_sub(seconds),
            0.. => UNIX_EPOCH.checked_add(seconds),
        };
        let nanos = Duration::from_nanos(time.nanos.into());
        whole.and_then(|whole| whole.checked_add(nanos)).unwrap_or(UNIX_EPOCH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_times_survive_conversion() {
        for seconds in [i64::MIN, -1, 0, 1 << 33, i64::MAX] {
            let time = Time { seconds, nanos: 999_999_999 };
            assert_eq!(Time::from(SystemTime::from(time)), time);
        }
    }
}
