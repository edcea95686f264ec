//! The later looks at a move: before its machines are tainted, before they are deleted, and afterwards.

use std::collections::BTreeSet;

use super::{
    Blocker, Move, Options,
    budgets::Budgets,
    consolidation::Consolidation,
    drift,
    survey::{Candidate, Purpose, Survey, require},
};
use crate::{
    model::{DisruptionReason, MachineFacts, Snapshot},
    units::Price,
};

/// The move as it would be planned now. Of empty machines, those that can still go are kept.
pub fn recheck(
    snapshot: &Snapshot,
    options: &Options,
    nominated: &dyn Fn(&str) -> bool,
    planned: &Move,
) -> Result<Move, Blocker> {
    let survey = Survey::new(snapshot, options, Purpose::Start, nominated);
    let survivors = survivors(&survey, planned, Budgets::now(snapshot))?;
    let set: Vec<_> = survivors.iter().collect();
    match planned.reason {
        reason if !planned.needs_room() => Ok(Move::removing(reason, &set)),
        reason @ DisruptionReason::Drifted => drift::replace(&survey, &set, &survey.closed(reason, &[])),
        _ => Consolidation::new(&survey, &[]).of(&set),
    }
}

/// Whether the replacements, named by their claims, can all take pods. An error means that one never will.
pub fn replacements_ready(snapshot: &Snapshot, replacements: &[String]) -> Result<bool, Blocker> {
    Ok(machines_of(snapshot, replacements)?.iter().all(|facts| facts.is_up()))
}

/// The last word on a move whose machines are tainted and whose replacements are ready: the machines to delete.
pub fn confirm(
    snapshot: &Snapshot,
    options: &Options,
    started: &Move,
    replacements: &[String],
) -> Result<Move, Blocker> {
    let survey = Survey::new(snapshot, options, Purpose::Finish, &|_| false);
    let survivors = survivors(&survey, started, Budgets::excusing(snapshot, |facts| started.removes(&facts.name)))?;
    let set: Vec<_> = survivors.iter().collect();
    let removal = Move::removing(started.reason, &set);
    if !started.needs_room() {
        return Ok(removal);
    }
    let launched = machines_of(snapshot, replacements)?;
    let price: Price = launched.iter().filter_map(|facts| facts.price).sum();
    if let Some(ceiling) = started.ceiling {
        require(launched.iter().all(|facts| facts.price.is_some()), Blocker::Unpriced)?;
        require(price < ceiling, Blocker::ReplacementsTooDear { price, ceiling })?;
    }
    require(survey.absorbs(&set), Blocker::NoRoom)?;
    Ok(Move { evictions: removal.evictions, saving: removal.saving - price, ..started.clone() })
}

/// Whether the launches that the evicted pods caused have eaten up a consolidation's saving.
///
/// That happens when kube-scheduler binds them worse than planned. Moves that do save money cannot go on for ever, but
/// these could.
pub fn was_undone(before: &Snapshot, after: &Snapshot, finished: &Move) -> bool {
    let Some(ceiling) = finished.ceiling else { return false };
    let removed = before.machines.iter().filter(|machine| finished.removes(&machine.facts.name));
    let evicted: BTreeSet<_> = removed.flat_map(|machine| &machine.pods).map(|pod| pod.shape.key()).collect();
    let claims = before.machines.iter().filter_map(|machine| machine.facts.claim.as_ref());
    let known: BTreeSet<_> = claims.map(|claim| &claim.name).collect();
    let launched = after.machines.iter().filter(|machine| {
        machine.facts.claim.as_ref().is_some_and(|claim| {
            !known.contains(&claim.name) && claim.planned_pods.keys().any(|shape| evicted.contains(shape))
        })
    });
    let extra: Price = launched.filter_map(|machine| machine.facts.price).sum();
    let old_price: Price = finished.machines.iter().filter_map(|facts| facts.price).sum();
    old_price - finished.saving + extra >= ceiling
}

