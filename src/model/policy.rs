//! DisruptionPolicies, and what those of one pool ask for together.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{ClaimFacts, Selector, Timestamp};
use crate::units::window::Window;

/// For a policy that needs expiry to be graceful, and gives no lead.
const IMPLIED_LEAD: Duration = Duration::from_secs(3600);
const LONGEST_GRACE: Duration = Duration::from_secs(2 * 3600);
/// Windows of several policies that have not met after so many openings are taken never to.
const MOST_OPENINGS: usize = 400;

/// What a window can be for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum WindowReason {
    Empty,
    Underutilized,
    Drifted,
    Expired,
}

impl WindowReason {
    pub const ALL: [Self; 4] = [Self::Empty, Self::Underutilized, Self::Drifted, Self::Expired];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) enum Surge {
    #[default]
    Never,
    WhenNeeded,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rollout {
    pub canary: usize,
    pub soak: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Policy {
    pub name: String,
    pub selector: Selector,
    /// Why it cannot be read. It then pauses its pools without end.
    pub fault: Option<String>,
    pub paused_until: Option<Timestamp>,
    /// By its status: when its pause began, or when its last one ended.
    pub paused_since: Option<Timestamp>,
    pub resumed: Option<Timestamp>,
    pub windows: Vec<(WindowReason, Window)>,
    pub rollout: Option<Rollout>,
    pub expiry_lead: Option<Duration>,
    pub surge: Surge,
    /// Its status says that the controller may not patch pods.
    pub is_surge_forbidden: bool,
    pub pod_cooldown: Option<Duration>,
    pub finishes_jobs: bool,
    pub replaces_undersized: bool,
    pub replaces_on_rebalance: bool,
}

impl Policy {
    pub fn is_paused(&self, now: Timestamp) -> bool {
        self.fault.is_some() || self.paused_until.is_some_and(|until| now < until)
    }

    /// `from` if the reason may start then, else when it next may.
    pub fn opens(&self, reason: WindowReason, from: Timestamp) -> Option<Timestamp> {
        let mut windows = self.windows.iter().filter(|(own, _)| *own == reason).peekable();
        if windows.peek().is_none() { Some(from) } else { windows.filter_map(|(_, window)| window.opens(from)).min() }
    }
}

/// The policies that select a pool. Each must allow a step, so the most careful setting holds.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PoolPolicies(pub(crate) Vec<Arc<Policy>>);

impl PoolPolicies {
    pub(crate) fn any(&self, asks: impl Fn(&Policy) -> bool) -> bool {
        self.0.iter().any(|policy| asks(policy))
    }

    /// The one whose pause lasts longest.
    pub(crate) fn pausing(&self, now: Timestamp) -> Option<&Arc<Policy>> {
        let paused = self.0.iter().filter(|policy| policy.is_paused(now));
        paused.max_by_key(|policy| (policy.fault.is_some(), policy.paused_until))
    }

    /// The first time from `from` on at which the windows of all let the reason start.
    pub(crate) fn opens(&self, reason: WindowReason, mut from: Timestamp) -> Option<Timestamp> {
        for _ in 0..MOST_OPENINGS {
            let latest =
                self.0.iter().try_fold(from, |latest, policy| Some(latest.max(policy.opens(reason, from)?)))?;
            if latest == from {
                return Some(from);
            }
            from = latest;
        }
        None
    }

    /// For a roll of which `soaked` nodes have come through a soak. Its `canary` is the next stop, or 0 with none left.
    pub(crate) fn rollout(&self, soaked: usize) -> Option<Rollout> {
        let all = self.0.iter().filter_map(|policy| policy.rollout);
        let canary = all.clone().map(|rollout| rollout.canary).filter(|nodes| *nodes > soaked).min().unwrap_or(0);
        Some(Rollout { canary, soak: all.map(|rollout| rollout.soak).max()? })
    }

    pub(crate) fn has_rollout(&self) -> bool {
        self.any(|policy| policy.rollout.is_some())
    }

    /// When the claim is removed whatever its budgets say. `None` during a pause.
    ///
    /// A pause takes from its machines the time to be replaced gracefully, so they get some when it ends.
    pub(crate) fn deadline(&self, claim: &ClaimFacts, now: Timestamp) -> Option<Timestamp> {
        let expiry = claim.expiry().filter(|_| self.pausing(now).is_none())?;
        let Some(lead) = self.expiry_lead() else { return Some(expiry) };
        let grace = lead.min(claim.expire_after? / 2).min(LONGEST_GRACE);
        // A status that still says that it is paused is about to be written.
        let resumed = self.0.iter().filter_map(|policy| policy.paused_since.map(|_| now).or(policy.resumed)).max();
        Some(resumed.and_then(|time| time.checked_add(grace).ok()).map_or(expiry, |end| end.max(expiry)))
    }

    /// Surge and windows cannot act on a node that simply runs out.
    pub(crate) fn expiry_lead(&self) -> Option<Duration> {
        let is_implied = self.any(|policy| {
            policy.surge != Surge::Never || policy.windows.iter().any(|(reason, _)| *reason == WindowReason::Expired)
        });
        self.0.iter().filter_map(|policy| policy.expiry_lead).max().or(is_implied.then_some(IMPLIED_LEAD))
    }

    pub(crate) fn surge(&self) -> Surge {
        self.0.iter().map(|policy| policy.surge).max().unwrap_or_default()
    }

    pub(crate) fn pod_cooldown(&self) -> Option<Duration> {
        self.0.iter().filter_map(|policy| policy.pod_cooldown).max()
    }
}

/// What `headroom resume` asks of the controller, as an annotation of a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResumeRequest {
    pub id: String,
    /// Empty is all.
    pub node_pools: Vec<String>,
    pub retry: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_of_several_policies_must_all_be_open() {
        let policy = |schedule, duration| {
            let windows = vec![(WindowReason::Drifted, Window::parse(schedule, duration).unwrap())];
            Arc::new(Policy { windows, ..Policy::default() })
        };
        let monday: Timestamp = "2027-01-04T12:00:00Z".parse().unwrap();
        let nights_of_weekends = PoolPolicies(vec![policy("0 22 * * *", "1h"), policy("0 0 * * sat", "48h")]);
        assert_eq!(nights_of_weekends.opens(WindowReason::Drifted, monday), "2027-01-09T22:00:00Z".parse().ok());
        assert_eq!(nights_of_weekends.opens(WindowReason::Empty, monday), Some(monday));
        let disjoint = PoolPolicies(vec![policy("0 1 * * *", "1h"), policy("0 3 * * *", "1h")]);
        assert_eq!(disjoint.opens(WindowReason::Drifted, monday), None);
    }
}
