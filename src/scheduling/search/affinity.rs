//! Looks ahead for pods that others must be near, since first-fit places them with no thought for their followers.

use std::{collections::BTreeMap, rc::Rc};

use super::draft::Draft;
use crate::scheduling::input::{
    dimensions::{add, fits},
    problem::{Group, Problem},
    sets::Set,
    topology::{Bound, Rule, Wish},
};

fn affinities<'g, 'a>(group: &'g Group<'a>) -> impl Iterator<Item = &'g Rule<'a>> {
    group.ties.rules.iter().filter(|rule| matches!(rule.bound, Bound::AtLeastOne { .. }))
}

/// Whether the pod may only go on a node that has certain pods.
pub fn follows_onto_node(problem: &Problem<'_>, group: &Group<'_>) -> bool {
    affinities(group).any(|rule| problem.topology.is_per_node(rule))
}

/// Whether the pod would like to be near others, which must then be placed first.
pub fn wishes_to_follow(group: &Group<'_>) -> bool {
    group
        .ties
        .wishes
        .iter()
        .filter_map(Wish::rule)
        .any(|rule| matches!(rule.bound, Bound::AtLeastOne { starts: false }))
}

pub fn strands_pods(problem: &Problem<'_>, draft: &Draft) -> bool {
    draft.waiting.iter().any(|waiting| waiting.left > 0 && affinities(&problem.groups[waiting.group]).next().is_some())
}

/// By group, the offers where its followers could join it.
pub fn room_for_followers(problem: &Problem<'_>, start: &Draft) -> Rc<BTreeMap<usize, Set>> {
    let (market, topology, sets) = (&problem.market, &problem.topology, &problem.market.offers.sets);
    let waiting = || start.waiting.iter().filter(|waiting| waiting.left > 0);
    let mut followers = BTreeMap::<_, Vec<_>>::new();
    for follower in waiting() {
        affinities(&problem.groups[follower.group])
            .for_each(|rule| followers.entry(rule.tally).or_default().push(follower));
    }
    let mut room_for_followers = BTreeMap::new();
    for leader in waiting() {
        let own = &problem.groups[leader.group];
        let (mut set, mut load) = (sets.both(own.eligible.offers, market.available), own.need.clone());
        for (tally, following) in own.ties.counted_in.iter().filter_map(|tally| Some((*tally, followers.get(tally)?))) {
            for follower in following {
                let other = &problem.groups[follower.group];
                let eligible = sets.both(other.eligible.offers, market.available);
                let suits = |domain: &Set| market.has_room(sets.both(*domain, eligible), &other.need);
                let near = match topology.domain_offers(market, tally) {
                    Some(domains) => domains.into_iter().filter(suits).fold(Set::EMPTY, |a, b| sets.either(a, b)),
                    None => {
                        let share = if follower.group == leader.group {
                            leader.left - 1
                        } else {
                            follower.left.div_ceil(leader.left)
                        };
                        add(&mut load, &other.need, share.into());
                        eligible
                    }
                };
                set = Some(sets.both(set, near)).filter(|rest| market.has_room(*rest, &own.need)).unwrap_or(set);
            }
        }
        if load != own.need && market.has_room(set, &load) {
            set = sets.of(sets.bits(set).iter().filter(|offer| fits(&load, market.offers.room(*offer))));
        }
        room_for_followers.insert(leader.group, set);
    }
    Rc::new(room_for_followers)
}
