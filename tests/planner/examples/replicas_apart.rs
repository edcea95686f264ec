//! No workload has all its replicas on one new node, where that costs little.

use std::collections::BTreeMap;

use super::only;
use crate::{cluster::Cluster, outcome::Outcome};

fn together(outcome: &Outcome, replicas: usize) -> usize {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in &outcome.plan.nodes {
        node.pods.iter().for_each(|pod| *counts.entry((&node.name, &pod.shape.labels["app"])).or_default() += 1);
    }
    counts.values().filter(|count| **count == replicas).count()
}

#[test]
fn services_that_fill_several_nodes_are_each_on_more_than_one() {
    let with_services = |replicas: usize, copies: usize| {
        let sizes = (3..13).flat_map(|tenths| vec![format!("{}m", tenths * 100); copies]).enumerate();
        sizes
            .fold(Cluster::with_pool(&only("m4, m8")), |cluster, (number, cpu)| {
                cluster.app(&format!("app{number}"), replicas, &cpu, "")
            })
            .plan()
    };
    let (services, singles) = (with_services(3, 1), with_services(1, 3));
    assert_eq!(together(&services, 3), 0, "{services}");
    assert!(services.cents() * 100 <= singles.cents() * 102, "{services}");
}

#[test]
fn one_spot_node_gives_way_to_two_at_the_same_price() {
    assert_eq!(Cluster::with_pool(super::SPOT_OR_ON_DEMAND).app("web", 8, "1900m", "").plan().plan.nodes.len(), 2);
}

#[test]
fn no_second_node_is_bought_for_it() {
    assert_eq!(Cluster::with_pool("").app("web", 3, "300m", "").plan().types(), "m2");
}

#[test]
fn room_on_a_second_machine_is_used_for_it() {
    let cluster = Cluster::with_pool("").node("n1", "main/m8/zone-a", "").node("n2", "main/m8/zone-a", "");
    assert_eq!(cluster.clone().app("web", 3, "1", "").plan().existing(), "n1:2 n2:1");
    let full = cluster.running("db", "n2", "7500m", "");
    assert_eq!(full.app("web", 3, "1", "").plan().existing(), "n1:3");
}
