//! Hands the planned nodes to the packer, and takes its answer if that is better.
//!
//! Seats keep their tiers and topology domains, so only the rules per node are left for the packer to keep.

use std::{collections::BTreeMap, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    draft::{Draft, Node, Seated},
    packing::{self, Bin, Filling, Item, Task},
    strategy::Strategy,
};
use crate::{
    scheduling::input::{
        dimensions::{add, fits},
        disjoint_sets::DisjointSets,
        market::{Deal, breadth::Breadth},
        problem::{Group, Problem},
        sets::Set,
    },
    units::{Price, Quantity},
};

/// In dollars. Of two packings at one price, it picks the one with fewer nodes.
const COST_OF_A_NODE: f64 = 1e-7;
/// A packing that spares limits counts price at this share of the weight of the limits.
const FRUGAL_PRICE_WEIGHT: f64 = 0.02;

pub fn repack(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, effort: u64) {
    let pods =
        |nodes: &[Node]| nodes.iter().flat_map(|node| &node.pods).map(|(_, count)| u64::from(*count)).sum::<u64>();
    let total = pods(&draft.nodes).max(1);
    for ((breadth, _), nodes) in independent_parts(problem, std::mem::take(&mut draft.nodes)) {
        nodes.iter().for_each(|node| draft.refund(&node.deal));
        let packed = match breadth {
            Breadth::Tailored => None,
            _ => {
                let goal = strategy.ceiling.filter(|_| !strategy.spare_limits).map_or(f64::INFINITY, Price::dollars);
                let improve = |task: &Task, known, allowance| {
                    packing::improve(task, known, allowance, effort * pods(&nodes) / total, goal)
                };
                Part::new(problem, &nodes, &Quotas::default()).pack(problem, draft, strategy, &nodes, improve)
            }
        };
        for node in packed.unwrap_or(nodes) {
            draft.add_node(node);
        }
    }
}

/// By group: the number of a quota that its pods count for, and how many pods of that quota one node may have.
pub type Quotas = FxHashMap<usize, (usize, u32)>;

/// Packs some nodes anew so that they keep the quotas, if that costs less than `spare` more. The first keeps its place.
pub fn within_quotas(
    problem: &Problem<'_>,
    draft: &mut Draft,
    strategy: &Strategy,
    set: &[usize],
    quotas: &Quotas,
    spare: Price,
) -> bool {
    let nodes: Vec<_> = set.iter().map(|index| draft.nodes[*index].clone()).collect();
    let ceiling = (nodes.iter().map(|node| node.deal.price).sum::<Price>() + spare).dollars();
    let charged = draft.charged.clone();
    nodes.iter().for_each(|node| draft.refund(&node.deal));
    let redo = |task: &Task, _, allowance| packing::below(task, allowance, ceiling);
    let packed = Part::new(problem, &nodes, quotas).pack(problem, draft, strategy, &nodes, redo);
    let Some(packed) = packed.filter(|packed| packed.len() >= set.len()) else {
        draft.charged = charged;
        return false;
    };
    for (position, node) in packed.into_iter().enumerate() {
        let last = draft.add_node(node);
        if let Some(&index) = set.get(position) {
            draft.nodes.swap(index, last);
            draft.nodes.pop();
        }
    }
    true
}

/// Nodes whose pods could never share a node are packed apart.
fn independent_parts(problem: &Problem<'_>, nodes: Vec<Node>) -> BTreeMap<(Breadth, usize), Vec<Node>> {
    let seats = nodes.iter().flat_map(|node| &node.pods);
    let sets = distinct(seats.map(|(seat, _)| seat.set));
    let mut joined = DisjointSets::new(sets.len());
    overlaps(problem, &sets).iter().for_each(|overlap| joined.join(overlap));
    let positions: FxHashMap<_, _> = sets.into_iter().zip(0..).collect();
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        parts.entry((node.breadth, joined.root(positions[&node.pods[0].0.set]))).or_default().push(node);
    }
    parts
}

/// In the order of their first appearance.
fn distinct(sets: impl Iterator<Item = Set>) -> Vec<Set> {
    let mut seen = FxHashSet::default();
    sets.filter(|set| seen.insert(*set)).collect()
}

