//! The two later looks at a move: before its machines are tainted, and before they are deleted.

use std::sync::Arc;

use crate::{
    disruption::{
        Blocker, Move, Options,
        reasons::{consolidation::Consolidation, drift},
        safeguards::{
            budgets::Budgets,
            survey::{Candidate, Purpose, Survey, require},
        },
    },
    model::{DisruptionReason, MoveRecord, Renewal, Snapshot},
    units::Price,
};

/// The move as it would be planned now. Of empty machines, those that can still go are kept.
pub fn recheck(snapshot: &Snapshot, options: &Options, planned: &Move) -> Result<Move, Blocker> {
    let survey = Survey::new(snapshot, options, Purpose::Start);
    let survivors =
        survivors(&survey, &planned.claims(), planned.reason, planned.needs_room(), Budgets::now(snapshot))?;
    let set: Vec<_> = survivors.iter().collect();
    if planned.needs_room() {
        let is_alike = |candidate: &&Candidate<'_>| candidate.renewal.map(|(renewal, _)| renewal) == planned.renewal;
        require(planned.renewal.is_none() || set.iter().all(is_alike), Blocker::NotDrifted)?;
        let is_wave = planned.renewal == Some(Renewal::Drifted);
        require(!is_wave || set.len() <= survey.gate.wave_size(set[0].pool)?, Blocker::Soaking(None))?;
    }
    let later: Vec<_> = planned.goes_next.iter().filter_map(|name| snapshot.machine_index(name)).collect();
    match planned.reason {
        reason if !planned.needs_room() => Ok(Move::removing(reason, &set)),
        reason @ DisruptionReason::Drifted => drift::replace(&survey, &set, &survey.closed(reason, &[])),
        _ => Consolidation::new(&survey, &later).of(&set),
    }
}

/// What would surely fail the last check, so that no replacement is waited for in vain.
pub(super) fn early_objection(survey: &Survey<'_>, record: &MoveRecord) -> Option<Blocker> {
    let snapshot = survey.snapshot;
    let own = (0..snapshot.machines.len()).filter(|index| record.removes(&snapshot.machines[*index].facts));
    let mut blockers =
        own.filter_map(|index| survey.candidate(index).and_then(|one| survey.permits(&one, record.reason)).err());
    blockers.find(|blocker| match blocker {
        Blocker::Pod(block) => !block.may_pass(),
        _ => matches!(
            blocker,
            Blocker::Paused(_)
                | Blocker::Halted(_)
                | Blocker::Job(_)
                | Blocker::Cooldown(..)
                | Blocker::NoSurge(..)
                | Blocker::NodeProtected
                | Blocker::Never
                | Blocker::NotDrifted
                | Blocker::Empty
                | Blocker::NotEmpty
        ),
    })
}

/// The last word on a move whose machines are tainted and whose replacements are ready: the claims to delete.
pub(super) fn last_check(snapshot: &Snapshot, options: &Options, record: &MoveRecord) -> Result<Vec<String>, Blocker> {
    let mut opened = snapshot.clone();
    let mut prices = Vec::new();
    for machine in opened.machines.iter_mut().filter(|machine| record.launches(&machine.facts)) {
        prices.push(machine.facts.price);
        Arc::make_mut(&mut machine.facts).claim.iter_mut().for_each(|claim| claim.provisional = false);
    }
    let own =
        snapshot.machines.iter().filter(|machine| record.removes(&machine.facts)).flat_map(|machine| &machine.pods);
    let lowest = own.filter(|pod| pod.is_reschedulable()).map(|pod| pod.preempts_below()).min();
    opened.pending.retain(|pod| pod.holds_room_against(lowest));
    let survey = Survey::new(&opened, options, Purpose::Finish);
    let budgets = Budgets::excusing(snapshot, |facts| record.removes(facts));
    let survivors = survivors(&survey, &record.claims, record.reason, record.needs_room(), budgets)?;
    let set: Vec<_> = survivors.iter().collect();
    if let Some(ceiling) = record.ceiling {
        let price = prices.into_iter().sum::<Option<Price>>().ok_or(Blocker::Unpriced)?;
        require(price < ceiling, Blocker::ReplacementsTooDear { price, ceiling })?;
    }
    // First-fit alone can miss the places that the move was planned with.
    let has_places = || survey.relocate(&set, &[], None).is_ok_and(|found| found.nodes.is_empty());
    require(!record.needs_room() || survey.absorbs(&set, &[]) || has_places(), Blocker::NoRoom)?;
    Ok(Move::removing(record.reason, &set).claims())
}

/// The move's machines that may still go. A move that needs room was planned as a whole, so it needs them all.
fn survivors<'a>(
    survey: &Survey<'a>,
    claims: &[String],
    reason: DisruptionReason,
    needs_room: bool,
    mut budgets: Budgets,
) -> Result<Vec<Candidate<'a>>, Blocker> {
    let mut judge = |name: &String| -> Result<Candidate<'a>, Blocker> {
        let mut machines = survey.snapshot.machines.iter();
        let index = machines.position(|machine| machine.facts.claim.as_ref().is_some_and(|claim| claim.name == *name));
        let candidate = survey.candidate(index.ok_or(Blocker::Leaving)?)?;
        survey.permits(&candidate, reason)?;
        let gained_pods = reason == DisruptionReason::Drifted && candidate.evictions > 0;
        require(needs_room || !gained_pods, Blocker::NotEmpty)?;
        budgets.take(&candidate.pool.name, reason)?;
        Ok(candidate)
    };
    let mut survivors = Vec::new();
    let mut objection = None;
    for name in claims {
        match judge(name) {
            Ok(candidate) => survivors.push(candidate),
            Err(blocker) => objection = objection.or(Some(blocker)),
        }
    }
    match objection {
        Some(blocker) if needs_room || survivors.is_empty() => Err(blocker),
        _ => Ok(survivors),
    }
}
