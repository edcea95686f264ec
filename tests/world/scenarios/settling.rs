//! With no policy at all, moves evict few pods, each once, and never all of a workload's together.

use std::collections::BTreeSet;

use super::{CONSOLIDATES, EVICTED, annotated, drifted};
use crate::{
    catalog::{PLAIN, VARIED},
    manifests::{deployment, merged, pool},
    script::{Outcome, Script},
};

const SIZES: [(&str, &str, usize); 6] = [
    ("250m", "512Mi", 60),
    ("500m", "3Gi", 40),
    ("900m", "1Gi", 40),
    ("1500m", "6Gi", 24),
    ("2", "2Gi", 20),
    ("3", "8Gi", 12),
];

fn services(seed: u64, times: usize) -> Script {
    let mut script = Script::new(&VARIED);
    script.options.seed = seed;
    script.apply(pool("main", CONSOLIDATES));
    for (number, (cpu, memory, replicas)) in SIZES.into_iter().enumerate() {
        let requests =
            format!("containers: [{{name: main, resources: {{requests: {{cpu: '{cpu}', memory: {memory}}}}}}}]");
        script.apply(deployment(&format!("app{number}"), replicas * times, cpu, &requests));
    }
    script
}

fn pod_names(outcome: &Outcome) -> BTreeSet<String> {
    outcome.all("Pod").iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

/// How many of the evicted pods were themselves successors.
fn evicted_again(outcome: &Outcome, originals: &BTreeSet<String>) -> usize {
    outcome.0.evictions
        - originals.iter().filter(|name| !outcome.times(&[&format!("/{name} "), EVICTED]).is_empty()).count()
}

#[test]
fn halving_every_deployment_halves_the_cost_and_evicts_about_half_of_the_pods_once() {
    for seed in 0..2 {
        let mut script = services(seed, 2);
        let before = script.until(600).clean();
        for (number, (.., replicas)) in SIZES.into_iter().enumerate() {
            script.at(600).scale("Deployment", &format!("app{number}"), replicas);
        }
        // Nodes that took in moved pods rest for six hours.
        let after = script.until(6 * 3600).clean();
        let evicted = after.0.evictions as f64 / after.all("Pod").len() as f64;
        let cost = after.0.hourly_cost / (before.0.hourly_cost / 2.0);
        assert!(evicted <= 0.6 && cost <= 1.08, "seed {seed}: {evicted} of the pods, {cost} of half the cost");
        assert_eq!(evicted_again(&after, &pod_names(&before)), 0);
    }
}

#[test]
fn a_roll_evicts_each_pod_once_though_drifted_nodes_have_room() {
    for seed in 0..3 {
        let (mut script, never) = (services(seed, 1), pool("main", ""));
        script.at(500).apply(never.clone()).at(600).scale("Deployment", "app3", 6).scale("Deployment", "app5", 2);
        let before = script.until(800).clean();
        let after = script.at(800).apply(drifted(never)).settled().clean();
        assert_eq!((after.0.evictions, evicted_again(&after, &pod_names(&before))), (before.all("Pod").len(), 0));
    }
}

#[test]
fn a_move_takes_the_replicas_of_a_workload_without_a_budget_one_after_the_other() {
    for kind in ["Deployment", "StatefulSet"] {
        let (mut script, main) = (Script::new(&PLAIN), pool("main", "disruption: {budgets: [{nodes: 100%}]}"));
        let web = annotated(deployment("web", 3, "5", ""), "sim.headroom.sh/starts-in: 40s");
        script.apply(main.clone()).apply(merged(web, &format!("kind: {kind}"))).at(600).apply(drifted(main));
        let outcome = script.settled().clean();
        assert_eq!((outcome.0.evictions, outcome.0.outage_seconds), (3, 0), "{kind}");
    }
}
