//! Recurring time windows: a cron schedule and how long each occurrence lasts.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::tz::TimeZone;

use super::duration::{DurationError, parse_duration};

/// How many occurrences that run into each other are followed to their end.
const MOST_OVERLAPS: usize = 2_000;

/// A window that opens at each hit of a cron schedule, in UTC.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    schedule: Cron,
    duration: Duration,
}

/// A schedule or a duration that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WindowError {
    #[error("{schedule:?} is not a cron schedule: {cause}")]
    Schedule { schedule: String, cause: String },
    #[error(transparent)]
    Duration(#[from] DurationError),
}

impl Window {
    /// Reads a five-field cron schedule, or a macro such as `@daily`, and a Go duration.
    pub fn parse(schedule: &str, duration: &str) -> Result<Self, WindowError> {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
        // The parser does not know this alias.
        let pattern = if schedule == "@midnight" { "@daily" } else { schedule };
        let schedule = parser
            .parse(pattern)
            .map_err(|error| WindowError::Schedule { schedule: schedule.to_owned(), cause: error.to_string() })?;
        Ok(Self { schedule, duration: parse_duration(duration)? })
    }

    /// When the window that is open now closes. `None` if each hit comes before the last one's end.
    pub fn closes(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = std::iter::successors(Some(now), |time| self.end_of_latest(*time));
        ends.take(MOST_OVERLAPS).find(|time| !self.is_active(*time))
    }

    /// When the latest occurrence that has begun ends, or ended.
    pub(crate) fn end_of_latest(&self, now: Timestamp) -> Option<Timestamp> {
        let opened = self.schedule.find_previous_occurrence(&TimeZone::UTC.to_datetime(now), true).ok()?;
        TimeZone::UTC.to_timestamp(opened).ok()?.checked_add(self.duration).ok()
    }

    /// Whether the schedule had a hit less than the window's duration ago.
    pub fn is_active(&self, now: Timestamp) -> bool {
        let now = TimeZone::UTC.to_datetime(now);
        self.schedule
            .find_previous_occurrence(&now, true)
            .is_ok_and(|opened| now.duration_since(opened).unsigned_abs() < self.duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn active(schedule: &str, duration: &str, now: &str) -> bool {
        Window::parse(schedule, duration).unwrap().is_active(now.parse().unwrap())
    }

    #[test]
    fn is_open_from_the_hit_until_the_duration_ends() {
        let office_hours = |now| active("0 9 * * mon-fri", "8h", now);
        assert!(!office_hours("2025-01-06T08:59:59Z"));
        assert!(office_hours("2025-01-06T09:00:00Z"));
        assert!(office_hours("2025-01-06T16:59:59.5Z"));
        assert!(!office_hours("2025-01-06T17:00:00Z"));
        assert!(!office_hours("2025-01-05T12:00:00Z"));
    }

    #[test]
    fn reads_macros_and_steps() {
        assert!(active("@midnight", "1h", "2025-01-06T00:30:00Z"));
        assert!(active("0/10 * * * *", "1m", "2025-01-06T03:20:30Z"));
    }

    #[test]
    fn refuses_bad_schedules_and_durations() {
        assert!(Window::parse("0 0 9 * * *", "1h").is_err());
        assert!(Window::parse("61 * * * *", "1h").is_err());
        assert!(Window::parse("@daily", "soon").is_err());
    }

    #[test]
    fn a_window_that_is_open_closes_later() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        crate::fuzz::survives(
            &["0 9 * * mon-fri;8h", "@daily;10m", "*/5 1-3,7 29 2 *;1h30m", "0 0 ? jan sun;720h"],
            |text| {
                let (schedule, duration) = text.split_once(';').unwrap_or((text, "1h"));
                if let Ok(window) = Window::parse(schedule, duration) {
                    assert!(window.closes(now).is_none_or(|end| end >= now && (end > now) == window.is_active(now)));
                }
            },
        );
    }
}
