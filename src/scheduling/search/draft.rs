//! A plan in the making. It is valid after every step.

use std::{borrow::Cow, rc::Rc};

use rustc_hash::FxHashMap;

use crate::{
    limits::Rooms,
    scheduling::input::{
        dimensions::add,
        market::{Deal, breadth::Breadth},
        problem::{Group, Problem},
        sets::Set,
        topology::{Counts, Lane},
    },
    units::Quantity,
};

const MACHINES_A_PAGE: usize = 128;

/// What was decided for a pod on a new node. Any node that honours this can hold it, so nodes can be packed anew.
#[derive(Debug)]
pub struct Seat {
    pub group: usize,
    /// The offers that its requirements, its kept preferences and its topology domains allow.
    pub allowed: Set,
    /// Those of them that are in its tier.
    pub set: Set,
    pub wishes_dropped: usize,
    /// Tallies per node, each with the most that its node may count, itself included.
    pub caps: Vec<(usize, i32)>,
}

pub type Seated = Vec<(Rc<Seat>, u32)>;

#[derive(Clone)]
pub struct Node {
    /// The offers that all its pods allow.
    pub set: Set,
    pub breadth: Breadth,
    pub deal: Rc<Deal>,
    pub load: Vec<i64>,
    pub pods: Seated,
    /// By tally, for those that count per node.
    pub counts: FxHashMap<usize, i32>,
    /// The affinity circle of its first pod that has one.
    pub circle: Option<usize>,
    /// The offers that its claim must keep to, for a commitment to pay for it or a spread to hold.
    pub kept_to: Option<Set>,
}

impl Node {
    pub fn empty(set: Set, breadth: Breadth, deal: Rc<Deal>) -> Self {
        Self {
            set,
            breadth,
            load: vec![0; deal.room.len()],
            deal,
            pods: Vec::new(),
            counts: FxHashMap::default(),
            circle: None,
            kept_to: None,
        }
    }

    pub fn seat(&mut self, problem: &Problem<'_>, seat: &Rc<Seat>, count: u32) {
        let group = &problem.groups[seat.group];
        self.set = problem.market.offers.sets.both(self.set, seat.set);
        self.circle = self.circle.or(group.circle);
        let first = self.need_of(group);
        add(&mut self.load, &first, count.min(1).into());
        add(&mut self.load, &group.need_beside(|_| true), count.saturating_sub(1).into());
        for tally in group.ties.counted_in.iter().filter(|tally| problem.topology.tallies[**tally].partition.is_none())
        {
            *self.counts.entry(*tally).or_default() += count as i32;
        }
        match self.pods.last_mut() {
            Some((last, seated)) if Rc::ptr_eq(last, seat) => *seated += count,
            _ => self.pods.push((Rc::clone(seat), count)),
        }
    }

    /// What one more pod of the group would add to the load.
    pub fn need_of<'g>(&self, group: &'g Group<'_>) -> Cow<'g, [i64]> {
        group.need_beside(|tally| self.counts.get(&tally).is_some_and(|count| *count > 0))
    }

    /// The offers that its pods allow in any tier.
    pub fn allowed(&self, problem: &Problem<'_>) -> Set {
        let offers = &problem.market.offers;
        self.pods
            .iter()
            .fold(self.kept_to.unwrap_or(offers.everything), |set, (seat, _)| offers.sets.both(set, seat.allowed))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub group: usize,
    pub left: u32,
}

#[derive(Clone)]
pub struct Draft {
    /// In the order in which they are served.
    pub waiting: Vec<Waiting>,
    /// By machine and dimension, in pages that copies share until they write to them.
    free: Vec<Rc<[i64]>>,
    /// By machine.
    pub closed: Vec<bool>,
    /// A machine and a group for each pod.
    pub on_machines: Vec<(usize, usize)>,
    pub nodes: Vec<Node>,
    /// What the nodes take of each cap.
    pub charged: Vec<Quantity>,
    pub counts: Counts,
    /// The size of the pods on new nodes, by the offers of their lane.
    pub lane_loads: FxHashMap<Set, f64>,
}

impl Draft {
    /// With every pod of the problem waiting.
    pub fn of_all(problem: &Problem<'_>) -> Self {
        let groups = problem.groups.iter().enumerate();
        Self::new(
            problem,
            groups.map(|(group, known)| Waiting { group, left: known.batch.pods.len() as u32 }).collect(),
        )
    }

