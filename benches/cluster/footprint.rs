//! One controller's memory, idle CPU and reaction time, while /metrics is scraped as Prometheus would.

use std::{
    fmt, fs,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    fleet::{Fleet, NEW_PODS},
    harness::{Controller, eventually, http_get, run, text},
    karpenter::{CLASS_HASH_VERSION, POOL_HASH_VERSION},
};

const LONG_WAIT: Duration = Duration::from_secs(900);
const SCRAPE_INTERVAL: Duration = Duration::from_secs(30);
const SETTLING_TIME: Duration = Duration::from_secs(15);
const IDLE_TIME: Duration = Duration::from_secs(90);
/// Longer than the default, so that a slow write does not split the new pods into two batches.
const BATCH_IDLE: Duration = Duration::from_secs(3);

pub struct Footprint {
    peak_megabytes: f64,
    idle_cpu_percent: f64,
    claims: usize,
    /// From the batch window closing to the last claim.
    reaction: SignedDuration,
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peak_megabytes, idle_cpu_percent, claims, reaction } = self;
        write!(f, "peak memory {peak_megabytes:.0} MB, idle CPU {idle_cpu_percent:.2}% of a core, ")?;
        write!(f, "{claims} claims for {NEW_PODS} new pods in {:.2} s", reaction.as_secs_f64())
    }
}

pub fn measure(fleet: &Fleet<'_>, per_object_series: bool) -> Footprint {
    let launch = fleet.cluster.controller().env("CATALOG", "").env("BATCH_MAX_DURATION", "15s");
    let launch = launch.env("BATCH_IDLE_DURATION", format!("{BATCH_IDLE:?}"));
    let mut controller = launch.env("DISABLE_CLUSTER_STATE_OBSERVABILITY", (!per_object_series).to_string()).spawn();
    eventually("the controller is ready", LONG_WAIT, || controller.probe("/readyz") == Some(200));
    let url = format!("http://{}/metrics", controller.metrics_address());

    let footprint = thread::scope(|scope| {
        let (_scraping, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(SCRAPE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                http_get(&url);
            }
        });
        await_adoption(fleet);
        let idle_cpu_percent = idle_cpu_percent(&controller);
        let (claims, reaction) = react(fleet, &controller);
        eprintln!(
            "  before the relist: {}",
            Footprint { peak_megabytes: peak_megabytes(&controller), idle_cpu_percent, claims, reaction }
        );
        relist(fleet, &mut controller, fleet.nodes + claims);
        Footprint { peak_megabytes: peak_megabytes(&controller), idle_cpu_percent, claims, reaction }
    });
    controller.stop();
    fleet.remove_pending_pods();
    footprint
}

/// The first controller stamps every claim with hashes of its own, which is not idling.
fn await_adoption(fleet: &Fleet<'_>) {
    let is_adopted = |claim: &Value| {
        let stamps = &claim["metadata"]["annotations"];
        stamps[POOL_HASH_VERSION] != "v3" && stamps[CLASS_HASH_VERSION] != "v5"
    };
    eventually("every claim is adopted", LONG_WAIT, || {
        sleep(SETTLING_TIME);
        fleet.cluster.list("NodeClaim").iter().all(is_adopted)
    });
    sleep(SETTLING_TIME);
}

fn proc_file(controller: &Controller, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", controller.process.child.id())).unwrap()
}

fn idle_cpu_percent(controller: &Controller) -> f64 {
    let ticks_per_second: f64 = run(Command::new("getconf").arg("CLK_TCK")).trim().parse().unwrap();
    // User and system time are the 14th and 15th fields.
    let ticks = || -> f64 {
        proc_file(controller, "stat").split(' ').skip(13).take(2).map(|field| field.parse::<f64>().unwrap()).sum()
    };
    let (before, since) = (ticks(), Instant::now());
    sleep(IDLE_TIME);
    (ticks() - before) / ticks_per_second / since.elapsed().as_secs_f64() * 100.0
}

fn peak_megabytes(controller: &Controller) -> f64 {
    let status = proc_file(controller, "status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// The window is taken to close once the last pod has been stored for `BATCH_IDLE`, so a late watch counts against us.
fn react(fleet: &Fleet<'_>, controller: &Controller) -> (usize, SignedDuration) {
    fleet.add_pending_pods();
    let closes = Timestamp::now() + BATCH_IDLE;
    let mut created = Vec::new();
    eventually("every new pod has a claim", LONG_WAIT, || {
        sleep(BATCH_IDLE);
        created = controller.lines("created nodeclaim");
        created.iter().filter_map(|line| line["pods"].as_u64()).sum::<u64>() >= NEW_PODS as u64
    });
    let last = created.iter().map(|line| text(&line["time"]).parse::<Timestamp>().unwrap()).max().unwrap();
    (created.len(), last.duration_since(closes))
}

/// A restarted API server has no history, so every watch expires.
fn relist(fleet: &Fleet<'_>, controller: &mut Controller, nodes: usize) {
    controller.process.signal("STOP");
    fleet.cluster.restart_api_server();
    controller.process.signal("CONT");
    eventually("everything is listed again", LONG_WAIT, || {
        sleep(SCRAPE_INTERVAL);
        controller.metric("karpenter_cluster_state_synced", &[]) == Some(1.0)
    });
    // With no scheduler to bind them, the new pods may have been given further nodes since.
    assert!(controller.metric("karpenter_cluster_state_node_count", &[]) >= Some(nodes as f64));
}
