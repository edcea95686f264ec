//! The planner's time and cost beside a first-fit baseline, and consolidation's.
//!
//! `cargo bench --no-default-features [-- FILTER]` measures. With `HEADROOM_BENCH_DUMP=FOLDER` it writes the workloads
//! there as manifests instead, for timing whole `headroom plan` processes.

mod first_fit;
mod settling;
mod shapes;
mod workloads;

use std::{cell::LazyCell, env, fs, path::Path, sync::Arc, time::Duration};

use criterion::{BenchmarkGroup, Criterion, SamplingMode, measurement::WallTime};
use headroom::{
    cloud::ec2::{ShapeSettings, builtin_catalog},
    disruption,
    input::Manifests,
    model::{Catalog, Policies, Snapshot, Timestamp},
    scheduling,
    state::{Mode, Options, Store},
};

use serde_json::Value;
use workloads::{LARGE, LARGEST, MIXES, RUNNING, Workload};

/// The binary's allocator, so that the times are the ones that users get.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COST_HEADING: &str = "| workload | method | new nodes | $/h | pods left waiting |\n|---|---|---|---|---|";

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let catalog = Arc::new(builtin_catalog(None, &[], &ShapeSettings::default()));
    if let Some(folder) = env::var_os("HEADROOM_BENCH_DUMP") {
        return dump(Path::new(&folder), &catalog);
    }
    let mut criterion = Criterion::default().configure_from_args();
    let mut costs = Vec::new();
    for workload in MIXES.iter().chain(&LARGE) {
        costs.extend(compare(&mut criterion, workload, &catalog));
    }
    for workload in [&RUNNING, &LARGEST] {
        consolidate(&mut criterion, workload, &catalog);
    }
    criterion.final_summary();
    if !costs.is_empty() {
        println!("\n{COST_HEADING}\n{}", costs.join("\n"));
    }
    // These are about cost and evictions, so each runs once and outside criterion.
    let is_asked = |name: &str| env::args().skip(1).all(|argument| argument == "--bench" || argument == name);
    if is_asked("shapes") {
        println!("\n{}", shapes::HEADING);
        for count in [10, 50, 100, 200, 500, 2_000] {
            println!("{}", shapes::row(count, &load("shapes", &workloads::shapes(count), &catalog)));
        }
    }
    if is_asked("settling") {
        println!("\n{}", settling::HEADING);
        for workload in &MIXES {
            println!("{}", settling::row(workload.name, &snapshot(workload, &catalog)));
        }
    }
}

/// Times both methods, and returns a row of costs for each that the filter let run.
fn compare(criterion: &mut Criterion, workload: &Workload, catalog: &Arc<Catalog>) -> Vec<String> {
    let name = workload.name;
    let cluster = LazyCell::new(|| snapshot(workload, catalog));
    let (mut planned, mut packed) = (None, None);
    let mut group = quick_group(criterion, name);
    group.bench_function("headroom", |bencher| {
        let cluster: &Snapshot = &cluster;
        bencher.iter(|| planned = Some(scheduling::plan(cluster)));
    });
    group.bench_function("first-fit", |bencher| {
        let cluster: &Snapshot = &cluster;
        bencher.iter(|| packed = Some(first_fit::pack(cluster)));
    });
    group.finish();
    let planned = planned.map(|plan| {
        let waiting: usize = plan.unschedulable.iter().map(|group| group.pods.len()).sum();
        ("headroom", plan.nodes.len(), plan.hourly_cost(), waiting + plan.deferred.len())
    });
    let packed = packed.map(|packing| ("first-fit", packing.nodes, packing.cost, packing.unplaced));
    let rows = planned.into_iter().chain(packed);
    rows.map(|(method, nodes, cost, left)| format!("| {name} | {method} | {nodes} | {:.2} | {left} |", cost.dollars()))
        .collect()
}

fn consolidate(criterion: &mut Criterion, workload: &Workload, catalog: &Arc<Catalog>) {
    let cluster = LazyCell::new(|| settling::with_claims(snapshot(workload, catalog)));
    let options = disruption::Options::default();
    let mut group = quick_group(criterion, workload.name);
    group.bench_function("consolidation", |bencher| {
        let cluster: &Snapshot = &cluster;
        bencher.iter(|| disruption::next_moves(cluster, &options, &|_| false));
    });
    group.finish();
}

fn quick_group<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(10).nresamples(2_000);
    group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_secs(1));
    group
}

/// YAML in block style, as people have it.
fn text(manifests: &[Value]) -> String {
    let documents: Vec<_> = manifests.iter().map(|object| serde_yaml::to_string(object).expect("plain data")).collect();
    documents.join("---\n")
}

fn snapshot(workload: &Workload, catalog: &Arc<Catalog>) -> Snapshot {
    load(workload.name, &(workload.manifests)(catalog), catalog)
}

fn load(name: &str, manifests: &[Value], catalog: &Arc<Catalog>) -> Snapshot {
    let options = Options { mode: Mode::Files, policies: Policies::default(), registration_timeout: Duration::MAX };
    let mut store = Store::new(options, Arc::clone(catalog));
    let manifests = Manifests::parse(name, &text(manifests)).expect("valid manifests");
    manifests.load_into(&mut store, Timestamp::UNIX_EPOCH).expect("manifests of a sane size");
    store.snapshot(Timestamp::UNIX_EPOCH)
}

fn dump(folder: &Path, catalog: &Catalog) {
    fs::create_dir_all(folder).expect("a folder to write to");
    for workload in MIXES.iter().chain(&LARGE).chain(&[RUNNING]) {
        let file = folder.join(format!("{}.yaml", workload.name));
        fs::write(&file, text(&(workload.manifests)(catalog))).expect("a file to write to");
        println!("{}", file.display());
    }
}
