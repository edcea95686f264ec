//! Decides when the next provisioning pass is due.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Changes;

/// How long to leave between two passes: a multiple of what the last one cost, within bounds.
struct Gap {
    factor: u32,
    least: Duration,
    most: Duration,
}

impl Gap {
    const fn new(factor: u32, least_millis: u64, most_millis: u64) -> Self {
        Self { factor, least: Duration::from_millis(least_millis), most: Duration::from_millis(most_millis) }
    }

    fn after(&self, cost: Duration) -> Duration {
        cost.saturating_mul(self.factor).clamp(self.least, self.most)
    }
}

const URGENT: Gap = Gap::new(1, 50, 500);
/// After a change that may matter to a waiting pod.
const RETRY: Gap = Gap::new(4, 250, 2_000);
/// After a change that only shows in reports.
const REFRESH: Gap = Gap::new(50, 1_000, 20_000);
/// For deadlines of waiting pods and starting nodes.
const UNSETTLED_TIMER: Gap = Gap::new(200, 2_000, 15_000);
/// Keeps the time of the last pass current, which an alert watches.
const SETTLED_TIMER: Duration = Duration::from_secs(60);
const SHORTEST_NOMINATION: Duration = Duration::from_secs(10);

/// How long a machine is kept for the pods that a pass placed on it.
pub fn nomination_span(batch_max: Duration) -> Duration {
    batch_max.saturating_mul(2).max(SHORTEST_NOMINATION)
}

/// What a pass left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// No pod is pending, and no claim is waiting for its instance.
    Settled,
    /// The same, but for pods that were unschedulable before too.
    Stuck,
    Moving,
}

pub struct Schedule {
    batch_idle: Duration,
    batch_max: Duration,
    /// The counters of changes and of requests for a pass, as last noted.
    seen: (Changes, u64),
    /// When the first and the latest pod of the open batch came.
    batch: Option<(Instant, Instant)>,
    is_urgent: bool,
    has_changed: bool,
    have_machines_changed: bool,
    last_pass: LastPass,
    not_before: Instant,
}

#[derive(Clone, Copy)]
pub struct LastPass {
    pub ended: Instant,
    /// The time that it spent computing.
    pub cost: Duration,
    pub outlook: Outlook,
}

impl Schedule {
    /// The first pass is due at once.
    pub fn new(batch_idle: Duration, batch_max: Duration, changes: Changes, now: Instant) -> Self {
        let last_pass = LastPass { ended: now, cost: Duration::ZERO, outlook: Outlook::Moving };
        let seen = (changes, 0);
        Self {
            batch_idle,
            batch_max,
            seen,
            batch: None,
            is_urgent: true,
            has_changed: false,
            have_machines_changed: false,
            last_pass,
            not_before: now,
        }
    }

    pub fn note(&mut self, changes: Changes, requests: u64, now: Instant) {
        let (seen, seen_requests) = std::mem::replace(&mut self.seen, (changes, requests));
        self.is_urgent |= changes.limits != seen.limits || requests != seen_requests;
        self.has_changed |= changes.any != seen.any;
        self.have_machines_changed |= changes.machines != seen.machines;
        if changes.new_pending != seen.new_pending {
            self.batch = Some((self.batch.map_or(now, |(first, _)| first), now));
        }
    }

    pub fn due(&self) -> Instant {
        let LastPass { ended, cost, outlook } = self.last_pass;
        let due = match (self.batch, self.has_changed, outlook) {
            _ if self.is_urgent => ended + URGENT.after(cost),
            // Nothing less than urgent splits a batch.
            (Some((first, latest)), ..) => first + self.batch_max.min((latest - first).saturating_add(self.batch_idle)),
            (None, true, Outlook::Moving) => ended + RETRY.after(cost),
            (None, true, Outlook::Stuck) if self.have_machines_changed => ended + RETRY.after(cost),
            (None, true, _) => ended + REFRESH.after(cost),
            (None, false, Outlook::Settled) => ended + SETTLED_TIMER,
            // In time to renew the nominations.
            (None, false, _) => ended + UNSETTLED_TIMER.after(cost).min(nomination_span(self.batch_max) / 4 * 3),
        };
        due.max(self.not_before)
    }

    /// A pass has covered everything that was noted.
    pub fn passed(&mut self, pass: LastPass) {
        (self.batch, self.is_urgent, self.has_changed, self.last_pass) = (None, false, false, pass);
        self.have_machines_changed = false;
    }

    /// Something failed, so another pass is due then, and none sooner.
    pub fn retry_at(&mut self, when: Instant) {
        (self.is_urgent, self.not_before) = (true, when);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn settled(now: Instant, cost: Duration) -> Schedule {
        let mut schedule = Schedule::new(SECOND, SECOND * 10, Changes::default(), now);
        schedule.passed(LastPass { ended: now, cost, outlook: Outlook::Settled });
        schedule
    }

    #[test]
    fn a_batch_closes_when_pods_stop_coming_or_at_its_longest() {
        let start = Instant::now();
        let mut schedule = settled(start, Duration::ZERO);
        for second in 0..12_u32 {
            let count = u64::from(second) + 1;
            schedule.note(Changes { any: count, new_pending: count, ..Changes::default() }, 0, start + SECOND * second);
            assert_eq!(schedule.due(), start + SECOND * (second + 1).min(10));
        }
    }

    #[test]
    fn a_changed_limit_does_not_wait_for_the_batch() {
        let start = Instant::now();
        let mut schedule = settled(start, SECOND * 5);
        schedule.note(Changes { any: 2, new_pending: 1, limits: 1, machines: 1 }, 0, start);
        assert!(schedule.due() < start + SECOND);
    }

    #[test]
    fn a_pass_that_only_refreshes_reports_is_paced_by_its_cost() {
        let start = Instant::now();
        let mut schedule = settled(start, SECOND / 10);
        assert_eq!(schedule.due(), start + SETTLED_TIMER);
        schedule.note(Changes { any: 1, ..Changes::default() }, 0, start);
        assert_eq!(schedule.due(), start + SECOND * 5);
    }

    #[test]
    fn stuck_pods_are_retried_soon_only_when_a_machine_changes() {
        let start = Instant::now();
        let mut schedule = settled(start, Duration::ZERO);
        schedule.passed(LastPass { ended: start, cost: SECOND / 4, outlook: Outlook::Stuck });
        schedule.note(Changes { any: 1, ..Changes::default() }, 0, start);
        assert_eq!(schedule.due(), start + SECOND * 25 / 2);
        schedule.note(Changes { any: 2, machines: 1, ..Changes::default() }, 0, start);
        assert_eq!(schedule.due(), start + SECOND);
    }
}
