//! Which machines may be disrupted, and for which reason.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::pod_blocks::PodBudgets;
use crate::{
    disruption::{
        Blocker, Options, PodBlock,
        policy::{Gate, HOST_REST, renewal::renewals, roll},
    },
    model::{
        ConsolidationPolicy, DisruptionReason, Leaving, Machine, MachineFacts, MovePhase, Pause, Pod, Pool, Renewal,
        Snapshot, Stage, Timestamp, WindowReason, has_passed,
    },
    scheduling::{Obstacle, Relocation, WhatIf},
    units::Price,
};

/// A pool's consolidations go one after the other, so that each sees what the last one left. One that is stuck in a
/// phase for this long loses its turn.
pub const TURN: Duration = Duration::from_secs(180);

/// What the question is asked for, which decides the rules that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Start,
    /// The machines carry the move's own taint, and their wait is over.
    Finish,
    /// Nothing is waited for, and a dump need not hold claims.
    Preview,
}

/// A machine that nothing rules out for every reason.
pub struct Candidate<'a> {
    pub index: usize,
    pub machine: &'a Machine,
    pub pool: &'a Pool,
    pub evictions: usize,
    /// See [`disruption_cost`].
    pub cost: f64,
    pub pod_blocks: Vec<PodBlock>,
    /// Why it is due to be replaced, and since when. Of several, the first that may start now.
    pub renewal: Option<(Renewal, Timestamp)>,
    /// Whether a pod of it gets a successor first.
    pub surges: bool,
    /// A pod of a buffer whose room it holds.
    pub spare: Option<&'a Arc<Pod>>,
}

impl Candidate<'_> {
    pub fn price(&self) -> Price {
        self.machine.facts.price.unwrap_or_default()
    }

    /// Whether replacing it takes more than deleting it.
    pub fn needs_successor(&self) -> bool {
        self.evictions > 0 || self.pool.replicas.is_some()
    }

    /// What to blame for its not being empty.
    pub fn occupant(&self) -> Blocker {
        self.spare.filter(|_| self.evictions == 0).map_or(Blocker::NotEmpty, |pod| Blocker::Spare(Arc::clone(pod)))
    }

    /// Pods whose priority or deletion cost is so low that they cost nothing to evict do not keep a machine.
    pub fn is_empty(&self) -> bool {
        self.cost <= 1.0 && !self.surges && self.spare.is_none()
    }
}

/// How much removing a machine hurts: 1, and about 1 more for each pod that needs a new place.
pub fn disruption_cost(machine: &Machine) -> f64 {
    let eviction_cost = |pod: &Pod| {
        let deletion_cost = f64::from(pod.deletion_cost) / f64::from(1 << 27);
        let priority = f64::from(pod.shape.priority) / f64::from(1 << 25);
        (1.0 + deletion_cost + priority).clamp(0.0, 10.0)
    };
    1.0 + machine.pods.iter().filter(|pod| pod.is_reschedulable()).map(|pod| eviction_cost(pod)).sum::<f64>()
}

/// When the machine's `consolidateAfter` runs out, if it is running.
pub fn waits_until(facts: &MachineFacts, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
    let wait = pool.disruption.consolidate_after.filter(|wait| *wait > Duration::ZERO)?;
    let claim = facts.claim.as_ref()?;
    let until = claim.last_pod_event.unwrap_or(claim.created).checked_add(wait).unwrap_or(Timestamp::MAX);
    (until > now).then_some(until)
}

/// Whether the machine's pods have been left alone for its pool's `consolidateAfter`.
pub fn is_consolidatable(facts: &MachineFacts, pool: &Pool, now: Timestamp) -> bool {
    facts.stage == Stage::Initialized
        && pool.disruption.consolidate_after.is_some()
        && waits_until(facts, pool, now).is_none()
}