    pub fn new(problem: &Problem<'_>, waiting: Vec<Waiting>) -> Self {
        Self {
            waiting,
            free: problem.hosts.free.chunks(MACHINES_A_PAGE * problem.dimensions.count()).map(Rc::from).collect(),
            closed: vec![false; problem.snapshot.machines.len()],
            on_machines: Vec::new(),
            nodes: Vec::new(),
            charged: vec![Quantity::ZERO; problem.market.ledger.caps.len()],
            counts: Counts::default(),
            lane_loads: FxHashMap::default(),
        }
    }

    pub fn free(&self, machine: usize, dimensions: usize) -> &[i64] {
        &self.free[machine / MACHINES_A_PAGE][machine % MACHINES_A_PAGE * dimensions..][..dimensions]
    }

    pub fn is_done(&self) -> bool {
        self.waiting.iter().all(|waiting| waiting.left == 0)
    }

    /// Whether its nodes take more of the cap than is left.
    pub fn passes(&self, rooms: &Rooms, cap: usize) -> bool {
        rooms[cap].is_some_and(|room| self.charged[cap] > room.max(Quantity::ZERO))
    }

    /// By group, the pods without a place.
    pub fn left(&self, problem: &Problem<'_>) -> Vec<u32> {
        let mut left = vec![0; problem.groups.len()];
        self.waiting.iter().for_each(|waiting| left[waiting.group] = waiting.left);
        left
    }

    /// What one more pod of the group would take of the machine.
    pub fn need_on<'p>(&self, problem: &'p Problem<'_>, group: usize, machine: usize) -> Cow<'p, [i64]> {
        problem.groups[group].need_beside(|tally| problem.topology.count(&self.counts, tally, machine as u32) > 0)
    }

    pub fn put_on_machine(&mut self, problem: &Problem<'_>, group: usize, machine: usize) {
        self.add_room(machine, &self.need_on(problem, group, machine), -1);
        self.count_on_machine(problem, group, machine, 1);
        self.on_machines.push((machine, group));
    }

    pub fn take_off_machine(&mut self, problem: &Problem<'_>, group: usize, machine: usize) {
        if let Some(place) = self.on_machines.iter().rposition(|place| *place == (machine, group)) {
            self.on_machines.remove(place);
            self.count_on_machine(problem, group, machine, -1);
            self.add_room(machine, &self.need_on(problem, group, machine), 1);
        }
    }

    fn add_room(&mut self, machine: usize, amounts: &[i64], times: i64) {
        let page = Rc::make_mut(&mut self.free[machine / MACHINES_A_PAGE]);
        add(&mut page[machine % MACHINES_A_PAGE * amounts.len()..][..amounts.len()], amounts, times);
    }

    pub fn count_on_machine(&mut self, problem: &Problem<'_>, group: usize, machine: usize, pods: i32) {
        for &tally in problem.groups[group].ties.counted_in.iter() {
            if let Some(domain) = problem.topology.domain_of(tally, machine) {
                self.counts.add(tally, domain, pods);
            }
        }
    }

    pub fn put_on_node(&mut self, problem: &Problem<'_>, seat: &Rc<Seat>, lane: &Lane, node: usize) {
        self.nodes[node].seat(problem, seat, 1);
        *self.lane_loads.entry(lane.offers).or_default() += problem.groups[seat.group].size;
        for &tally in problem.groups[seat.group].ties.counted_in.iter() {
            match problem.topology.tallies[tally].partition.map(|partition| lane.domain(partition)) {
                Some(Some(domain)) => self.counts.add(tally, domain, 1),
                Some(None) => {}
                None => self.counts.add_to_sum(tally, 1),
            }
        }
    }

    pub fn add_node(&mut self, node: Node) -> usize {
        self.charge(&node.deal);
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn set_deal(&mut self, node: usize, deal: Rc<Deal>) {
        self.charge(&deal);
        let old = std::mem::replace(&mut self.nodes[node].deal, deal);
        self.refund(&old);
    }

    fn charge(&mut self, deal: &Deal) {
        deal.charge.iter().for_each(|&(cap, amount)| self.charged[cap] += amount);
    }

    pub fn refund(&mut self, deal: &Deal) {
        deal.charge.iter().for_each(|&(cap, amount)| self.charged[cap] -= amount);
    }
}
