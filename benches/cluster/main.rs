//! The controller on a real control plane. It reads /proc, so it needs Linux.
//!
//! ```text
//! cargo bench --bench cluster                              2,000 nodes that run 50,000 pods, and a tenth of that
//! NODES=500 cargo bench --bench cluster                    another size, with 25 pods on each node
//! cargo bench --bench cluster -- CATALOG MANIFEST...       for each manifest, its nodes' cost once every pod is bound
//! ```

#[path = "../../tests/e2e/binding/cost.rs"]
mod cost;
#[path = "../../tests/e2e/availability/etcd.rs"]
mod etcd;
mod fleet;
mod footprint;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
#[path = "../../tests/e2e/takeover/karpenter.rs"]
mod karpenter;

use std::{env, fs, path::Path};

use self::{
    fleet::{Fleet, PODS_PER_NODE},
    harness::{Cluster, class, documents, text},
};

const DEFAULT_NODES: usize = 2_000;
const APPLIED_KINDS: [&str; 8] =
    ["CapacityLimit", "DaemonSet", "Deployment", "EC2NodeClass", "Namespace", "NodePool", "Pod", "PriorityClass"];

fn main() {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let paths: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    match paths.as_slice() {
        [] => {
            let nodes = env::var("NODES").map_or(DEFAULT_NODES, |nodes| nodes.parse().expect("NODES is a number"));
            report_footprint(nodes);
            report_footprint(nodes.div_ceil(10));
        }
        [catalog, manifests @ ..] if Path::new(catalog).is_file() && !manifests.is_empty() => {
            for manifest in manifests {
                report_cost(Path::new(catalog), Path::new(manifest));
            }
        }
        _ => eprintln!("cluster: skipped, since the arguments are not a catalog and manifests"),
    }
}

fn report_footprint(nodes: usize) {
    let cluster = Cluster::with(&["--no-scheduler", "--no-controller-manager"]);
    let fleet = Fleet::load(&cluster, nodes);
    println!("{nodes} nodes, {} pods of {} bytes", nodes * PODS_PER_NODE, fleet.pod_bytes());
    for per_object_series in [false, true] {
        let measured = footprint::measure(&fleet, per_object_series);
        println!("  per-object series {}: {measured}", on_or_off(per_object_series));
    }
}

fn report_cost(catalog: &Path, manifest: &Path) {
    let mut objects = documents(&fs::read_to_string(manifest).expect("the manifest can be read"));
    if !objects.iter().any(|object| object["kind"] == "EC2NodeClass") {
        objects.push(class("default"));
    }
    objects.retain(|object| {
        let is_applied = APPLIED_KINDS.contains(&text(&object["kind"]));
        if !is_applied {
            eprintln!("{}: left out an object of kind {}", manifest.display(), object["kind"]);
        }
        is_applied
    });
    for pool in objects.iter_mut().filter(|object| object["kind"] == "NodePool") {
        pool["spec"]["disruption"]["consolidateAfter"] = "Never".into();
    }
    for steering in [true, false] {
        let cost::Costs { planned, bound } = cost::after_binding(&Cluster::start(), &objects, catalog, steering);
        println!(
            "{}, steering {}: planned ${planned:.3} an hour, ${bound:.3} once bound ({:+.1}%)",
            manifest.display(),
            on_or_off(steering),
            (bound / planned - 1.0) * 100.0,
        );
    }
}

fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}