/// One snapshot, with what several questions about it share.
pub struct Survey<'a> {
    pub snapshot: &'a Snapshot,
    pub options: Options,
    purpose: Purpose,
    pub pod_budgets: PodBudgets<'a>,
    pub gate: Gate<'a>,
    /// The claims that moves under way remove or have launched, and the machines whose room they count on.
    moving: BTreeSet<&'a str>,
    hosts: BTreeSet<&'a str>,
    /// The pools in which a move has its turn to place pods.
    busy_pools: BTreeSet<&'a str>,
    /// The names of the leaving machines that still have pods to hand over, by claim.
    handing_over: BTreeMap<&'a str, &'a str>,
    /// By machine, whether it is due to be replaced.
    due: OnceCell<Vec<bool>>,
    what_if: OnceCell<WhatIf<'a>>,
    /// The pools, offerings and reservations whose static machines were found to have no successor.
    pub without_successor: RefCell<BTreeSet<[Option<&'a str>; 5]>>,
}

impl<'a> Survey<'a> {
    pub fn new(snapshot: &'a Snapshot, options: &Options, purpose: Purpose) -> Self {
        let moves = snapshot.ongoing.moves.iter().filter(|_| purpose == Purpose::Start);
        let live = moves.clone().filter(|record| record.phase != MovePhase::CalledOff);
        let has_turn =
            |machine: &&Machine| match snapshot.ongoing.moves.iter().find(|record| record.removes(&machine.facts)) {
                Some(record) => record.needs_room() && !has_passed(record.since, TURN, snapshot.now),
                None => {
                    machine.facts.leaving == Some(Leaving::Tainted)
                        && machine.pods.iter().any(|pod| pod.is_reschedulable())
                }
            };
        let leaving = snapshot.machines.iter().filter(|machine| machine.facts.leaving.is_some());
        let busy_pools = leaving.filter(has_turn).filter_map(|machine| machine.facts.pool()).collect();
        let handing_over = snapshot
            .machines
            .iter()
            .filter(|machine| machine.facts.leaving.is_some() && machine.pods.iter().any(|pod| pod.is_reschedulable()))
            .filter_map(|machine| Some((machine.facts.claim.as_ref()?.name.as_str(), machine.facts.name.as_str())));
        Self {
            snapshot,
            options: *options,
            purpose,
            moving: moves
                .flat_map(|record| record.claims.iter().chain(&record.replacements))
                .map(String::as_str)
                .collect(),
            hosts: live.flat_map(|record| &record.hosts).map(String::as_str).collect(),
            busy_pools,
            pod_budgets: PodBudgets::new(snapshot),
            gate: Gate::new(snapshot),
            due: OnceCell::new(),
            without_successor: RefCell::default(),
            handing_over: handing_over.collect(),
            what_if: OnceCell::new(),
        }
    }

    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        (0..self.snapshot.machines.len()).filter_map(|index| self.candidate(index).ok()).collect()
    }

    pub fn candidate(&self, index: usize) -> Result<Candidate<'a>, Blocker> {
        let snapshot = self.snapshot;
        let machine = snapshot.machines.get(index).ok_or(Blocker::Leaving)?;
        let facts = machine.facts.as_ref();
        let pool_name = facts.pool().ok_or(Blocker::Unmanaged)?;
        let pool = snapshot.pool(pool_name).ok_or_else(|| Blocker::PoolMissing(pool_name.to_owned()))?;
        if let Some(cause) = &pool.not_ready {
            return Err(Blocker::PoolNotReady(pool.name.clone(), cause.clone()));
        }
        let expected_leaving = (self.purpose == Purpose::Finish).then_some(Leaving::Tainted);
        require(facts.leaving == expected_leaving, Blocker::Leaving)?;
        require(facts.claim.is_some() || self.purpose == Purpose::Preview, Blocker::NoClaim)?;
        require(facts.stage == Stage::Initialized, Blocker::Starting)?;
        require(!facts.do_not_disrupt, Blocker::NodeProtected)?;
        require(!snapshot.is_shifted(facts), Blocker::ZoneShifted)?;
        let mut replaced = facts.claim.iter().flat_map(|claim| &claim.replaces);
        if let Some(name) = replaced.find_map(|claim| self.handing_over.get(claim.as_str())) {
            return Err(Blocker::Replacing((*name).to_owned()));
        }
        if let Some(claim) = facts.claim.as_ref().filter(|claim| self.moving.contains(claim.name.as_str())) {
            let is_new = snapshot.ongoing.moves.iter().any(|record| record.replacements.contains(&claim.name));
            return Err(if is_new { Blocker::Hosting } else { Blocker::Leaving });
        }
        require(!self.hosts.contains(facts.name.as_str()), Blocker::Hosting)?;
        let is_nominated = self.purpose != Purpose::Finish && snapshot.ongoing.nominated.contains(&facts.name);
        require(!is_nominated, Blocker::Nominated)?;
        let surged = machine.pods.iter().find(|pod| pod.surge.is_some() && pod.deletion.is_none());
        if let Some(pod) = surged.filter(|_| self.purpose != Purpose::Finish) {
            return Err(Blocker::Surged(Arc::clone(pod)));
        }
        let due = renewals(snapshot, machine, pool);
        let startable = due.iter().find(|(renewal, _)| self.gate.lets_start(machine, pool, *renewal).is_ok());
        Ok(Candidate {
            index,
            machine,
            pool,
            evictions: machine.pods.iter().filter(|pod| pod.is_reschedulable()).count(),
            cost: disruption_cost(machine),
            pod_blocks: self.pod_blocks(machine, pool),
            spare: self.keeps_buffers().then(|| self.what_if().spare_on(index)).flatten(),
            renewal: startable.or(due.first()).copied(),
            surges: surged.is_some() || machine.pods.iter().any(|pod| self.gate.surge(pod, pool) == Ok(true)),
        })
    }

    /// What holds the machine's pods. A surge makes the room that a budget lacks, if the workload is otherwise whole.
    pub fn pod_blocks(&self, machine: &Machine, pool: &Pool) -> Vec<PodBlock> {
        let is_surged = |pod: &Pod| pod.is_released() || self.gate.surge(pod, pool) == Ok(true);
        let is_whole = |pod: &Pod| pod.is_released() || self.gate.replicas(pod).ready == self.gate.replicas(pod).live;
        let mut blocks = self.pod_budgets.blocks(machine);
        blocks.retain(|block| match block {
            PodBlock::Budgets(pod, budgets) => !(budgets.len() == 1 && is_surged(pod) && is_whole(pod)),
            _ => true,
        });
        let last = machine.pods.iter().filter(|pod| self.gate.is_last_ready(pod) && !is_surged(pod));
        blocks.extend(last.cloned().map(PodBlock::LastReady));
        blocks
    }

    /// Whether the reason applies to the candidate, whatever its pods and the budgets say.
    pub fn is_due(&self, candidate: &Candidate<'_>, reason: DisruptionReason) -> Result<(), Blocker> {
        let (facts, policy) = (&candidate.machine.facts, &candidate.pool.disruption);
        match reason {
            DisruptionReason::Drifted => return require(candidate.renewal.is_some(), Blocker::NotDrifted),
            _ if let Some(replicas) = candidate.pool.replicas => return Err(Blocker::Static(replicas)),
            _ if policy.consolidate_after.is_none() => return Err(Blocker::Never),
            DisruptionReason::Empty => require(candidate.is_empty(), candidate.occupant())?,
            DisruptionReason::Underutilized => {
                // By its last check, a machine that only held a buffer's room is tainted and holds none.
                let held_room = self.purpose == Purpose::Finish && !self.snapshot.buffers.is_empty();
                require(!candidate.is_empty() || held_room, Blocker::Empty)?;
                require(policy.consolidation != ConsolidationPolicy::WhenEmpty, candidate.occupant())?;
                require(facts.price.is_some(), Blocker::Unpriced)?;
                require(!candidate.pool.catalog.prices_awaited, Blocker::PricesAwaited)?;
            }
        }
        self.wait_of(facts).map_or(Ok(()), |until| Err(Blocker::Waiting(until)))
    }

    /// Whether the reason applies and the candidate's pods may be evicted for it.
    pub fn permits(&self, candidate: &Candidate<'a>, reason: DisruptionReason) -> Result<(), Blocker> {
        self.is_due(candidate, reason)?;
        let renewal = candidate.renewal.map(|(renewal, _)| renewal);
        if let Some(hold) = self.holds(candidate.machine, candidate.pool, reason, renewal).into_iter().next() {
            return Err(hold);
        }
        // A termination grace period is the operator's word that a drifted node must go in the end.
        let bounded = candidate.machine.facts.claim.as_ref().is_some_and(|claim| claim.termination_grace.is_some());
        match candidate.pod_blocks.first() {
            Some(block) if !(bounded && reason == DisruptionReason::Drifted) => Err(Blocker::Pod(block.clone())),
            _ => self.gate.objections(candidate.machine, candidate.pool, reason).into_iter().next().map_or(Ok(()), Err),
        }
    }

    /// What makes this the wrong time for the machine to go: a pause, a window, a roll, or its last pods' arrival.
    pub fn holds(
        &self,
        machine: &Machine,
        pool: &'a Pool,
        reason: DisruptionReason,
        renewal: Option<Renewal>,
    ) -> Vec<Blocker> {
        let (gate, now) = (&self.gate, self.snapshot.now);
        let timing = match (reason, renewal) {
            (DisruptionReason::Drifted, Some(Renewal::Drifted)) if self.purpose == Purpose::Finish => {
                let halt =
                    roll::halt(self.snapshot, pool).filter(|_| machine.pods.iter().any(|pod| pod.is_reschedulable()));
                halt.cloned().map(Blocker::Halted)
            }
            _ if self.purpose == Purpose::Finish => None,
            (DisruptionReason::Drifted, _) => renewal.and_then(|renewal| gate.lets_start(machine, pool, renewal).err()),
            (DisruptionReason::Empty, _) => gate.window(pool, WindowReason::Empty).err(),
            (DisruptionReason::Underutilized, _) => gate.window(pool, WindowReason::Underutilized).err(),
        };
        let rests = reason == DisruptionReason::Underutilized && self.purpose == Purpose::Start;
        let rest = rests.then(|| gate.hosting_since(machine)?.checked_add(HOST_REST).ok()).flatten();
        let gives_way = || {
            self.keeps_buffers()
                && self.snapshot.machine_index(&machine.facts.name).is_some_and(|index| self.what_if().gives_way(index))
        };
        [gate.pause(pool).err(), timing, rest.filter(|until| now < *until && !gives_way()).map(Blocker::Resting)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// By machine, whether it is due to be replaced.
    pub fn due(&self) -> &[bool] {
        let snapshot = self.snapshot;
        let is_due = |machine: &Machine| {
            snapshot.pool_of(&machine.facts).is_some_and(|pool| !renewals(snapshot, machine, pool).is_empty())
        };
        self.due.get_or_init(|| snapshot.machines.iter().map(is_due).collect())
    }

    /// Whether a move under way counts on the machine's room.
    pub fn is_host(&self, facts: &MachineFacts) -> bool {
        self.hosts.contains(facts.name.as_str())
    }

    /// Whether earlier moves let one begin that evicts the machine's pods.
    pub fn has_turn(&self, facts: &MachineFacts, reason: DisruptionReason) -> Result<(), Blocker> {
        let running =
            |key: String| Pause::running(&self.snapshot.ongoing.move_pauses, &key, self.snapshot.now).cloned();
        if let Some(pause) = facts.claim.as_ref().and_then(|claim| running(Pause::of_claim(&claim.name))) {
            return Err(Blocker::BackingOff(pause));
        }
        let Some(pool) = facts.pool().filter(|_| reason == DisruptionReason::Underutilized) else { return Ok(()) };
        running(Pause::of_pool(pool)).map_or(Ok(()), |pause| Err(Blocker::PoolBackingOff(pause)))?;
        require(!self.busy_pools.contains(pool), Blocker::Queued)
    }

    fn wait_of(&self, facts: &MachineFacts) -> Option<Timestamp> {
        let pool = self.snapshot.pool(facts.pool()?).filter(|_| self.purpose == Purpose::Start)?;
        waits_until(facts, pool, self.snapshot.now)
    }

    /// By index, the machines that a move for this reason may not count on.
    pub fn closed(&self, reason: DisruptionReason, going: &[usize]) -> Vec<bool> {
        // One whose wait began with the arrival of moved pods is sure to stay.
        let is_unsettled = |machine: &Machine| {
            reason != DisruptionReason::Drifted
                && self.wait_of(&machine.facts).is_some()
                && self.gate.hosting_since(machine).is_none()
        };
        // A pod that landed on one that is due to go would be evicted again.
        let machines = self.snapshot.machines.iter().zip(self.due());
        let mut closed: Vec<_> = machines
            .map(|(machine, is_due)| *is_due || is_unsettled(machine) || self.is_host(&machine.facts))
            .collect();
        going.iter().for_each(|machine| closed[*machine] = true);
        closed
    }

    /// Fails with `NoRoom` if the pods have no place for less than the ceiling.
    pub fn relocate(
        &self,
        set: &[&Candidate<'_>],
        closed: &[bool],
        ceiling: Option<Price>,
    ) -> Result<Relocation, Blocker> {
        let relocation = self.what_if().without(&indices(set), closed, ceiling).map_err(|obstacle| match obstacle {
            Obstacle::NoPlace => Blocker::NoRoom,
            Obstacle::Strands(pod) => Blocker::Strands(pod),
        })?;
        self.uncontested(relocation)
    }

    /// A preview leaves the pending pods to the plan that it is shown with.
    pub fn uncontested(&self, relocation: Relocation) -> Result<Relocation, Blocker> {
        require(!relocation.is_contested || self.purpose == Purpose::Preview, Blocker::Contested)?;
        Ok(relocation)
    }

    pub fn absorbs(&self, set: &[&Candidate<'_>], closed: &[bool]) -> bool {
        self.what_if().absorbs(&indices(set), closed)
    }

    /// The measure of work that bounds searches, so that their results do not depend on the clock.
    pub fn work(&self) -> u64 {
        self.what_if.get().map_or(0, WhatIf::work)
    }

    /// The last check is about pods alone.
    fn keeps_buffers(&self) -> bool {
        !self.snapshot.buffers.is_empty() && self.purpose != Purpose::Finish
    }

    pub fn what_if(&self) -> &WhatIf<'a> {
        self.what_if.get_or_init(|| {
            let snapshot = self.snapshot;
            let pools =
                snapshot.machines.iter().filter_map(|machine| Some((machine, snapshot.pool_of(&machine.facts)?)));
            let surged = pools.flat_map(|(machine, pool)| {
                machine
                    .pods
                    .iter()
                    .filter(|pod| !pod.shape.spreads.is_empty() && self.gate.surge(pod, pool) == Ok(true))
            });
            WhatIf::new(snapshot, surged, self.keeps_buffers())
        })
    }
}

pub fn indices(set: &[&Candidate<'_>]) -> Vec<usize> {
    let mut indices: Vec<_> = set.iter().map(|candidate| candidate.index).collect();
    indices.sort_unstable();
    indices
}

pub fn require(holds: bool, otherwise: Blocker) -> Result<(), Blocker> {
    if holds { Ok(()) } else { Err(otherwise) }
}
