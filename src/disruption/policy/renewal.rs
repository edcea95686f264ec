//! When a machine is due to be replaced, whatever that costs.

use std::{sync::Arc, time::Duration};

use crate::model::{
    ClaimFacts, Machine, Pod, Pool, Renewal, Snapshot, Stage, Timestamp, WindowReason, digest, has_passed, keys,
};

/// A DaemonSet's pod that is made this soon after a replacement would find no more room on the next one.
const STARTUP: Duration = Duration::from_secs(15 * 60);
/// How many earlier times are tried for a machine whose lead holds no window.
const MOST_STEPS: u32 = 32;

/// The most urgent first, each with the time since which it is due.
pub fn renewals(snapshot: &Snapshot, machine: &Machine, pool: &Pool) -> Vec<(Renewal, Timestamp)> {
    let Some(claim) = &machine.facts.claim else { return Vec::new() };
    let is_new = |since: &Timestamp| claim.replaces.is_empty() || has_passed(claim.created, STARTUP, *since);
    let undersized = || Some(turned_away(snapshot, machine)?.created.unwrap_or(claim.created)).filter(is_new);
    let is_old = claim.expire_after.is_some_and(|life| has_passed(claim.created, life / 2, snapshot.now));
    let all = [
        (Renewal::AtRisk, claim.at_risk_since.filter(|_| pool.policies.any(|policy| policy.replaces_on_rebalance))),
        (Renewal::Drifted, machine.facts.drifted_since()),
        (Renewal::Expiring, is_old.then(|| expiry_turn(claim, pool)).flatten().filter(|turn| *turn <= snapshot.now)),
        (Renewal::Undersized, pool.policies.any(|policy| policy.replaces_undersized).then(undersized).flatten()),
    ];
    all.into_iter().filter_map(|(renewal, since)| Some((renewal, since?))).collect()
}

/// When the machine is due to be replaced ahead of its expiry. It is never in the first half of its life.
///
/// Its name picks a time in the first three quarters of the lead. If no window follows that in time, an earlier one does.
pub fn expiry_turn(claim: &ClaimFacts, pool: &Pool) -> Option<Timestamp> {
    let (life, expiry) = (claim.expire_after?, claim.expiry()?);
    let lead = pool.policies.expiry_lead()?.min(life / 2);
    let share = f64::from(u16::from_str_radix(digest(&claim.name).get(..4)?, 16).ok()?) / 65_536.0;
    let turn = expiry.checked_sub(lead.mul_f64(1.0 - 0.75 * share)).ok()?;
    let (earliest, latest) = (expiry.checked_sub(life / 2).ok()?, expiry.checked_sub(lead / 8).ok()?);
    let step = lead.max(life / 2 / MOST_STEPS);
    let mut times = (0..=MOST_STEPS).map_while(|steps| Some(turn.checked_sub(step * steps).ok()?.max(earliest)));
    times
        .find(|time| pool.policies.opens(WindowReason::Expired, *time).is_some_and(|opens| opens <= latest))
        .or(Some(turn))
}

/// The pod of a new or grown DaemonSet for which the machine is too full.
pub fn turned_away<'a>(snapshot: &'a Snapshot, machine: &Machine) -> Option<&'a Arc<Pod>> {
    let facts = &machine.facts;
    let pod = snapshot.ongoing.waiting_daemons.get(&facts.name)?;
    let is_short = |resource: &str| {
        let staying = machine.pods.iter().filter(|other| other.deletion.is_none());
        let needed =
            staying.fold(pod.shape.requests.get(resource), |sum, other| sum + other.shape.requests.get(resource));
        needed > facts.allocatable.get(resource)
    };
    let is_full = [keys::CPU, keys::MEMORY, keys::PODS, keys::EPHEMERAL_STORAGE].into_iter().any(is_short);
    (is_full && facts.stage == Stage::Initialized && !facts.is_deleted()).then_some(pod)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Policy, PoolPolicies},
        units::window::Window,
    };

    const DAY: Duration = Duration::from_secs(24 * 3600);

    /// Of 40 nodes that all expire at noon on Sunday 31 January 2027.
    fn turns(windows: Vec<(WindowReason, Window)>) -> (Pool, Timestamp, Vec<Timestamp>) {
        let policy = Arc::new(Policy { expiry_lead: Some(DAY), windows, ..Policy::default() });
        let pool = Pool { policies: PoolPolicies(vec![policy]), ..Pool::default() };
        let expiry: Timestamp = "2027-01-31T12:00:00Z".parse().unwrap();
        let claim = |number| ClaimFacts {
            name: format!("main-{number}"),
            created: expiry - DAY * 30,
            expire_after: Some(DAY * 30),
            ..ClaimFacts::default()
        };
        let turns = (0..40).map(|number| expiry_turn(&claim(number), &pool).unwrap()).collect();
        (pool, expiry, turns)
    }

    #[test]
    fn nodes_that_were_born_together_are_due_at_different_times() {
        let (_, expiry, turns) = turns(Vec::new());
        let hours: std::collections::BTreeSet<_> =
            turns.iter().map(|turn| expiry.duration_since(*turn).as_hours()).collect();
        assert!(hours.len() >= 12 && hours.iter().all(|hours| (6..=24).contains(hours)), "{hours:?}");
    }

    #[test]
    fn a_node_that_expires_on_a_sunday_is_due_in_time_for_thursdays_window() {
        let (pool, _, turns) = turns(vec![(WindowReason::Expired, Window::parse("0 22 * * mon-thu", "6h").unwrap())]);
        for turn in turns {
            let opens = pool.policies.opens(WindowReason::Expired, turn).unwrap().to_string();
            assert!(("2027-01-27T22".."2027-01-29T04").contains(&opens.as_str()), "{turn} {opens}");
        }
    }
}
