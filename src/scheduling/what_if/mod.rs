//! Where the pods of some machines would go. One snapshot answers many such questions cheaply.

mod preferences;
mod rehearsal;
mod rivals;
mod spares;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use self::spares::Spares;
use super::search::commitments;
use super::upkeep::static_pools;
use super::{
    NewNode, Placement,
    input::{market::breadth::Breadth, problem::Problem, sets::Set},
    output::claims::{self, Roster},
    search::{
        apart,
        draft::{Draft, Waiting},
        first_fit::{self, Order},
        solve::{Solver, price},
        strategy::{Strategy, Wishes},
    },
};
use crate::scheduling::search::new_domains::NewDomains;
use crate::{
    limits::Rooms,
    model::{Pod, Snapshot, keys},
    units::Price,
};

/// The search for a cheaper packing of one machine's pods, and of several machines'.
const EFFORTS: [u64; 2] = [40_000, 1_500_000];
const EFFORT_PER_POD: u64 = 15_000;
const WORK_PER_POD_READ: u64 = 250;

/// A place for every pod.
#[derive(Clone, Debug, Default)]
pub struct Relocation {
    pub nodes: Vec<NewNode>,
    pub existing: Vec<Placement>,
    /// Pods that are waiting already would be bound to a new node first, and leave too little of it.
    pub is_contested: bool,
}

pub enum Obstacle {
    /// The pods have no place, or none below the ceiling.
    NoPlace,
    /// They have, but this one could not get to its own.
    Strands(Arc<Pod>),
}

/// One question about some machines.
struct Question<'q, 'a> {
    machines: &'q [usize],
    start: Draft,
    pods: BTreeMap<usize, Vec<&'a Arc<Pod>>>,
    /// A machine and a group for each pod.
    origins: Vec<(usize, usize)>,
    rooms: Rooms,
    ceiling: Option<Price>,
    opens_static_pools: bool,
}

/// The lowest weight of pool that may serve, and by group the pods that need new nodes.
type Demand = (i32, Vec<(usize, u32)>);

pub struct WhatIf<'a> {
    problem: Problem<'a>,
    groups: FxHashMap<*const Pod, usize>,
    lingering: FxHashSet<*const Pod>,
    /// With the pending pods on the machines that have room for them, and only machines that are up left open.
    draft: Draft,
    /// The same with the buffers' room taken too, if there are buffers.
    spares: Option<Spares<'a>>,
    /// The offers whose prices are estimated from their hardware, on which no saving may rest.
    roughly_priced: Set,
    new_domains: NewDomains,
    /// For each demand, a price that it could not be met below.
    too_dear: RefCell<FxHashMap<Demand, Price>>,
}

impl<'a> WhatIf<'a> {
    /// `lingering` are the pods that stay where they are until their successors run.
    pub fn new(snapshot: &'a Snapshot, lingering: impl Iterator<Item = &'a Arc<Pod>>, keeps_buffers: bool) -> Self {
        let is_movable = |pod: &&Arc<Pod>| pod.is_reschedulable();
        let managed = snapshot.machines.iter().filter(|machine| machine.facts.pool().is_some());
        let mut groups: FxHashMap<_, _> = snapshot.pending.iter().map(|pod| (Arc::as_ptr(pod), 0)).collect();
        let bound = managed
            .flat_map(|machine| &machine.pods)
            .filter(is_movable)
            .filter(|pod| !groups.contains_key(&Arc::as_ptr(pod)));
        let spare = snapshot.buffers.iter().filter(|_| keeps_buffers).flat_map(|buffer| &buffer.pods);
        let problem = Problem::new(snapshot, snapshot.pending.iter().chain(bound).chain(spare));
        for (index, group) in problem.groups.iter().enumerate() {
            groups.extend(group.batch.pods.iter().map(|pod| (Arc::as_ptr(pod), index)));
        }
        problem.spend(WORK_PER_POD_READ * groups.len() as u64);
        let mut draft = Draft::new(&problem, waiting(&by_group(&groups, snapshot.pending.iter())));
        first_fit::sort(&problem, &mut draft, Order::LargeFirst);
        first_fit::fill_reserved(&problem, &mut draft);
        first_fit::fill(&problem, &mut draft, &Strategy::machines_only());
        draft.on_machines.clear();
        draft.closed = snapshot.machines.iter().map(|machine| !machine.facts.is_up()).collect();
        let spares = Spares::seat(&problem, &draft);
        let offers = &problem.market.offers;
        let is_rough = |offer: &usize| {
            offers.pool(*offer).catalog.priced_from_hardware.contains(&offers.all[*offer].instance_type.name)
        };
        let roughly_priced = offers.sets.of((0..offers.all.len()).filter(is_rough));
        Self {
            new_domains: NewDomains::of(&problem, &draft.counts),
            problem,
            groups,
            spares,
            roughly_priced,
            lingering: lingering.map(Arc::as_ptr).collect(),
            draft,
            too_dear: RefCell::default(),
        }
    }

