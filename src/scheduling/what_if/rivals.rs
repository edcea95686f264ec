//! Pods that are waiting already. kube-scheduler binds them to a replacement before the pods that it is meant for.

use crate::scheduling::{
    input::{
        dimensions::{add, fits},
        problem::{Group, Problem},
        sets::Set,
    },
    search::{
        draft::{Draft, Node},
        first_fit,
        strategy::Strategy,
    },
};

/// Whether the pods that `present` leaves waiting would take too much of the node, or keep its own pods off it.
pub fn would_take(problem: &Problem<'_>, present: &Draft, node: &Node) -> bool {
    let offers = &problem.market.offers;
    let own = || node.pods.iter().map(|(seat, _)| &problem.groups[seat.group]);
    let lowest = own().filter_map(|group| Some(group.batch.pods.first()?.preempts_below())).min();
    let counts_for = |one: &Group<'_>, other: &Group<'_>| {
        other.ties.rules.iter().any(|rule| one.ties.counted_in.contains(&rule.tally))
    };
    let mut room = offers.room(node.deal.offer).to_vec();
    for waiting in present.waiting.iter().filter(|waiting| waiting.left > 0) {
        let rival = &problem.groups[waiting.group];
        let would_bind = Some(rival.batch.shape.priority) >= lowest
            && fits(&rival.need, offers.room(node.deal.offer))
            && offers.sets.both(node.set, rival.eligible.offers) != Set::EMPTY
            && first_fit::has_place(problem, present, &Strategy::default(), waiting.group);
        if would_bind && own().any(|group| counts_for(rival, group) || counts_for(group, rival)) {
            return true;
        }
        for _ in (0..waiting.left).take_while(|_| would_bind) {
            if !fits(&rival.need, &room) {
                break;
            }
            add(&mut room, &rival.need, -1);
        }
    }
    !fits(&node.load, &room)
}