/// The move's machines that may still go. A move that needs room was planned as a whole, so it needs them all.
fn survivors<'a>(survey: &Survey<'a>, planned: &Move, mut budgets: Budgets) -> Result<Vec<Candidate<'a>>, Blocker> {
    let mut judge = |facts: &MachineFacts| -> Result<Candidate<'a>, Blocker> {
        let same = |now: &MachineFacts| now.name == facts.name && now.provider_id == facts.provider_id;
        let index = survey.snapshot.machines.iter().position(|machine| same(&machine.facts));
        let candidate = survey.candidate(index.ok_or(Blocker::Leaving)?)?;
        survey.permits(&candidate, planned.reason)?;
        let gained_pods = planned.reason == DisruptionReason::Drifted && candidate.evictions > 0;
        require(planned.needs_room() || !gained_pods, Blocker::NotEmpty)?;
        budgets.take(&candidate.pool.name, planned.reason)?;
        Ok(candidate)
    };
    let mut survivors = Vec::new();
    let mut objection = None;
    for facts in &planned.machines {
        match judge(facts) {
            Ok(candidate) => survivors.push(candidate),
            Err(blocker) => objection = objection.or(Some(blocker)),
        }
    }
    match objection {
        Some(blocker) if planned.needs_room() || survivors.is_empty() => Err(blocker),
        _ => Ok(survivors),
    }
}

fn machines_of<'a>(snapshot: &'a Snapshot, claims: &[String]) -> Result<Vec<&'a MachineFacts>, Blocker> {
    let machine_of = |name: &String| {
        let mut all = snapshot.machines.iter().map(|machine| machine.facts.as_ref());
        all.find(|facts| facts.claim.as_ref().is_some_and(|claim| claim.name == *name))
            .filter(|facts| facts.leaving.is_none() && !facts.overdue)
            .ok_or_else(|| Blocker::ReplacementFailed(name.clone()))
    };
    claims.iter().map(machine_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        disruption::{PodBlock, fixtures::*},
        model::{Leaving, Protection, Stage},
    };

    /// A large machine with one pod, tainted for its move, and a replacement of this type.
    fn under_way(replacement: &str) -> (Snapshot, Move) {
        let started = moves(&cluster(&[("large", 1)])).remove(0);
        let mut snapshot = cluster(&[("large", 1), (replacement, 0)]);
        facts_of(&mut snapshot, 0).leaving = Some(Leaving::Tainted);
        (snapshot, started)
    }

    fn verdict(snapshot: &Snapshot, started: &Move) -> Result<Price, Blocker> {
        confirm(snapshot, &Options::default(), started, &["c1".into()]).map(|confirmed| confirmed.saving)
    }

    #[test]
    fn an_empty_machine_that_gained_a_pod_drops_out() {
        let planned = moves(&cluster(&[("small", 0), ("small", 0)])).remove(0);
        let later = cluster(&[("small", 1), ("small", 0)]);
        let checked = recheck(&later, &Options::default(), &|_| false, &planned).unwrap();
        assert_eq!(summary(&[checked]), ["Empty n1 ->"]);
    }

    #[test]
    fn the_real_price_decides() {
        let (snapshot, started) = under_way("medium");
        assert_eq!(verdict(&snapshot, &started), Ok(Price::from_dollars(0.6)));
        let (snapshot, started) = under_way("large");
        assert!(matches!(verdict(&snapshot, &started), Err(Blocker::ReplacementsTooDear { .. })));
    }

    #[test]
    fn a_protected_pod_calls_the_move_off() {
        let (mut snapshot, started) = under_way("small");
        pod_of(&mut snapshot, 0).protection = Protection::Always;
        assert!(matches!(verdict(&snapshot, &started), Err(Blocker::Pod(PodBlock::Protected(_)))));
    }

    #[test]
    fn room_that_other_pods_took_calls_the_move_off() {
        let (mut snapshot, started) = under_way("small");
        snapshot.machines[1] = machine(1, "small", 2);
        assert_eq!(verdict(&snapshot, &started), Err(Blocker::NoRoom));
    }

    #[test]
    fn replacements_are_awaited_until_they_are_up_or_gone() {
        let (mut snapshot, _) = under_way("small");
        assert_eq!(replacements_ready(&snapshot, &["c1".into()]), Ok(true));
        facts_of(&mut snapshot, 1).stage = Stage::Launched;
        assert_eq!(replacements_ready(&snapshot, &["c1".into()]), Ok(false));
        assert_eq!(replacements_ready(&snapshot, &["c2".into()]), Err(Blocker::ReplacementFailed("c2".into())));
    }

    #[test]
    fn only_a_launch_for_the_evicted_pods_that_eats_the_saving_undoes_a_move() {
        let (before, finished) = under_way("small");
        let undone = |instance_type: &str, shape: String| {
            let mut after = before.clone();
            after.machines.push(machine(2, instance_type, 0));
            claim_of(&mut after, 2).planned_pods.insert(shape, 1);
            was_undone(&before, &after, &finished)
        };
        let evicted = before.machines[0].pods[0].shape.key();
        assert!(undone("large", evicted.clone()));
        assert!(!undone("small", evicted));
        assert!(!undone("large", "another".into()));
    }
}
