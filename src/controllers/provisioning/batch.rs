//! Decides when the next provisioning pass is due.

use std::time::Duration;

use tokio::time::Instant;

use crate::state::Topics;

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
const REFRESH: Gap = Gap::new(200, 1_000, 20_000);
/// For deadlines of waiting pods and starting nodes.
const MOVING_TIMER: Gap = Gap::new(200, 10_000, 15_000);
/// For reminders, and the end of a back-off.
const STUCK_TIMER: Duration = Duration::from_secs(60);
/// The same, for more pods than one pass can send events to.
const CROWDED_TIMER: Duration = Duration::from_secs(15);
/// For reminders alone.
const SETTLED_TIMER: Duration = Duration::from_secs(300);

/// What a pass left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// No pod is pending, and no claim is waiting for its instance.
    Settled,
    /// The same, but for pods that were unschedulable before too.
    Stuck {
        is_crowded: bool,
    },
    Moving,
}

pub struct Schedule {
    batch_idle: Duration,
    batch_max: Duration,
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
    pub fn new(batch_idle: Duration, batch_max: Duration, now: Instant) -> Self {
        let last_pass = LastPass { ended: now, cost: Duration::ZERO, outlook: Outlook::Moving };

        Self {
            batch_idle,
            batch_max,
            batch: None,
            is_urgent: true,
            has_changed: false,
            have_machines_changed: false,
            last_pass,
            not_before: now,
        }
    }

    pub fn note(&mut self, news: Topics, now: Instant) {
        // The pods of a machine that leaves are all known at once, so no batch need gather them.
        self.is_urgent |= news.touch(Topics::LIMITS | Topics::DEPARTURES);
        self.has_changed |= news.touch(Topics::CLUSTER);
        self.have_machines_changed |= news.touch(Topics::MACHINES);
        if news.touch(Topics::NEW_PENDING) {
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
            (None, true, Outlook::Stuck { .. }) if self.have_machines_changed => ended + RETRY.after(cost),
            (None, true, _) => ended + REFRESH.after(cost),
            (None, false, Outlook::Settled) => ended + SETTLED_TIMER,
            (None, false, Outlook::Stuck { is_crowded }) => {
                ended + if is_crowded { CROWDED_TIMER } else { STUCK_TIMER }
            }
            (None, false, Outlook::Moving) => ended + MOVING_TIMER.after(cost),
        };
        due.max(self.not_before)
    }

    /// Whether another pass would only find what the last one did.
    pub fn is_idle(&self) -> bool {
        self.last_pass.outlook == Outlook::Settled && !self.is_urgent && !self.has_changed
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
        let mut schedule = Schedule::new(SECOND, SECOND * 10, now);
        schedule.passed(LastPass { ended: now, cost, outlook: Outlook::Settled });
        schedule
    }

    #[test]
    fn a_batch_closes_when_pods_stop_coming_or_at_its_longest() {
        let start = Instant::now();
        let mut schedule = settled(start, Duration::ZERO);
        for second in 0..12_u32 {
            schedule.note(Topics::PODS | Topics::NEW_PENDING, start + SECOND * second);
            assert_eq!(schedule.due(), start + SECOND * (second + 1).min(10));
        }
    }

    #[test]
    fn a_changed_limit_does_not_wait_for_the_batch() {
        let start = Instant::now();
        let mut schedule = settled(start, SECOND * 5);
        schedule.note(Topics::NEW_PENDING | Topics::LIMITS, start);
        assert!(schedule.due() < start + SECOND);
    }

    #[test]
    fn a_pass_that_only_refreshes_reports_is_paced_by_its_cost() {
        let start = Instant::now();
        let mut schedule = settled(start, SECOND / 40);
        assert_eq!(schedule.due(), start + SETTLED_TIMER);
        schedule.note(Topics::PODS, start);
        assert_eq!(schedule.due(), start + SECOND * 5);
    }

    #[test]
    fn stuck_pods_are_retried_soon_only_when_a_machine_changes() {
        let start = Instant::now();
        let mut schedule = settled(start, Duration::ZERO);
        schedule.passed(LastPass { ended: start, cost: SECOND / 4, outlook: Outlook::Stuck { is_crowded: false } });
        schedule.note(Topics::PODS, start);
        assert_eq!(schedule.due(), start + SECOND * 20);
        schedule.note(Topics::NODES, start);
        assert_eq!(schedule.due(), start + SECOND);
    }
}
