//! Looks ahead for pods that others must be near, since first-fit places them with no thought for their followers.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    board::Board,
    dimensions::{add, fits},
    forest::Forest,
    problem::{Group, Problem},
    sets::Set,
    topology::{Bound, Rule, Ties, Topology, Wish},
};

/// For each of the pods, the circle of those that affinities tie to the same nodes, if it is in one.
pub(super) fn circles(topology: &Topology<'_>, all: &[Ties<'_>]) -> Vec<Option<usize>> {
    let attracting = |ties: &Ties<'_>| -> Vec<usize> {
        let tallies = ties.counted_in.iter().copied().chain(ties.all_rules().map(|rule| rule.tally));
        tallies.filter(|tally| topology.tallies[*tally].attracts).collect()
    };
    let tallies: Vec<_> = all.iter().map(attracting).collect();
    let mut forest = Forest::new(topology.tallies.len());
    tallies.iter().for_each(|own| forest.join(own));
    tallies.iter().map(|own| Some(forest.root(*own.first()?))).collect()
}

fn affinities<'g, 'a>(group: &'g Group<'a>) -> impl Iterator<Item = &'g Rule<'a>> {
    group.ties.rules.iter().filter(|rule| matches!(rule.bound, Bound::AtLeastOne { .. }))
}

/// Whether the pod may only go on a node that has certain pods.
pub(super) fn follows_onto_node(problem: &Problem<'_>, group: &Group<'_>) -> bool {
    affinities(group).any(|rule| problem.topology.is_per_node(rule))
}

/// Whether the pod would like to be near others, which must then be placed first.
pub(super) fn wishes_to_follow(group: &Group<'_>) -> bool {
    group
        .ties
        .wishes
        .iter()
        .filter_map(Wish::rule)
        .any(|rule| matches!(rule.bound, Bound::AtLeastOne { starts: false }))
}

pub(super) fn strands_pods(problem: &Problem<'_>, board: &Board) -> bool {
    board.waiting.iter().any(|waiting| waiting.left > 0 && affinities(&problem.groups[waiting.group]).next().is_some())
}

/// By group, the offers where its followers could join it.
pub(super) fn escorts(problem: &Problem<'_>, start: &Board) -> Rc<BTreeMap<usize, Set>> {
    let (market, topology, sets) = (&problem.market, &problem.topology, &problem.market.offers.sets);
    let waiting = || start.waiting.iter().filter(|waiting| waiting.left > 0);
    let mut followers = BTreeMap::<_, Vec<_>>::new();
    for follower in waiting() {
        affinities(&problem.groups[follower.group])
            .for_each(|rule| followers.entry(rule.tally).or_default().push(follower));
    }
    let mut escorts = BTreeMap::new();
    for leader in waiting() {
        let own = &problem.groups[leader.group];
        let (mut set, mut load) = (sets.both(own.reach.offers, market.available), own.need.clone());
        for (tally, following) in own.ties.counted_in.iter().filter_map(|tally| Some((*tally, followers.get(tally)?))) {
            for follower in following {
                let other = &problem.groups[follower.group];
                let reach = sets.both(other.reach.offers, market.available);
                let suits = |domain: &Set| market.has_room(sets.both(*domain, reach), &other.need);
                let near = match topology.domain_offers(market, tally) {
                    Some(domains) => domains.into_iter().filter(suits).fold(Set::EMPTY, |a, b| sets.either(a, b)),
                    None => {
                        let share = if follower.group == leader.group {
                            leader.left - 1
                        } else {
                            follower.left.div_ceil(leader.left)
                        };
                        add(&mut load, &other.need, share.into());
                        reach
                    }
                };
                set = Some(sets.both(set, near)).filter(|rest| market.has_room(*rest, &own.need)).unwrap_or(set);
            }
        }
        if load != own.need && market.has_room(set, &load) {
            set = sets.of(sets.bits(set).iter().filter(|offer| fits(&load, market.offers.room(*offer))));
        }
        escorts.insert(leader.group, set);
    }
    Rc::new(escorts)
}
