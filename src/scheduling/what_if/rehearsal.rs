//! Checks a move's places by kube-scheduler's rules, in the orders of eviction that are worst for each pod.
//!
//! The search places pods in an order of its own choice, on a cluster that the old nodes have left. A drain does neither.

use crate::{
    model::PodBudget,
    scheduling::{
        input::{
            problem::Problem,
            sets::Set,
            topology::{Bound, Counts, Rule},
        },
        search::draft::Draft,
    },
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spot {
    Machine(usize),
    Node(usize),
}

struct Rehearsal<'r, 'a> {
    problem: &'r Problem<'a>,
    draft: &'r Draft,
    /// The machines that are on their way out already. kube-scheduler counts their domains until they have gone.
    leaving: Vec<Spot>,
}

/// A group of which some pod could be left without a place.
///
/// `bare` are the counts without the old machines, and `origins` has a machine and a group for each pod that moves.
pub fn stranded(problem: &Problem<'_>, bare: &Counts, origins: &[(usize, usize)], draft: &Draft) -> Option<usize> {
    let mut groups: Vec<_> = origins.iter().map(|(_, group)| *group).collect();
    groups.retain(|group| !problem.groups[*group].ties.rules.is_empty());
    groups.sort_unstable();
    groups.dedup();
    groups.first()?;

    let machines = problem.snapshot.machines.iter().enumerate();
    let leaving =
        machines.filter(|(_, machine)| machine.facts.leaving.is_some()).map(|(index, _)| Spot::Machine(index));
    let rehearsal = Rehearsal { problem, draft, leaving: leaving.collect() };
    let origins: Vec<_> = origins.iter().map(|&(machine, group)| (Spot::Machine(machine), group)).collect();
    let mut places: Vec<_> =
        draft.on_machines.iter().map(|&(machine, group)| (Spot::Machine(machine), group)).collect();
    for (index, node) in draft.nodes.iter().enumerate() {
        places
            .extend(node.pods.iter().flat_map(|(seat, count)| vec![(Spot::Node(index), seat.group); *count as usize]));
    }
    let mut settled = bare.clone();
    places.iter().for_each(|pod| rehearsal.count(&mut settled, *pod, 1));
    problem.spend(100 * (places.len() * groups.len()) as u64);
    let misplaced = groups.iter().copied().find(|group| !rehearsal.can_come_last(&mut settled, &places, *group));
    misplaced
        .or_else(|| rehearsal.diverted(&settled, &origins, &places, &groups))
        .or_else(|| rehearsal.deadlocked(&settled, &origins, &places, &groups))
}

fn spots_of(pods: &[(Spot, usize)], group: usize) -> Vec<Spot> {
    let mut spots: Vec<_> = pods.iter().filter(|(_, own)| *own == group).map(|(spot, _)| *spot).collect();
    spots.sort_unstable();
    spots.dedup();
    spots
}

impl Rehearsal<'_, '_> {
    fn can_come_last(&self, settled: &mut Counts, places: &[(Spot, usize)], group: usize) -> bool {
        spots_of(places, group).into_iter().all(|spot| {
            self.count(settled, (spot, group), -1);
            let is_admitted = self.admits(settled, &[], (spot, group));
            self.count(settled, (spot, group), 1);
            is_admitted
        })
    }

    /// A successor that an affinity keeps from its place does not wait for it. It takes another, and the pods that are
    /// tied to it then have none.
    fn diverted(
        &self,
        settled: &Counts,
        origins: &[(Spot, usize)],
        places: &[(Spot, usize)],
        groups: &[usize],
    ) -> Option<usize> {
        let spans_nodes =
            |rule: &Rule<'_>| !matches!(rule.bound, Bound::Skew { .. }) && !self.problem.topology.is_per_node(rule);
        let mut tied = groups
            .iter()
            .copied()
            .filter(|group| self.problem.groups[*group].ties.rules.iter().any(spans_nodes))
            .peekable();
        tied.peek()?;
        let mut counts = settled.clone();
        places.iter().for_each(|pod| self.count(&mut counts, *pod, -1));
        origins.iter().for_each(|pod| self.count(&mut counts, *pod, 1));
        tied.find(|group| !self.can_go_first(&mut counts, origins, places, *group))
    }

    /// The last pod that a budget keeps holds its domain open, and that may be the emptiest.
    fn can_go_next_to_last(
        &self,
        settled: &Counts,
        kept: &[(Spot, usize)],
        places: &[(Spot, usize)],
        group: usize,
    ) -> bool {
        let mut own: Vec<_> = places.iter().filter(|pod| pod.1 == group).copied().collect();
        let last = own.split_off(own.len().saturating_sub(2));
        let mut counts = settled.clone();
        last.iter().for_each(|pod| self.count(&mut counts, *pod, -1));
        let is_spread =
            self.problem.groups[group].ties.rules.iter().any(|rule| matches!(rule.bound, Bound::Skew { .. }));
        !is_spread
            || last.len() < 2
            || spots_of(kept, group).into_iter().all(|origin| {
                self.count(&mut counts, (origin, group), 1);
                let has_place =
                    spots_of(places, group).into_iter().any(|spot| self.admits(&counts, &[origin], (spot, group)));
                self.count(&mut counts, (origin, group), -1);
                has_place
            })
    }

    /// While a successor waits, a PodDisruptionBudget keeps the other pods that it covers where they are. Those can be
    /// what it waits for, or what the successor of another budget's pod does.
    fn deadlocked(
        &self,
        settled: &Counts,
        origins: &[(Spot, usize)],
        places: &[(Spot, usize)],
        groups: &[usize],
    ) -> Option<usize> {
        let covers = |budget: &PodBudget, group: usize| budget.covers(self.problem.groups[group].batch.shape);
        let budgets = self.problem.snapshot.pod_budgets.iter().filter(|budget| {
            groups.iter().any(|group| covers(budget, *group))
                && origins.iter().filter(|(_, group)| covers(budget, *group)).count()
                    > budget.disruptions_allowed.max(1) as usize
        });
        let mut holding: Vec<_> = budgets.collect();
        loop {
            let is_held = |pod: &&(Spot, usize)| holding.iter().any(|budget| covers(budget, pod.1));
            let kept: Vec<_> = origins.iter().filter(is_held).copied().collect();
            let mut counts = settled.clone();
            places.iter().filter(is_held).for_each(|pod| self.count(&mut counts, *pod, -1));
            kept.iter().for_each(|pod| self.count(&mut counts, *pod, 1));
            let stuck = groups.iter().copied().filter(|group| kept.iter().any(|pod| pod.1 == *group));
            let stuck: Vec<_> = stuck
                .filter(|group| {
                    !(self.can_go_first(&mut counts, &kept, places, *group)
                        && self.can_go_next_to_last(settled, &kept, places, *group))
                })
                .collect();
            let before = holding.len();
            holding.retain(|budget| stuck.iter().any(|group| covers(budget, *group)));
            if holding.len() == before || holding.is_empty() {
                return stuck.first().copied();
            }
        }
    }

    fn can_go_first(
        &self,
        counts: &mut Counts,
        kept: &[(Spot, usize)],
        places: &[(Spot, usize)],
        group: usize,
    ) -> bool {
        let (draining, open): (Vec<_>, _) = (kept.iter().map(|(spot, _)| *spot).collect(), spots_of(places, group));
        spots_of(kept, group).into_iter().all(|origin| {
            self.count(counts, (origin, group), -1);
            let has_place = open.iter().any(|spot| self.admits(counts, &draining, (*spot, group)));
            self.count(counts, (origin, group), 1);
            has_place
        })
    }

    fn domain(&self, tally: usize, spot: Spot) -> Option<u32> {
        let Problem { topology, market, snapshot, .. } = self.problem;
        let index = match spot {
            Spot::Machine(machine) => return topology.domain_of(tally, machine),
            Spot::Node(index) => index,
        };
        let holds = |set: &Set| market.offers.sets.bits(*set).contains(self.draft.nodes[index].deal.offer);
        let domain = topology
            .domain_offers(market, tally)
            .map_or(Some(snapshot.machines.len() + index), |sets| sets.iter().position(holds));
        domain.map(|domain| domain as u32)
    }

    fn count(&self, counts: &mut Counts, (spot, group): (Spot, usize), times: i32) {
        for &tally in self.problem.groups[group].ties.counted_in.iter() {
            if let Some(domain) = self.domain(tally, spot) {
                counts.add(tally, domain, times);
            }
        }
    }

    /// `draining` are the old machines that are still there.
    fn admits(&self, counts: &Counts, draining: &[Spot], (spot, group): (Spot, usize)) -> bool {
        let topology = &self.problem.topology;
        let mut rules = self.problem.groups[group].ties.rules.iter();
        rules.all(|rule| {
            let count = self.domain(rule.tally, spot).map(|domain| topology.count(counts, rule.tally, domain));
            match rule.bound {
                _ if rule.is_met_by_daemons() => true,
                Bound::Skew { slack, .. } => {
                    count.is_some_and(|count| count - self.emptiest(counts, draining, rule) <= slack)
                }
                _ => topology.accepted(counts, rule).holds(count),
            }
        })
    }

    /// Every node opens a domain, and a new one may open any that it can be launched in.
    fn emptiest(&self, counts: &Counts, draining: &[Spot], rule: &Rule<'_>) -> i32 {
        let Problem { topology, market, .. } = self.problem;
        let Bound::Skew { min_domains, machines, .. } = rule.bound else { return 0 };
        let nodes = (0..self.draft.nodes.len()).map(Spot::Node).chain(draining.iter().chain(&self.leaving).copied());
        let expected: Vec<_> = nodes.filter_map(|spot| self.domain(rule.tally, spot)).collect();
        let (sets, mut found, mut emptiest) = (&market.offers.sets, 0, i32::MAX);
        let possible =
            self.draft.nodes.iter().fold(Set::EMPTY, |set, node| sets.either(set, node.allowed(self.problem)));
        for (domain, offers) in (0..).zip(topology.domain_offers(market, rule.tally).unwrap_or_default()) {
            let count = topology.count(counts, rule.tally, domain);
            let exists = count > 0 || expected.contains(&domain) || topology.count(counts, machines, domain) > 0;
            found += u32::from(exists);
            if exists || sets.both(possible, offers) != Set::EMPTY {
                emptiest = emptiest.min(count);
            }
        }
        if found < min_domains { 0 } else { emptiest }
    }
}
