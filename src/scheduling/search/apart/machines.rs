//! Parts a workload that the draft has wholly on one machine: one replica goes to another that has the room.

use std::collections::BTreeMap;

use crate::scheduling::{
    input::{
        dimensions::{add, fits},
        problem::Problem,
    },
    search::{
        draft::Draft,
        seating::{Pools, Seating, Spot},
        strategy::{Strategy, Wishes},
    },
};

pub fn part(problem: &Problem<'_>, draft: &mut Draft, leaving: &[usize]) {
    let strategy = Strategy { wishes: Wishes::Everywhere, ..Strategy::machines_only() };
    for (machine, index) in whole_on_a_machine(problem, draft, leaving) {
        let group = &problem.groups[index];
        // The reasons of the pods that wait hold for the room that is left now.
        let mut freed = draft.free(machine, group.need.len()).to_vec();
        add(&mut freed, &group.need, 1);
        let would_fit =
            |other: usize| problem.groups[other].eligible.admits(machine) && fits(&problem.groups[other].need, &freed);
        if draft.waiting.iter().any(|waiting| waiting.left > 0 && would_fit(waiting.group)) {
            continue;
        }
        let was_closed = std::mem::replace(&mut draft.closed[machine], true);
        let spot = Seating::new(problem, &strategy, index, group.ties.wishes.iter().collect(), Pools::All).next(draft);
        draft.closed[machine] = was_closed;
        if let Some(Spot::Machine(other)) = spot {
            draft.take_off_machine(problem, index, machine);
            draft.put_on_machine(problem, index, other);
        }
    }
}

/// The machine and a group of each workload whose several replicas are all planned there, and free to go elsewhere.
fn whole_on_a_machine(problem: &Problem<'_>, draft: &Draft, leaving: &[usize]) -> Vec<(usize, usize)> {
    let workload_of = |group: usize| {
        let shape = problem.groups[group].batch.shape;
        Some((&shape.namespace, shape.workload.as_ref()?))
    };
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for &(machine, group) in &draft.on_machines {
        workload_of(group).into_iter().for_each(|workload| places.entry(workload).or_default().push((machine, group)));
    }
    for workload in draft.nodes.iter().flat_map(|node| &node.pods).filter_map(|(seat, _)| workload_of(seat.group)) {
        places.remove(&workload);
    }
    // Other pods' places may rest on one that a rule counts, and a nominated pod's is decided.
    let is_free = |group: usize| {
        let group = &problem.groups[group];
        group.ties.counted_in.is_empty() && group.batch.pods.iter().all(|pod| problem.nominated_machine(pod).is_none())
    };
    let whole = places.into_iter().filter(|(workload, places)| {
        places.len() > 1
            && places.iter().all(|(machine, _)| *machine == places[0].0)
            && is_free(places[0].1)
            && problem.hosts_of(*workload).iter().all(|machine| *machine == places[0].0 || leaving.contains(machine))
    });
    whole.map(|(_, places)| places[0]).collect()
}