    /// A pod of a buffer whose room is on this machine.
    pub fn spare_on(&self, machine: usize) -> Option<&'a Arc<Pod>> {
        Some(self.spares.as_ref()?.seats.get(&machine)?.first()?.1)
    }

    /// Whether pods wait for a limit that the machine may have taken on a buffer's behalf.
    pub fn gives_way(&self, machine: usize) -> bool {
        self.spares.as_ref().is_some_and(|spares| spares.gives_way[machine])
    }

    /// One new node of a static machine's own pool, for all its pods.
    pub fn like_for_like(&self, machine: usize) -> Option<Relocation> {
        let (offers, facts) = (&self.problem.market.offers, &self.problem.snapshot.machines[machine].facts);
        let mut question =
            Question { opens_static_pools: true, ..self.question(std::slice::from_ref(&machine), &[], None) };
        question.start.closed.fill(true);
        // Its successor, too, will have pods that are not known yet.
        let slices = offers.unasked_slices(&static_pools::stand_in(self.problem.snapshot.pool_of(facts)?).shape);
        let barred = offers.sets.either(offers.of_pools(|pool| Some(pool.name.as_str()) != facts.pool()), slices);
        let draft = self.search(&question, question.start.clone(), barred).ok()?;
        self.rehearsed(&question, draft, barred).ok().filter(|found| found.nodes.len() == 1)
    }

    /// Whether the machine's static pool is whole, and would have another node once this one's place in its reservation is free.
    pub fn is_succeeded_in_place(snapshot: &Snapshot, machine: usize) -> bool {
        let facts = &snapshot.machines[machine].facts;
        let Some(pool) = snapshot.pool_of(facts).filter(|_| facts.label(keys::RESERVATION_ID).is_some()) else {
            return false;
        };
        let up = static_pools::members(snapshot, pool).filter(|member| member.facts.is_up()).count();
        if pool.replicas > u32::try_from(up).ok() {
            return false;
        }
        let mut after = snapshot.clone();
        after.machines.remove(machine);
        static_pools::plan(&after).nodes.iter().any(|node| node.pool == pool.name)
    }

    /// The node that a static pool would launch once this machine is tainted for a move.
    pub fn bare_successor(snapshot: &Snapshot, machine: usize) -> Option<NewNode> {
        let facts = &snapshot.machines[machine].facts;
        let pool = snapshot.pool_of(facts)?;
        let stand_in = [static_pools::stand_in(pool)];
        let problem = Problem::new(snapshot, stand_in.iter());
        let strategy = Strategy { opens_static_pools: true, ..Strategy::within(problem.market.ledger.rooms(&[facts])) };
        let draft = Solver::new(&problem, Draft::of_all(&problem), strategy.clone(), EFFORTS[0]).unlimited;
        claims::new_nodes(&problem, &draft, &strategy, &mut Roster::new([(0, stand_in.iter().collect())]))
            .pop()
            .map(|node| NewNode { pods: Vec::new(), ..node })
    }

    fn question<'q>(&self, machines: &'q [usize], closed: &[bool], ceiling: Option<Price>) -> Question<'q, 'a> {
        let problem = &self.problem;
        let (mut start, pods) = self.emptied(machines, ceiling.is_some());
        start.closed.iter_mut().zip(closed).for_each(|(own, closed)| *own |= closed);
        let moving: Vec<_> =
            machines.iter().map(|machine| problem.snapshot.machines[*machine].facts.as_ref()).collect();
        let origins = machines.iter().flat_map(|&machine| {
            let pods = problem.snapshot.machines[machine].pods.iter().filter(|pod| pod.is_reschedulable());
            pods.filter_map(move |pod| Some((machine, *self.groups.get(&Arc::as_ptr(pod))?)))
        });
        let rooms = problem.market.ledger.rooms(&moving);
        Question { machines, start, pods, origins: origins.collect(), rooms, ceiling, opens_static_pools: false }
    }

    /// A place for the machines' pods on the others that are not `closed`, and on new nodes.
    ///
    /// With a `ceiling` those cost less than it, come from no lighter pool, meet no preference worse, and keep the
    /// buffers' room. Without one the machines have to go, and the buffers fill up again afterwards.
    pub fn without(&self, machines: &[usize], closed: &[bool], ceiling: Option<Price>) -> Result<Relocation, Obstacle> {
        let problem = &self.problem;
        let question = self.question(machines, closed, ceiling);
        if ceiling.is_some_and(|ceiling| self.must_cost(&question.start, ceiling)) {
            return Err(Obstacle::NoPlace);
        }
        let pools =
            machines.iter().filter_map(|machine| problem.snapshot.pool_of(&problem.snapshot.machines[*machine].facts));
        let weights = pools.map(|pool| pool.weight);
        let lightest = weights.max().filter(|_| ceiling.is_some()).unwrap_or(i32::MIN);
        let demand = ceiling.and_then(|_| Some((lightest, self.rest(&question.start)?)));
        if demand.as_ref().is_some_and(|demand| self.too_dear.borrow().get(demand) >= ceiling.as_ref()) {
            return Err(Obstacle::NoPlace);
        }

        // The heaviest pool that saves is taken.
        let (mut heaviest, mut is_down_to_price) = (i32::MAX, true);
        loop {
            let barred = problem.market.offers.of_pools(|pool| !(lightest..=heaviest).contains(&pool.weight));
            let barred =
                if ceiling.is_some() { problem.market.offers.sets.either(barred, self.roughly_priced) } else { barred };
            let unlimited = match self.search(&question, question.start.clone(), barred) {
                Ok(draft) => return self.rehearsed(&question, draft, barred),
                Err(unlimited) => unlimited,
            };
            is_down_to_price &= (0..question.rooms.len()).all(|cap| !unlimited.passes(&question.rooms, cap));
            let used = unlimited.nodes.iter().map(|node| problem.market.offers.pool(node.deal.offer).weight).max();
            match used.filter(|weight| *weight > lightest && ceiling.is_some()) {
                Some(weight) => heaviest = weight - 1,
                None => break,
            }
        }
        self.too_dear.borrow_mut().extend(demand.zip(ceiling).filter(|_| is_down_to_price));
        Err(Obstacle::NoPlace)
    }

    /// Fails with the draft that there would be without limits.
    fn search(&self, question: &Question<'_, 'a>, start: Draft, barred: Set) -> Result<Draft, Box<Draft>> {
        let (problem, ceiling) = (&self.problem, question.ceiling);
        let effort = EFFORTS[usize::from(question.machines.len() > 1)]
            .min(EFFORT_PER_POD * question.pods.values().flatten().count() as u64);
        let strategy = Strategy {
            wishes: Wishes::Everywhere,
            leeway: Rc::new(preferences::leeway(problem, &self.draft.counts, &question.origins)),
            // A drifted machine has to go, whatever its pods prefer.
            insists: ceiling.is_some(),
            gathered: true,
            ceiling,
            barred,
            opens_static_pools: question.opens_static_pools,
            ..Strategy::within(problem.market.ledger.stocks())
        };
        let solver = Solver::new(problem, start, strategy, effort);
        let is_good = |draft: &Draft| {
            draft.is_done() && (draft.nodes.is_empty() || ceiling.is_none_or(|ceiling| price(draft) < ceiling))
        };
        // Limits do not lower the price, save by sending pods to a pool that is tried next anyway.
        let draft = is_good(&solver.unlimited).then(|| solver.within(&question.rooms)).filter(is_good);
        draft.ok_or_else(|| Box::new(solver.unlimited))
    }

    /// If the draft would strand a pod, the pods are kept to the zones that they are in.
    fn rehearsed(&self, question: &Question<'_, 'a>, mut draft: Draft, barred: Set) -> Result<Relocation, Obstacle> {
        let (problem, offers) = (&self.problem, &self.problem.market.offers);
        // The search has counted lingering pods where they are, and no budget holds them.
        let pods = question.machines.iter().flat_map(|machine| &problem.snapshot.machines[*machine].pods);
        let pods = pods.filter(|pod| pod.is_reschedulable() && self.groups.contains_key(&Arc::as_ptr(pod)));
        let evicted = pods.zip(&question.origins).filter(|(pod, _)| !self.lingering.contains(&Arc::as_ptr(pod)));
        let origins: Vec<_> = evicted.map(|(_, origin)| *origin).collect();
        let stranded = |draft: &Draft| rehearsal::stranded(problem, &question.start.counts, &origins, draft);
        if let Some(pod) = stranded(&draft).and_then(|group| question.pods.get(&group)?.first()) {
            let zone = |machine: usize| problem.snapshot.machines[machine].facts.label(keys::ZONE);
            let zones: BTreeSet<_> = question.machines.iter().map(|machine| zone(*machine)).collect();
            let mut start = question.start.clone();
            start
                .closed
                .iter_mut()
                .enumerate()
                .for_each(|(machine, closed)| *closed |= !zones.contains(&zone(machine)));
            let elsewhere = offers.at_sites(|site| !zones.contains(&Some(site.zone)));
            let in_place = self.search(question, start, offers.sets.either(barred, elsewhere)).ok();
            draft =
                in_place.filter(|draft| stranded(draft).is_none()).ok_or_else(|| Obstacle::Strands(Arc::clone(pod)))?;
        }
        let strategy = Strategy {
            ceiling: question.ceiling,
            opens_static_pools: question.opens_static_pools,
            ..Strategy::within(question.rooms.clone())
        };
        apart::keep_replicas_apart(problem, &mut draft, &strategy, question.machines);
        commitments::use_up(problem, &mut draft, &Strategy { barred, ..strategy.clone() }, question.machines);
        // No saving is worth a zone that stops a spread. A machine that is due has to go.
        if !self.new_domains.avoid(problem, &mut draft, &strategy).is_empty() && question.ceiling.is_some() {
            return Err(Obstacle::NoPlace);
        }
        let mut roster = Roster::new(question.pods.clone());
        Ok(Relocation {
            existing: claims::placements(problem, &draft, &mut roster),
            nodes: claims::new_nodes(problem, &draft, &strategy, &mut roster),
            is_contested: self.is_contested(question, &draft),
        })
    }

    /// The rivals are those that the move's last check will count, or it would be called off again and again.
    fn is_contested(&self, question: &Question<'_, 'a>, draft: &Draft) -> bool {
        if draft.nodes.is_empty() || self.draft.is_done() {
            return false;
        }
        let lowest =
            question.pods.values().flatten().filter(|pod| !pod.shape.is_spare()).map(|pod| pod.preempts_below()).min();
        let rivals = self.problem.snapshot.pending.iter().filter(|pod| pod.holds_room_against(lowest));
        let groups = rivals.filter_map(|pod| self.groups.get(&Arc::as_ptr(pod))).copied().collect();
        draft.nodes.iter().any(|node| rivals::would_take(&self.problem, &self.draft, &groups, node))
    }

    /// The work done so far, in the packer's units of a few nanoseconds.
    pub fn work(&self) -> u64 {
        self.problem.work.get()
    }

    /// Whether the other machines that are not `closed` hold these ones' pods, those that were launched for them first.
    pub fn absorbs(&self, machines: &[usize], closed: &[bool]) -> bool {
        let (mut draft, _) = self.emptied(machines, true);
        draft.closed.iter_mut().zip(closed).for_each(|(own, closed)| *own |= closed);
        first_fit::sort(&self.problem, &mut draft, Order::LargeFirst);
        let strategy = Strategy::machines_only();
        [true, false].into_iter().any(|reserved| {
            let mut draft = draft.clone();
            if reserved {
                first_fit::fill_reserved(&self.problem, &mut draft);
            }
            first_fit::fill(&self.problem, &mut draft, &strategy);
            draft.is_done()
        })
    }

    /// Whether some pod that no machine has room for needs a node of at least this price. That spares most searches.
    fn must_cost(&self, draft: &Draft, price: Price) -> bool {
        let (problem, market) = (&self.problem, &self.problem.market);
        let strategy = Strategy::machines_only();
        draft.waiting.iter().any(|waiting| {
            let group = &problem.groups[waiting.group];
            let frontier =
                market.frontier(market.offers.sets.both(group.eligible.offers, market.available), Breadth::Any, false);
            let is_dear = frontier.holding(&group.need).next().is_none_or(|deal| deal.price >= price);
            is_dear && group.ties.rules.is_empty() && !first_fit::has_place(problem, draft, &strategy, waiting.group)
        })
    }

    /// By group, the pods that no machine has room for, if their price depends on nothing else.
    fn rest(&self, start: &Draft) -> Option<Vec<(usize, u32)>> {
        let is_plain = |waiting: &Waiting| {
            let group = &self.problem.groups[waiting.group];
            group.ties.partitions.is_empty() && group.ties.wishes.is_empty() && group.circle.is_none()
        };
        let mut draft = start.waiting.iter().all(is_plain).then(|| start.clone())?;
        first_fit::sort(&self.problem, &mut draft, Order::LargeFirst);
        first_fit::fill(&self.problem, &mut draft, &Strategy::machines_only());
        Some(draft.waiting.iter().map(|waiting| (waiting.group, waiting.left)).filter(|(_, left)| *left > 0).collect())
    }

    fn emptied(&self, machines: &[usize], keeps_buffers: bool) -> (Draft, BTreeMap<usize, Vec<&'a Arc<Pod>>>) {
        let spares = self.spares.as_ref().filter(|_| keeps_buffers);
        let mut draft = spares.map_or(&self.draft, |spares| &spares.draft).clone();
        for &machine in machines {
            draft.closed[machine] = true;
            self.problem.topology.count_machine(&mut draft.counts, machine, -1);
            let pods = self.problem.snapshot.machines[machine].pods.iter().map(Arc::as_ptr);
            for group in pods.filter(|pod| self.lingering.contains(pod)).filter_map(|pod| self.groups.get(&pod)) {
                self.problem.topology.count_for_spreads(&mut draft.counts, &self.problem.groups[*group].ties, machine);
            }
        }
        let pods = machines.iter().flat_map(|machine| &self.problem.snapshot.machines[*machine].pods);
        let mut pods = by_group(&self.groups, pods.filter(|pod| pod.is_reschedulable()));
        for machine in machines {
            for &(group, pod) in spares.and_then(|spares| spares.seats.get(machine)).into_iter().flatten() {
                draft.count_on_machine(&self.problem, group, *machine, -1);
                pods.entry(group).or_default().push(pod);
            }
        }
        draft.waiting = waiting(&pods);
        self.problem.spend((draft.closed.len() / 8 + 200 * (1 + pods.len())) as u64);
        (draft, pods)
    }
}

fn by_group<'a>(
    groups: &FxHashMap<*const Pod, usize>,
    pods: impl Iterator<Item = &'a Arc<Pod>>,
) -> BTreeMap<usize, Vec<&'a Arc<Pod>>> {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        if let Some(group) = groups.get(&Arc::as_ptr(pod)) {
            by_group.entry(*group).or_default().push(pod);
        }
    }
    by_group
}

fn waiting(pods: &BTreeMap<usize, Vec<&Arc<Pod>>>) -> Vec<Waiting> {
    pods.iter().map(|(group, pods)| Waiting { group: *group, left: pods.len() as u32 }).collect()
}
