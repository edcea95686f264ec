//! Machines that no longer match their pool or class or are otherwise due, and the moves that replace them.

use std::collections::{BTreeMap, BTreeSet};

use super::crowding;
use crate::scheduling::{Relocation, WhatIf};
use crate::{
    disruption::{
        Blocker, Move,
        safeguards::{
            budgets::Budgets,
            survey::{Candidate, Survey, indices, require},
        },
    },
    model::{DisruptionReason::Drifted, Renewal, Snapshot, keys},
    scheduling::Placement,
    units::{Quantity, Resources},
};

/// In one pass. One replacement that fails calls off its whole move, so a roll goes in batches.
const MOST_MACHINES: usize = 50;

/// In the order in which they are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftKind {
    Pool,
    Requirements,
    InstanceType,
    Class,
    Image,
    SecurityGroups,
    Subnet,
    Reservation,
    PlacementGroup,
}

impl DriftKind {
    /// The reason of the `Drifted` condition.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pool => "NodePoolDrifted",
            Self::Requirements => "RequirementsDrifted",
            Self::Class => "NodeClassDrift",
            Self::Image => "AMIDrift",
            Self::SecurityGroups => "SecurityGroupDrift",
            Self::Subnet => "SubnetDrift",
            Self::InstanceType => "InstanceTypeNotFound",
            Self::Reservation => "CapacityReservationDrift",
            Self::PlacementGroup => "PlacementGroupDrift",
        }
    }
}

/// One way in which a machine differs from what would be launched now. `None` is a field that is not set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    pub kind: DriftKind,
    pub field: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// The move that replaces exactly these machines, at any price.
pub fn replace(survey: &Survey<'_>, set: &[&Candidate<'_>], closed: &[bool]) -> Result<Move, Blocker> {
    if let [only] = set
        && only.pool.replicas.is_some()
    {
        return Ok(Move::relocating(Drifted, set, succeed(survey, only, closed)?));
    }
    let relocation = survey.relocate(set, closed, None)?;
    let has_rivals =
        || survey.due().iter().enumerate().any(|(index, is_due)| *is_due && set.iter().all(|own| own.index != index));
    // kube-scheduler may give the room that it counts on to the pods of another move.
    let is_shared =
        !relocation.existing.is_empty() && survey.snapshot.ongoing.moves.iter().any(|record| record.needs_room());
    let is_risky = ((is_shared || !are_sure(survey.snapshot, &relocation.existing)) && has_rivals())
        || crowding::is_likely(survey, set, &relocation);
    let on_new_nodes = is_risky.then(|| survey.relocate(set, &vec![true; closed.len()], None).ok()).flatten();
    let relocation = on_new_nodes.unwrap_or(relocation);
    // They then go one at a time. A lone machine has to be tried again.
    require(set.len() == 1 || !crowding::is_likely(survey, set, &relocation), Blocker::Crowded)?;
    Ok(Move::relocating(Drifted, set, relocation))
}

/// A static pool keeps its size, so its machine gets one successor: for its pods, or else the template's own.
fn succeed(survey: &Survey<'_>, candidate: &Candidate<'_>, closed: &[bool]) -> Result<Relocation, Blocker> {
    let alike = survey.what_if().like_for_like(candidate.index).ok_or(Blocker::NoRoom);
    let objection = match alike.and_then(|found| survey.uncontested(found)) {
        Ok(found) => return Ok(found),
        Err(objection) => objection,
    };
    let elsewhere = survey.relocate(&[candidate], closed, None);
    let mut relocation = elsewhere.map_err(|other| if other == Blocker::NoRoom { objection } else { other })?;
    // Beside other launches it could pass a limit, so the pool then fills up afterwards.
    if relocation.nodes.is_empty() {
        // The answer takes a pass over the cluster, and is the same for a pool's like machines.
        let facts = &survey.snapshot.machines[candidate.index].facts;
        let kind = [keys::NODE_POOL, keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE, keys::RESERVATION_ID]
            .map(|key| facts.label(key));
        require(!survey.without_successor.borrow().contains(&kind), Blocker::NoRoom)?;
        relocation.nodes.extend(WhatIf::bare_successor(survey.snapshot, candidate.index));
        // A full reservation has no place for the successor until this one has gone.
        if relocation.nodes.is_empty() && !WhatIf::is_succeeded_in_place(survey.snapshot, candidate.index) {
            survey.without_successor.borrow_mut().insert(kind);
            return Err(Blocker::NoRoom);
        }
    }
    Ok(relocation)
}

