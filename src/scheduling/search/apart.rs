//! Keeps a workload from having all its replicas on one node, where that costs little.
//!
//! One replica changes places with a pod of another node. Failing that, two nodes are packed anew.

mod machines;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    draft::{Draft, Node, Seat},
    expected,
    repack::{self, Quotas},
    solve::price,
    strategy::Strategy,
};
use crate::{
    scheduling::input::{
        dimensions::{add, fits},
        market::breadth::Breadth,
        problem::Problem,
    },
    units::Price,
};

/// Of the price.
const ALLOWANCE: f64 = 0.02;
/// How many other nodes are tried for one workload.
const MOST_TRADES: usize = 100;
const MOST_REPACKS: usize = 6;
const MOST_WORK: u64 = 20_000_000;

/// `leaving` are the machines that the draft empties.
pub fn keep_replicas_apart(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, leaving: &[usize]) {
    machines::part(problem, draft, leaving);
    // All that fits one on-demand node stays on it: nobody takes that node back, and fewer nodes win at one price.
    let is_spot = |node: &Node| problem.market.offers.sets.bits(problem.market.spot).contains(node.deal.offer);
    if draft.nodes.len() < 2 && !draft.nodes.iter().any(is_spot) {
        return;
    }
    let flocks = Flocks::new(problem, draft, leaving);
    let most = Price::from_dollars(price(draft).dollars() * (1.0 + ALLOWANCE));
    let (most, end) = (strategy.ceiling.map_or(most, |ceiling| ceiling.min(most)), problem.work.get() + MOST_WORK);
    let mut has_changed = false;
    for may_repack in [false, true] {
        let mut index = 0;
        while let Some(node) = draft.nodes.get(index) {
            for flock in flocks.whole_on(node) {
                // A repack for one flock may have parted another too.
                if flocks.whole_on(&draft.nodes[index]).contains(&flock) {
                    let parting = Parting { problem, flocks: &flocks, index, flock };
                    has_changed |= if may_repack {
                        problem.work.get() < end && parting.repack(draft, strategy, most)
                    } else {
                        parting.trade(draft)
                    };
                }
            }
            index += 1;
        }
    }
    if has_changed {
        expected::choose(problem, draft, strategy);
    }
}

/// A flock is a workload of several replicas, all of them on new nodes, and none tied to its neighbours by an affinity.
struct Flocks {
    by_group: FxHashMap<usize, usize>,
    sizes: Vec<u32>,
}

impl Flocks {
    fn new(problem: &Problem<'_>, draft: &Draft, leaving: &[usize]) -> Self {
        let (mut ids, mut flocks) = (FxHashMap::default(), Self { by_group: FxHashMap::default(), sizes: Vec::new() });
        let mut is_exempt = Vec::new();
        for (seat, count) in draft.nodes.iter().flat_map(|node| &node.pods) {
            let group = &problem.groups[seat.group];
            let Some(workload) = &group.batch.shape.workload else { continue };
            let next = ids.len();
            let flock = *ids.entry((&group.batch.shape.namespace, workload)).or_insert(next);
            flocks.sizes.resize(ids.len(), 0);
            is_exempt.resize(ids.len(), false);
            flocks.sizes[flock] += count;
            is_exempt[flock] |= group.circle.is_some();
            flocks.by_group.insert(seat.group, flock);
        }
        let planned = draft.on_machines.iter().map(|(_, group)| problem.groups[*group].batch.shape);
        let planned: FxHashSet<_> =
            planned.filter_map(|shape| Some((&shape.namespace, shape.workload.as_ref()?))).collect();
        for (workload, &flock) in &ids {
            is_exempt[flock] |= flocks.sizes[flock] < 2
                || planned.contains(workload)
                || problem.hosts_of(*workload).iter().any(|machine| !leaving.contains(machine));
        }
        flocks.by_group.retain(|_, flock| !is_exempt[*flock]);
        flocks
    }

    /// The flocks that have all their pods on these nodes.
    fn whole_among(&self, nodes: &[&Node]) -> Vec<usize> {
        let pods = nodes.iter().flat_map(|node| &node.pods);
        let mut counts: Vec<_> =
            pods.filter_map(|(seat, count)| Some((*self.by_group.get(&seat.group)?, *count))).collect();
        counts.sort_unstable();
        let runs = counts.chunk_by(|a, b| a.0 == b.0);
        runs.filter(|run| run.iter().map(|(_, count)| count).sum::<u32>() == self.sizes[run[0].0])
            .map(|run| run[0].0)
            .collect()
    }

    fn whole_on(&self, node: &Node) -> Vec<usize> {
        self.whole_among(&[node])
    }
}

/// One flock, and the node that has all of it.
struct Parting<'p, 'a> {
    problem: &'p Problem<'a>,
    flocks: &'p Flocks,
    index: usize,
    flock: usize,
}

