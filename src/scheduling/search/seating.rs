//! Finds the next place for a group's pods: on a machine, on a planned node, or on one more node.
//!
//! A place that has turned a pod down is not asked again, so a whole group costs one walk over the cluster.

use std::{cmp::Ordering, rc::Rc};

use super::{
    affinity,
    draft::{Draft, Node, Seat},
    strategy::{Strategy, Wishes},
};
use crate::{
    scheduling::input::{
        dimensions::{add, fits},
        market::{
            Deal,
            breadth::{self, Breadth},
        },
        problem::{Group, Problem, Shortlists},
        sets::Set,
        topology::{Accepted, Bound, Lanes, Rule, Wish},
    },
    units::Price,
};

/// Which new nodes may be planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pools {
    Welcoming,
    /// Those with a PreferNoSchedule taint too, after the others.
    All,
}

pub enum Spot {
    Machine(usize),
    /// `node` is `None` for one more node.
    Node {
        node: Option<usize>,
        seat: Rc<Seat>,
        lane: usize,
        breadth: Breadth,
        deal: Rc<Deal>,
    },
}

/// The offers of one tier in one lane.
struct Stop {
    lane: usize,
    seat: Rc<Seat>,
    breadth: Breadth,
    /// What a node for one pod would take of the limits, if that matters, and what it would cost.
    outlay: (f64, Price),
    next_node: usize,
    sold_out: bool,
}

pub struct Seating<'p, 'a> {
    problem: &'p Problem<'a>,
    strategy: &'p Strategy,
    index: usize,
    group: &'p Group<'a>,
    wishes: Vec<&'p Wish<'a>>,
    pools: Pools,
    /// The required ones first.
    rules: Vec<&'p Rule<'a>>,
    /// By rule, how far it may be missed.
    leeway: Vec<i32>,
    /// What each rule accepts for the next pod.
    accepted: Vec<Accepted>,
    lanes: Lanes,
    /// By lane.
    shortlists: Shortlists,
    next_machine: Vec<usize>,
    /// By tier. Most pods never need them.
    stops: Option<Vec<Vec<Stop>>>,
    limited: bool,
}

impl<'p, 'a> Seating<'p, 'a> {
    /// `wishes` are the preferences that are kept.
    pub fn new(
        problem: &'p Problem<'a>,
        strategy: &'p Strategy,
        index: usize,
        wishes: Vec<&'p Wish<'a>>,
        pools: Pools,
    ) -> Self {
        let group = &problem.groups[index];
        let rules = group.ties.rules.iter().chain(wishes.iter().filter_map(|wish| wish.rule())).collect();
        let wished =
            wishes.iter().filter(|wish| wish.rule().is_some()).map(|wish| strategy.leeway_of(wish).unwrap_or(0));
        let leeway = group.ties.rules.iter().map(|_| 0).chain(wished).collect();
        let lanes = problem.lanes(group);
        let shortlists = problem.shortlists(group, &lanes);
        let (next_machine, limited) = (shortlists.iter().map(|(_, first)| *first).collect(), strategy.is_limited());
        Self {
            problem,
            strategy,
            index,
            group,
            wishes,
            pools,
            rules,
            leeway,
            accepted: Vec::new(),
            lanes,
            shortlists,
            next_machine,
            stops: None,
            limited,
        }
    }

    pub fn next(&mut self, draft: &Draft) -> Option<Spot> {
        self.refresh(draft);
        self.next_machine(draft).map(Spot::Machine).or_else(|| self.next_node(draft))
    }

    /// Whether the kept preferences leave a place where they count.
    pub fn can_keep_wishes(&mut self, draft: &Draft) -> bool {
        self.refresh(draft);
        (self.strategy.wishes == Wishes::Everywhere && self.next_machine(draft).is_some())
            || self.next_node(draft).is_some()
    }

    pub fn suits_machine(&mut self, draft: &Draft, machine: usize) -> bool {
        self.refresh(draft);
        let topology = &self.problem.topology;
        let holds = |(rule, accepted): (&&Rule<'_>, &Accepted)| {
            let domain = topology.domain_of(rule.tally, machine);
            accepted.holds(domain.map(|domain| topology.count(&draft.counts, rule.tally, domain)))
        };
        self.machine_takes(draft, machine) && self.machine_rules().all(holds)
    }

