//! How well the pods that would move have their preferences met now. A move need not do better.

use std::ptr;

use rustc_hash::FxHashMap;

use crate::scheduling::input::{
    problem::Problem,
    topology::{Counts, Wish},
};

/// See [`Strategy::leeway`](crate::scheduling::search::strategy::Strategy::leeway). Like pods get the least of theirs.
pub fn leeway(problem: &Problem<'_>, present: &Counts, origins: &[(usize, usize)]) -> FxHashMap<usize, Option<i32>> {
    let (topology, mut all) = (&problem.topology, FxHashMap::<_, Option<i32>>::default());
    for &(machine, group) in origins {
        let ties = &problem.groups[group].ties;
        for wish in &ties.wishes {
            let own = match wish {
                Wish::Nodes(eligible) => eligible.admits(machine).then_some(0),
                Wish::Rule(rule) => {
                    let (mut others, domain) = (present.clone(), topology.domain_of(rule.tally, machine));
                    if let Some(domain) = domain.filter(|_| ties.counted_in.contains(&rule.tally)) {
                        others.add(rule.tally, domain, -1);
                    }
                    topology
                        .accepted(&others, rule)
                        .excess(domain.map(|domain| topology.count(&others, rule.tally, domain)))
                }
            };
            let least = all.entry(ptr::from_ref(wish).addr()).or_default();
            *least = least.iter().copied().chain(own).min();
        }
    }
    all
}