impl Parting<'_, '_> {
    /// The other nodes that one of the flock could be on, from the next one round.
    fn partners(&self, draft: &Draft, seat: &Seat) -> Vec<usize> {
        let allowed = self.problem.market.offers.sets.bits(seat.set);
        let others = (self.index + 1..draft.nodes.len()).chain(0..self.index);
        let suits = |other: &usize| {
            let deal = &draft.nodes[*other].deal;
            deal.companions.iter().chain([&deal.offer]).all(|offer| allowed.contains(*offer))
        };
        others.filter(suits).take(MOST_TRADES).collect()
    }

    fn seat(&self, node: &Node) -> Option<Rc<Seat>> {
        node.pods
            .iter()
            .map(|(seat, _)| seat)
            .find(|seat| self.flocks.by_group.get(&seat.group) == Some(&self.flock))
            .cloned()
    }

    /// Whether no rule about single nodes concerns the pod.
    fn is_free(&self, seat: &Seat) -> bool {
        let (group, tallies) = (&self.problem.groups[seat.group], &self.problem.topology.tallies);
        seat.caps.is_empty()
            && group.circle.is_none()
            && group.ties.counted_in.iter().all(|tally| tallies[*tally].partition.is_some())
    }

    /// Hands one replica to a node that has the room, for one of its pods or for none. No price changes.
    fn trade(&self, draft: &mut Draft) -> bool {
        let Some(own) = self.seat(&draft.nodes[self.index]).filter(|seat| self.is_free(seat)) else { return false };
        for partner in self.partners(draft, &own) {
            let (here, there) = (&draft.nodes[self.index], &draft.nodes[partner]);
            let others = there.pods.iter().map(|(seat, _)| seat).filter(|seat| self.is_free(seat));
            let found = [None].into_iter().chain(others.map(Some)).find_map(|other| {
                let traded = [self.exchanged(there, other, Some(&own))?, self.exchanged(here, Some(&own), other)?];
                let whole = self.flocks.whole_on(here);
                self.flocks.whole_on(&traded[1]).iter().all(|flock| whole.contains(flock)).then_some(traded)
            });
            if let Some([there, here]) = found {
                (draft.nodes[partner], draft.nodes[self.index]) = (there, here);
                return true;
            }
        }
        false
    }

    /// The node with one pod less and one more, if its deal holds that.
    fn exchanged(&self, node: &Node, out: Option<&Rc<Seat>>, into: Option<&Rc<Seat>>) -> Option<Node> {
        let (problem, offers, deal) = (self.problem, &self.problem.market.offers, &node.deal);
        let mut load = node.load.clone();
        for (seat, times) in out.iter().zip([-1]).chain(into.iter().zip([1])) {
            add(&mut load, &problem.groups[seat.group].need, times);
        }
        let allows = |seat: &Rc<Seat>| {
            deal.companions.iter().chain([&deal.offer]).all(|offer| offers.sets.bits(seat.set).contains(*offer))
        };
        (fits(&load, &deal.room) && into.is_none_or(allows)).then_some(())?;
        let (mut changed, mut out) = (Node::empty(offers.everything, node.breadth, Rc::clone(deal)), out);
        for (seat, count) in node.pods.iter().map(|(seat, count)| (seat, *count)) {
            let count = count - u32::from(out.take_if(|out| Rc::ptr_eq(out, seat)).is_some());
            if count > 0 {
                changed.seat(problem, seat, count);
            }
        }
        into.into_iter().for_each(|seat| changed.seat(problem, seat, 1));
        Some(changed)
    }

    /// Packs the node anew with one partner after another, and then alone, for less than `most` in all.
    fn repack(&self, draft: &mut Draft, strategy: &Strategy, most: Price) -> bool {
        let node = &draft.nodes[self.index];
        let Some(own) = self.seat(node).filter(|_| node.breadth != Breadth::Tailored) else { return false };
        let partners =
            self.partners(draft, &own).into_iter().filter(|other| draft.nodes[*other].breadth == node.breadth);
        let sets: Vec<_> =
            partners.take(MOST_REPACKS).map(|other| vec![self.index, other]).chain([vec![self.index]]).collect();
        let spare = most - price(draft);
        sets.into_iter().any(|set| {
            let nodes: Vec<_> = set.iter().map(|index| &draft.nodes[*index]).collect();
            let together: Vec<_> = nodes.iter().flat_map(|node| self.flocks.whole_on(node)).collect();
            let whole = self.flocks.whole_among(&nodes);
            let quotas = |is_guarded: &dyn Fn(&usize) -> bool| -> Quotas {
                let seats = nodes.iter().flat_map(|node| &node.pods);
                let flocks = seats.filter_map(|(seat, _)| Some((seat.group, *self.flocks.by_group.get(&seat.group)?)));
                let guarded = flocks.filter(|(_, flock)| whole.contains(flock) && is_guarded(flock));
                guarded.map(|(group, flock)| (group, (flock, self.flocks.sizes[flock] - 1))).collect()
            };
            // All at once if that can be had. Otherwise this one, without bringing another together.
            let mut tries = vec![quotas(&|_| true), quotas(&|flock| *flock == self.flock || !together.contains(flock))];
            tries.dedup();
            tries.iter().any(|quotas| repack::within_quotas(self.problem, draft, strategy, &set, quotas, spare))
        })
    }
}