    pub fn take(&self, draft: &mut Draft, spot: Spot) {
        match spot {
            Spot::Machine(machine) => draft.put_on_machine(self.problem, self.index, machine),
            Spot::Node { node, seat, lane, breadth, deal } => {
                let node = node.unwrap_or_else(|| draft.add_node(Node::empty(seat.set, breadth, Rc::clone(&deal))));
                draft.set_deal(node, deal);
                draft.nodes[node].breadth = breadth;
                draft.put_on_node(self.problem, &seat, &self.lanes[lane], node);
            }
        }
    }

    fn refresh(&mut self, draft: &Draft) {
        self.accepted.clear();
        let accepted = self.rules.iter().map(|rule| self.problem.topology.accepted(&draft.counts, rule));
        self.accepted.extend(accepted.zip(&self.leeway).map(|(accepted, leeway)| accepted.loosened(*leeway)));
    }

    fn machine_rules(&self) -> impl Iterator<Item = (&&'p Rule<'a>, &Accepted)> {
        let count =
            if self.strategy.wishes == Wishes::Everywhere { self.rules.len() } else { self.group.ties.rules.len() };
        self.rules.iter().zip(&self.accepted).take(count)
    }

    fn node_rules(&self) -> impl Iterator<Item = (&&'p Rule<'a>, &Accepted)> {
        self.rules.iter().zip(&self.accepted).filter(|(rule, _)| !rule.is_met_by_daemons())
    }