/// For the offers in any of the sets, each distinct list of the positions of the sets that they are in.
fn overlaps(problem: &Problem<'_>, sets: &[Set]) -> Vec<Vec<usize>> {
    if sets.len() == 1 {
        return vec![vec![0]];
    }
    let offers = &problem.market.offers;
    let mut classes = vec![0u32; offers.all.len()];
    // Each class is an older one with one more set, and knows how many offers it has.
    let mut tree = vec![(0, 0, offers.all.len())];
    for (position, set) in sets.iter().enumerate() {
        let mut children = FxHashMap::default();
        for offer in offers.sets.bits(*set).iter() {
            let parent = classes[offer] as usize;
            let child = *children.entry(parent).or_insert_with(|| {
                tree.push((parent, position, 0));
                tree.len() - 1
            });
            tree[parent].2 -= 1;
            tree[child].2 += 1;
            classes[offer] = child as u32;
        }
    }
    let lineage =
        |class: usize| std::iter::successors(Some(class), |class| Some(tree[*class].0)).take_while(|class| *class != 0);
    (1..tree.len())
        .filter(|class| tree[*class].2 > 0)
        .map(|class| lineage(class).map(|one| tree[one].1).collect())
        .collect()
}

/// Pods that stay together: one, or all on a node that affinities tie to each other.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Unit {
    set: Set,
    need: Vec<i64>,
    /// By tally per node.
    counts: BTreeMap<usize, i32>,
    caps: Vec<(usize, i32)>,
}

impl Unit {
    fn of(problem: &Problem<'_>, pods: &Seated, capped: &FxHashSet<usize>, quotas: &Quotas) -> Self {
        let offers = &problem.market.offers;
        let (need, counts) = (vec![0; problem.dimensions.count()], BTreeMap::new());
        let mut unit = Self { set: offers.everything, need, counts, caps: Vec::new() };
        let mut attached = Vec::new();
        for (seat, count) in pods {
            let group = &problem.groups[seat.group];
            unit.set = offers.sets.both(unit.set, seat.set);
            add(&mut unit.need, &group.need_beside(|tally| attached.contains(&tally)), 1);
            add(&mut unit.need, &group.need_beside(|_| true), i64::from(*count) - 1);
            attached.extend(group.ties.attachments.iter().map(|(tally, _)| *tally));
            for tally in group.ties.counted_in.iter().filter(|tally| capped.contains(tally)) {
                *unit.counts.entry(*tally).or_default() += *count as i32;
            }
            unit.caps.extend(&seat.caps);
            if let Some((quota, most)) = quotas.get(&seat.group) {
                let tally = problem.topology.tallies.len() + quota;
                *unit.counts.entry(tally).or_default() += *count as i32;
                unit.caps.push((tally, *most as i32));
            }
        }
        // First-fit relies on the order of pods, and may have passed a cap within the unit.
        unit.caps.iter_mut().for_each(|(tally, cap)| *cap = unit.counts.get(tally).copied().unwrap_or(0).max(*cap));
        unit
    }
}

/// Some nodes' pods as the packer's items.
struct Part {
    units: Vec<Unit>,
    /// By unit, the pods that its copies stand for, and how many copies each entry is.
    supply: Vec<Vec<(Seated, u32)>>,
    /// By node, its units.
    contents: Vec<Vec<(usize, u32)>>,
}

impl Part {
    fn new(problem: &Problem<'_>, nodes: &[Node], quotas: &Quotas) -> Self {
        let seats = nodes.iter().flat_map(|node| &node.pods);
        let capped = seats.flat_map(|(seat, _)| &seat.caps).map(|(tally, _)| *tally).collect();
        let mut part = Self { units: Vec::new(), supply: Vec::new(), contents: Vec::new() };
        let (mut ids, mut by_seat) = (FxHashMap::default(), FxHashMap::default());
        for node in nodes {
            let mut id_of = |pods: &Seated| {
                *ids.entry(Unit::of(problem, pods, &capped, quotas)).or_insert_with_key(|unit| {
                    part.units.push(unit.clone());
                    part.units.len() - 1
                })
            };
            let (mut units, mut circles) = (Vec::new(), BTreeMap::<_, Seated>::new());
            // The packer counts a volume once for each unit. Where that is too many, its pods are one unit.
            let mut apart = vec![0; node.load.len()];
            node.pods
                .iter()
                .for_each(|(seat, count)| add(&mut apart, &problem.groups[seat.group].need, (*count).into()));
            let is_bundled = apart != node.load && !fits(&apart, &node.deal.room);
            for (seat, count) in &node.pods {
                let Group { circle, ties, .. } = &problem.groups[seat.group];
                let is_tied = circle.is_some() || !ties.attachments.is_empty();
                if let Some(circle) = if is_bundled { is_tied.then_some(0) } else { *circle } {
                    circles.entry(circle).or_default().push((Rc::clone(seat), *count));
                } else {
                    let one = vec![(Rc::clone(seat), 1)];
                    units.push((*by_seat.entry(Rc::as_ptr(seat)).or_insert_with(|| id_of(&one)), one, *count));
                }
            }
            units.extend(circles.into_values().map(|pods| (id_of(&pods), pods, 1)));
            part.supply.resize(part.units.len(), Vec::new());
            part.contents.push(units.iter().map(|(unit, _, count)| (*unit, *count)).collect());
            units.into_iter().for_each(|(unit, pods, count)| part.supply[unit].push((pods, count)));
        }
        part.supply.iter_mut().for_each(|entries| entries.reverse());
        part
    }