/// Whether the machines hold their pods in whatever order these come, and wherever kube-scheduler puts each. A pod
/// that found no room would go to a machine that is due, and be evicted again.
fn are_sure(snapshot: &Snapshot, placements: &[Placement]) -> bool {
    let (mut largest, pods) = (Resources::default(), placements.iter().flat_map(|placed| &placed.pods));
    pods.clone().for_each(|pod| largest.raise_to(&pod.shape.requests));
    let places = placements.iter().map(|placed| {
        let (host, mut used) = (&snapshot.machines[placed.machine], Resources::default());
        host.pods.iter().for_each(|pod| used.add(&pod.shape.requests));
        let fitting = |(name, amount): (&str, Quantity)| {
            (host.facts.allocatable.get(name) - used.get(name)).as_f64() / amount.as_f64()
        };
        largest.iter().map(fitting).fold(f64::INFINITY, f64::min) as usize
    });
    places.fold(0, usize::saturating_add) >= pods.count()
}

/// Replaces as many of the machines that are due as budgets, rolls and limits allow, the most urgent and longest due first.
///
/// Machines go together only if they share their pool and their PodDisruptionBudgets, so that neither holds up others.
pub fn next_batches<'a>(
    survey: &Survey<'a>,
    candidates: &[&Candidate<'a>],
    mut budgets: Budgets,
    going: &[usize],
) -> Vec<Move> {
    let mut closed = survey.closed(Drifted, going);
    let mut queue = candidates.to_vec();
    queue.sort_by_key(|candidate| candidate.renewal);
    let mut in_wave = BTreeMap::<_, usize>::new();
    // A machine whose pods fit nowhere must not hold up those behind it.
    let movable = queue.into_iter().filter(|candidate| {
        let is_drifted = matches!(candidate.renewal, Some((Renewal::Drifted, _)));
        let taken = in_wave.entry(&candidate.pool.name).or_default();
        let is_taken = (!is_drifted || survey.gate.wave_size(candidate.pool).is_ok_and(|size| *taken < size))
            && budgets.check(&candidate.pool.name, Drifted).is_ok()
            && match candidate.pool.replicas {
                Some(_) => succeed(survey, candidate, &closed).is_ok(),
                None => survey.relocate(&[*candidate], &closed, None).is_ok(),
            }
            && budgets.take(&candidate.pool.name, Drifted).is_ok();
        *taken += usize::from(is_taken && is_drifted);
        is_taken
    });
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for candidate in movable.take(MOST_MACHINES) {
        batches
            .entry((
                &candidate.pool.name,
                candidate.renewal.map(|(renewal, _)| renewal),
                survey.pod_budgets.covering(candidate.machine),
                candidate.pool.replicas.map(|_| candidate.index),
            ))
            .or_default()
            .push(candidate);
    }

    let mut batches: Vec<_> = batches.into_values().collect();
    batches.sort_by_key(|batch| batch.first().map(|candidate| candidate.renewal));
    let (mut moves, mut hosts) = (Vec::new(), BTreeSet::new());
    for mut batch in batches {
        batch.retain(|candidate| !hosts.contains(&candidate.index));
        while !batch.is_empty() {
            let Ok(found) = replace(survey, &batch, &closed) else {
                batch.truncate(batch.len() / 2);
                continue;
            };
            hosts.extend(found.placements.iter().map(|placement| placement.machine));
            hosts.iter().copied().chain(indices(&batch)).for_each(|machine| closed[machine] = true);
            moves.push(found);
            break;
        }
    }
    moves
}