    /// How full the lane's domains are for the pod's spreads, or `None` if a rule closes the lane.
    fn crowd<'r>(
        &self,
        draft: &Draft,
        lane: usize,
        rules: impl Iterator<Item = (&'r &'p Rule<'a>, &'r Accepted)>,
    ) -> Option<i32>
    where
        'p: 'r,
    {
        let topology = &self.problem.topology;
        let mut crowd = 0;
        for (rule, accepted) in rules.filter(|(rule, _)| !topology.is_per_node(rule)) {
            let count = topology.count_in(&draft.counts, rule, &self.lanes[lane]);
            if !accepted.holds(count) {
                return None;
            }
            crowd += count.filter(|_| matches!(rule.bound, Bound::Skew { .. })).unwrap_or(0);
        }
        Some(crowd)
    }

    /// Everything but the rules on domains larger than a node.
    fn machine_takes(&self, draft: &Draft, machine: usize) -> bool {
        let (group, topology) = (self.group, &self.problem.topology);
        let is_wished = |wish: &&Wish<'_>| !matches!(wish, Wish::Nodes(eligible) if !eligible.admits(machine));
        fits(&draft.need_on(self.problem, self.index, machine), draft.free(machine, group.need.len()))
            && !draft.closed[machine]
            && group.eligible.admits(machine)
            && (self.strategy.wishes != Wishes::Everywhere || self.wishes.iter().all(is_wished))
            && self.machine_rules().all(|(rule, accepted)| {
                !topology.is_per_node(rule)
                    || accepted.holds(Some(topology.count(&draft.counts, rule.tally, machine as u32)))
            })
    }

    fn next_machine(&mut self, draft: &Draft) -> Option<usize> {
        let mut best: Option<(i32, usize)> = None;
        for lane in 0..self.lanes.len() {
            let rest = &self.shortlists[lane].0[self.next_machine[lane]..];
            if rest.is_empty() {
                continue;
            }
            let crowd = self.crowd(draft, lane, self.machine_rules());
            let Some(crowd) = crowd.filter(|crowd| best.is_none_or(|(least, _)| *crowd < least)) else { continue };
            let found = rest.iter().position(|machine| self.machine_takes(draft, *machine));
            self.next_machine[lane] += found.unwrap_or(rest.len());
            best = found.map(|position| (crowd, rest[position])).or(best);
        }
        best.map(|(_, machine)| machine)
    }

    fn next_node(&mut self, draft: &Draft) -> Option<Spot> {
        if self.strategy.machines_only {
            return None;
        }
        let mut stops = self.stops.take().unwrap_or_else(|| self.all_stops());
        let spot = stops.iter_mut().find_map(|tier| {
            let mut open: Vec<_> = tier.iter_mut().filter_map(|stop| Some((self.rank(draft, stop)?, stop))).collect();
            open.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            let mut stops = open.iter_mut().filter(|_| self.strategy.gathered);
            let planned = stops.find_map(|(_, stop)| self.join(draft, stop));
            planned.or_else(|| {
                open.iter_mut().find_map(|(_, stop)| self.join(draft, stop).or_else(|| self.launch(draft, stop)))
            })
        });
        self.stops = Some(stops);
        spot
    }

    /// Lower is better. A spread that was only wished for, and dropped, still evens out the lanes that are open.
    fn rank(&self, draft: &Draft, stop: &Stop) -> Option<(i32, (f64, Price), f64, usize)> {
        let (lane, ties) = (&self.lanes[stop.lane], &self.group.ties);
        let wished = ties.wishes.iter().filter_map(Wish::rule).filter(|rule| matches!(rule.bound, Bound::Skew { .. }));
        let wished: i32 = wished.filter_map(|rule| self.problem.topology.count_in(&draft.counts, rule, lane)).sum();
        let load = draft.lane_loads.get(&lane.offers).copied().filter(|_| !self.strategy.gathered).unwrap_or(0.0);
        Some((self.crowd(draft, stop.lane, self.node_rules())? + wished, stop.outlay, load, lane.machines.len()))
    }

    fn all_stops(&self) -> Vec<Vec<Stop>> {
        let (market, group) = (&self.problem.market, self.group);
        let sets = &market.offers.sets;
        let shut = if self.strategy.opens_static_pools { Set::EMPTY } else { market.of_static_pools };
        let wished = self.wishes.iter().fold(
            sets.except(sets.except(group.eligible.offers, self.strategy.barred), shut),
            |set, wish| match wish {
                Wish::Nodes(eligible) => sets.both(set, eligible.offers),
                Wish::Rule(_) => set,
            },
        );
        let allowed = self.rules.iter().fold(wished, |set, rule| rule.narrow(market, set));
        let with_followers =
            self.strategy.room_for_followers.get(&self.index).map_or(allowed, |roomy| sets.both(allowed, *roomy));
        let mut choices = vec![sets.both(with_followers, group.welcome)];
        choices.extend((self.pools == Pools::All).then(|| sets.except(with_followers, group.welcome)));
        let tiers = if self.strategy.any_tier { std::slice::from_ref(&market.available) } else { &market.tiers };
        let tiers = choices.iter().flat_map(|choice| tiers.iter().map(|tier| sets.both(*choice, *tier)));
        let stops_in = |offers| (0..self.lanes.len()).filter_map(|lane| self.stop(lane, allowed, offers)).collect();
        tiers.filter(|offers| *offers != Set::EMPTY).map(stops_in).collect()
    }

    fn stop(&self, lane: usize, allowed: Set, tier: Set) -> Option<Stop> {
        let (market, group, offers) = (&self.problem.market, self.group, self.lanes[lane].offers);
        let sets = &market.offers.sets;
        let set = sets.both(tier, offers);
        let outlay = |breadth| {
            let deal = Rc::clone(market.frontier(set, breadth, self.limited).holding(&group.need).next()?);
            Some((
                breadth,
                (if self.strategy.spare_limits { self.strategy.share(&deal.charge) } else { 0.0 }, deal.price),
            ))
        };
        let breadths = [Breadth::Full, Breadth::MinValues, Breadth::Any];
        let (breadth, outlay) = breadths.into_iter().skip(self.may_fill_spot(set).into()).find_map(outlay)?;
        let wishes_dropped = group.ties.wishes.len() - self.wishes.len();
        let seat =
            Seat { group: self.index, allowed: sets.both(allowed, offers), set, wishes_dropped, caps: self.caps() };
        Some(Stop { lane, seat: Rc::new(seat), breadth, outlay, next_node: 0, sold_out: false })
    }

    fn may_fill_spot(&self, set: Set) -> bool {
        let market = &self.problem.market;
        market.offers.sets.both(market.offers.sets.both(set, market.spot), self.strategy.fill_spot) != Set::EMPTY
    }

    /// A pod that others may follow keeps off the nodes where other pods wait for their followers.
    fn may_join(&self, node: &Node) -> bool {
        let (Some(own), Some(other)) = (self.group.circle, node.circle) else { return true };
        self.strategy.crowded
            || (own == other
                && (self.strategy.room_for_followers.is_empty()
                    || affinity::follows_onto_node(self.problem, self.group)))
    }

    fn caps(&self) -> Vec<(usize, i32)> {
        let caps = self.rules.iter().zip(&self.leeway).filter_map(|(rule, leeway)| match rule.bound {
            Bound::AtMost(most) if self.problem.topology.is_per_node(rule) => Some((
                rule.tally,
                most.saturating_add(leeway + i32::from(self.group.ties.counted_in.contains(&rule.tally))),
            )),
            _ => None,
        });
        caps.collect()
    }

    /// `None` is a node that has no pods yet.
    fn rules_hold_on(&self, node: Option<&Node>) -> bool {
        self.node_rules().filter(|(rule, _)| self.problem.topology.is_per_node(rule)).all(|(rule, accepted)| {
            accepted.holds(Some(node.and_then(|node| node.counts.get(&rule.tally)).copied().unwrap_or(0)))
        })
    }

    fn join(&self, draft: &Draft, stop: &mut Stop) -> Option<Spot> {
        let mut load = Vec::new();
        while let Some(node) = draft.nodes.get(stop.next_node) {
            if self.may_join(node)
                && self.rules_hold_on(Some(node))
                && let Some((breadth, deal)) = self.grown(draft, node, stop, &mut load)
            {
                let (node, seat) = (Some(stop.next_node), Rc::clone(&stop.seat));
                return Some(Spot::Node { node, seat, lane: stop.lane, breadth, deal });
            }
            stop.next_node += 1;
        }
        None
    }

    /// What the node becomes with one more pod. `load` is scratch space.
    fn grown(&self, draft: &Draft, node: &Node, stop: &Stop, load: &mut Vec<i64>) -> Option<(Breadth, Rc<Deal>)> {
        let market = &self.problem.market;
        let set = market.offers.sets.both(node.set, stop.seat.set);
        if set == Set::EMPTY {
            return None;
        }
        load.clone_from(&node.load);
        add(load, &node.need_of(self.group), 1);
        if set == node.set && fits(load, &node.deal.room) {
            return Some((node.breadth, Rc::clone(&node.deal)));
        }
        let breadth = node.breadth.min(stop.breadth);
        let may_differ = || breadth >= Breadth::MinValues && self.may_fill_spot(set);
        if !(node.breadth == stop.breadth || may_differ()) || !self.may_buy(breadth) {
            return None;
        }
        let frontier = market.frontier(set, breadth, self.limited);
        Some((breadth, self.strategy.pick(&frontier, load, &draft.charged, &node.deal.charge)?))
    }

    fn may_buy(&self, breadth: Breadth) -> bool {
        breadth >= Breadth::MinValues || (breadth == Breadth::Any && self.problem.snapshot.policies.relax_min_values)
    }

    fn launch(&self, draft: &Draft, stop: &mut Stop) -> Option<Spot> {
        if stop.sold_out || !self.rules_hold_on(None) {
            return None;
        }
        let (market, set, need) = (&self.problem.market, stop.seat.set, &self.group.need);
        let breadths = [Breadth::Full, Breadth::MinValues, Breadth::Any].into_iter();
        let usual = breadths.filter(|breadth| *breadth <= stop.breadth && self.may_buy(*breadth)).find_map(|breadth| {
            Some((
                breadth,
                self.strategy.pick(&market.frontier(set, breadth, self.limited), need, &draft.charged, &[])?,
            ))
        });
        let found = usual.or_else(|| {
            let affordable = |offer| self.strategy.admits(&draft.charged, &[], &market.charge(offer));
            let demanding = market.offers.sets.both(set, market.with_min_values);
            Some((Breadth::Tailored, Rc::new(breadth::tailored(market, demanding, need, affordable)?)))
        });
        stop.sold_out = found.is_none();
        let (breadth, deal) = found?;
        Some(Spot::Node { node: None, seat: Rc::clone(&stop.seat), lane: stop.lane, breadth, deal })
    }
}
