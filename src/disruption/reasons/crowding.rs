//! A surge's successors go where kube-scheduler likes, which may be the room that was planned for the move's other pods.

use std::sync::Arc;

use crate::{
    disruption::safeguards::survey::{Candidate, Survey},
    model::{Pause, Pod, Snapshot},
    scheduling::Relocation,
    units::Resources,
};

/// It mostly goes well, so a machine is given this many tries.
const TRIES: u32 = 2;

/// Whether moves of these machines keep failing, and their surges could spoil this one too.
pub(super) fn is_likely(survey: &Survey<'_>, set: &[&Candidate<'_>], relocation: &Relocation) -> bool {
    let pauses = &survey.snapshot.ongoing.move_pauses;
    let mut claims = set.iter().filter_map(|candidate| candidate.machine.facts.claim.as_ref());
    let surged = set.iter().flat_map(|candidate| {
        candidate.machine.pods.iter().filter(|pod| survey.gate.surge(pod, candidate.pool) == Ok(true))
    });
    !pauses.is_empty()
        && claims.any(|claim| pauses.get(&Pause::of_claim(&claim.name)).is_some_and(|pause| pause.strikes >= TRIES))
        && is_possible(survey.snapshot, relocation, &surged.collect::<Vec<_>>())
}

fn is_possible(snapshot: &Snapshot, relocation: &Relocation, surged: &[&Arc<Pod>]) -> bool {
    let is_surged = |pod: &Arc<Pod>| surged.iter().any(|other| Arc::ptr_eq(other, pod));
    let overflows = |planned: &[Arc<Pod>], mut load: Resources, allocatable: &Resources| {
        let strays = surged.iter().filter(|pod| !planned.iter().any(|other| Arc::ptr_eq(other, pod)));
        strays.for_each(|pod| load.add(&pod.shape.requests));
        !planned.iter().all(is_surged) && load.iter().any(|(name, amount)| amount > allocatable.get(name))
    };
    // A replacement that awaits no successor stays cordoned.
    let mut opened = relocation.nodes.iter().filter(|node| node.pods.iter().any(is_surged));
    opened.any(|node| overflows(&node.pods, node.requests.clone(), &node.instance_type.allocatable))
        || relocation.existing.iter().any(|placed| {
            let (host, mut load) = (&snapshot.machines[placed.machine], Resources::default());
            host.pods.iter().chain(&placed.pods).for_each(|pod| load.add(&pod.shape.requests));
            overflows(&placed.pods, load, &host.facts.allocatable)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{disruption::fixtures::*, scheduling::Placement};

    #[test]
    fn a_host_needs_room_for_the_successors_that_were_planned_elsewhere() {
        let is_crowded = |hosted| {
            let snapshot = cluster(&[("small", 2), ("medium", hosted)]);
            let [evicted, surged] = &snapshot.machines[0].pods[..] else { unreachable!() };
            let existing = vec![Placement { machine: 1, pods: vec![Arc::clone(evicted)] }];
            is_possible(&snapshot, &Relocation { existing, ..Relocation::default() }, &[surged])
        };
        assert_eq!([2, 3].map(is_crowded), [false, true]);
    }
}
