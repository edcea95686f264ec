//! Pods that are waiting already. kube-scheduler binds them to a replacement before the pods that it is meant for.

use rustc_hash::FxHashSet;

use crate::scheduling::{
    input::{
        dimensions::{add, fits},
        problem::{Group, Problem},
        sets::Set,
    },
    search::{
        draft::{Draft, Node, Waiting},
        first_fit,
        strategy::Strategy,
    },
};

/// The order in which kube-scheduler takes them is not known, so several are tried.
const ORDERS: usize = 16;

/// Whether the pods of these groups that `present` leaves waiting would take too much of the node, or keep its own pods
/// off it.
pub fn would_take(problem: &Problem<'_>, present: &Draft, groups: &FxHashSet<usize>, node: &Node) -> bool {
    let offers = &problem.market.offers;
    let own = || node.pods.iter().map(|(seat, _)| &problem.groups[seat.group]);
    let counts_for = |one: &Group<'_>, other: &Group<'_>| {
        other.ties.rules.iter().any(|rule| one.ties.counted_in.contains(&rule.tally))
    };
    let whole = offers.room(node.deal.offer);
    let would_bind = |waiting: &&Waiting| {
        let rival = &problem.groups[waiting.group];
        waiting.left > 0
            && groups.contains(&waiting.group)
            && fits(&rival.need, whole)
            && offers.sets.both(node.set, rival.eligible.offers) != Set::EMPTY
            && first_fit::has_place(problem, present, &Strategy::default(), waiting.group)
    };
    let rivals: Vec<_> = present
        .waiting
        .iter()
        .filter(would_bind)
        .map(|waiting| (&problem.groups[waiting.group], waiting.left))
        .collect();
    let leaves_too_little = |first: usize| {
        let mut room = whole.to_vec();
        for (rival, left) in rivals[first..].iter().chain(&rivals[..first]) {
            for _ in 0..*left {
                if !fits(&rival.need, &room) {
                    break;
                }
                add(&mut room, &rival.need, -1);
            }
        }
        !fits(&node.load, &room)
    };
    rivals.iter().any(|(rival, _)| own().any(|group| counts_for(rival, group) || counts_for(group, rival)))
        || (0..rivals.len().min(ORDERS)).any(leaves_too_little)
}