    /// A mark is a tally with one of the caps that units put on it. Returns the items, and the cap of each mark.
    fn items(&self) -> (Vec<Item>, Vec<u32>) {
        let mut caps: Vec<_> = self.units.iter().flat_map(|unit| unit.caps.iter().copied()).collect();
        caps.sort_unstable();
        caps.dedup();
        let marks_of = |tally: usize| {
            caps.partition_point(|(one, _)| *one < tally)..caps.partition_point(|(one, _)| *one <= tally)
        };
        let items = self.units.iter().zip(&self.supply).map(|(unit, supply)| Item {
            need: unit.need.iter().map(|need| *need as f64).collect(),
            count: supply.iter().map(|(_, count)| count).sum(),
            marks: unit
                .counts
                .iter()
                .flat_map(|(tally, count)| marks_of(*tally).map(|mark| (mark, *count as u32)))
                .collect(),
            guards: unit.caps.iter().filter_map(|cap| caps.binary_search(cap).ok()).collect(),
        });
        (items.collect(), caps.iter().map(|(_, cap)| *cap as u32).collect())
    }

    /// `draft` holds the charges of all other nodes.
    fn pack(
        mut self,
        problem: &Problem<'_>,
        draft: &Draft,
        strategy: &Strategy,
        nodes: &[Node],
        packer: impl FnOnce(&Task, Vec<Filling>, Vec<Quantity>) -> (Option<Vec<Filling>>, u64),
    ) -> Option<Vec<Node>> {
        let (market, breadth) = (&problem.market, nodes[0].breadth);
        let sets = distinct(self.units.iter().map(|unit| unit.set));
        let mut members = FxHashMap::<_, Vec<_>>::default();
        self.units.iter().enumerate().for_each(|(id, unit)| members.entry(unit.set).or_default().push(id));

        let mut deals: Vec<_> = nodes.iter().map(|node| Rc::clone(&node.deal)).collect();
        let mut cells = Vec::new();
        for overlap in overlaps(problem, &sets) {
            let common =
                overlap.iter().fold(market.offers.everything, |set, one| market.offers.sets.both(set, sets[*one]));
            let first = deals.len();
            let frontier = market.frontier(common, breadth, strategy.is_limited());
            let usable = |deal: &&Rc<Deal>| {
                deal.room.iter().all(|room| *room >= 0) && strategy.admits(&draft.charged, &[], &deal.charge)
            };
            deals.extend(frontier.deals.iter().filter(usable).cloned());
            cells.push((overlap.iter().flat_map(|one| &members[&sets[*one]]).copied().collect(), first..deals.len()));
        }

        let shares: f64 = nodes.iter().map(|node| strategy.share(&node.deal.charge)).sum();
        let dollars: f64 = nodes.iter().map(|node| node.deal.price.dollars()).sum();
        let weight =
            if strategy.spare_limits && shares > 0.0 { dollars.max(1e-3) / shares / FRUGAL_PRICE_WEIGHT } else { 0.0 };
        let bins = deals.iter().map(|deal| Bin {
            room: deal.room.iter().map(|room| *room as f64).collect(),
            cost: deal.price.dollars() + COST_OF_A_NODE + weight * strategy.share(&deal.charge),
            charge: deal.charge.iter().copied().filter(|(cap, _)| strategy.room(*cap).is_some()).collect(),
        });
        let allowance =
            strategy.rooms.iter().zip(&draft.charged).map(|(room, charged)| room.unwrap_or_default() - *charged);
        let (items, caps) = self.items();
        let task = Task::new(items, caps, bins.collect(), cells);
        let known =
            std::mem::take(&mut self.contents).into_iter().enumerate().map(|(bin, items)| Filling { bin, items });
        let (better, work) = packer(&task, known.collect(), allowance.collect());
        problem.spend(work);

        let everything = market.offers.everything;
        let build = |filling: Filling| {
            let mut node = Node::empty(everything, breadth, Rc::clone(&deals[filling.bin]));
            filling.items.into_iter().for_each(|(unit, count)| self.hand_out(problem, &mut node, unit, count));
            node
        };
        Some(better?.into_iter().map(build).collect())
    }

    fn hand_out(&mut self, problem: &Problem<'_>, node: &mut Node, unit: usize, mut wanted: u32) {
        while wanted > 0
            && let Some((pods, copies)) = self.supply[unit].last_mut()
        {
            let taken = wanted.min(*copies);
            pods.iter().for_each(|(seat, count)| node.seat(problem, seat, count * taken));
            wanted -= taken;
            *copies -= taken;
            if *copies == 0 {
                self.supply[unit].pop();
            }
        }
    }
}
