//! Pods that would have a pool if it had not been deleted. That is not their owner's fault.

use super::hearing::Hearing;
use crate::{
    model::{NotReady, Snapshot, Test, keys},
    scheduling::{
        Rejection, Unschedulable,
        input::problem::Problem,
        search::{draft::Draft, strategy::Strategy},
    },
};

/// Puts such a pool first among a group's rejections, where the others blame the workload.
pub fn blame(snapshot: &Snapshot, groups: &mut [Unschedulable]) {
    let (pools, missing) = (&snapshot.ongoing.missing_pools, Rejection::NodePoolNotReady(NotReady::missing()));
    let blames_workload = |group: &&mut Unschedulable| {
        group.rejections.first().is_some_and(|(_, nearest)| (1..missing.nearness()).contains(&nearest.nearness()))
    };
    for group in groups.iter_mut().filter(|_| !pools.is_empty()).filter(blames_workload) {
        let pod = group.pods.first().cloned();
        let then = Snapshot {
            now: snapshot.now,
            pools: pools.clone(),
            pending: pod.into_iter().collect(),
            daemons: snapshot.daemons.clone(),
            storage: snapshot.storage.clone(),
            ..Snapshot::default()
        };
        let problem = Problem::new(&then, then.pending.iter());
        let draft = Draft::new(&problem, Vec::new());
        let asked = || then.pending.iter().flat_map(|pod| pod.shape.node_terms.requirements());
        let is_named = |name: &String| {
            asked()
                .any(|one| one.key == keys::NODE_POOL && matches!(&one.test, Test::In(names) if names.contains(name)))
        };
        let would_take = |pool: usize| {
            Hearing::new(&problem, &draft, 0, pool).rejection(&Strategy::default()).as_ref() == Some(&missing)
        };
        // Of a pool that is only known by its name, nothing else can be judged.
        let found = pools
            .iter()
            .enumerate()
            .find(|(index, pool)| if pool.class.is_empty() { is_named(&pool.name) } else { would_take(*index) });
        if let Some((_, pool)) = found {
            group.rejections.insert(0, (pool.name.clone(), missing.clone()));
        }
    }
}
