//! What the page holds for a leader, a standby and an observer.

use std::{sync::Arc, time::Duration};

use super::*;
use crate::{
    explain::Owner,
    limits::Source,
    model::{Ailment, Machine, MachineFacts, Pool, Snapshot},
    scheduling::LimitReport,
    units::{Price, Quantity, Resources},
};

fn pass_with_pools(names: &[&str]) -> ProvisioningGauges {
    let report = |name: &&str| LimitReport {
        source: Source::Pool((*name).to_owned()),
        limits: [("ephemeral-storage", Quantity::whole(8))].into_iter().collect(),
        usage: Resources::default(),
        hourly_cost: Price::ZERO,
        unready_nodes: 0,
        blocked_pods: 0,
        blocking: Vec::new(),
        raise_to: Resources::default(),
        extra_cost: Price::ZERO,
        at_risk: Vec::new(),
    };
    ProvisioningGauges { reports: names.iter().map(report).collect(), ..ProvisioningGauges::default() }
}

fn leaders_page(metrics: &Arc<Metrics>) -> String {
    let snapshot = Snapshot { now: Timestamp::from_second(100).unwrap(), ..Snapshot::default() };
    metrics.render("lease", Some(ClusterView { snapshot, per_object: true, ..ClusterView::default() })).unwrap()
}

#[track_caller]
fn assert_line(page: &str, line: &str) {
    assert!(page.lines().any(|found| found == line), "no {line} in\n{page}");
}

#[test]
fn a_pools_series_start_at_zero_and_vanish_with_it() {
    let metrics = Arc::new(Metrics::new(false));
    metrics.set_provisioning(pass_with_pools(&["x86"]));
    let page = leaders_page(&metrics);
    assert_line(&page, r#"karpenter_nodepools_limits_exceeded{nodepool="x86"} 0"#);
    assert_line(&page, r#"karpenter_nodepools_limit_blocked_pods{nodepool="x86",resource_type="ephemeral_storage"} 0"#);
    assert_line(&page, r#"karpenter_nodes_drain_blocked{nodepool="x86",reason="pdb"} 0"#);

    metrics.pods_spilled("x86", 3);
    assert_line(&leaders_page(&metrics), r#"karpenter_nodepools_spilled_pods_total{nodepool="x86"} 3"#);
    metrics.set_provisioning(pass_with_pools(&[]));
    assert!(!leaders_page(&metrics).contains(r#""x86""#));
    metrics.set_provisioning(pass_with_pools(&["x86"]));
    assert_line(&leaders_page(&metrics), r#"karpenter_nodepools_spilled_pods_total{nodepool="x86"} 0"#);
}

#[test]
fn the_brake_on_repair_shows_with_the_nodes_that_are_past_their_time() {
    let now = Timestamp::from_second(10_000).unwrap();
    let (well, lately, long) = (None, Some(now), Some(Timestamp::UNIX_EPOCH));
    let page = |pools: &[&str], ill_since: [Option<Timestamp>; 3]| {
        let machine = |since: Option<Timestamp>| {
            let labels = [(keys::NODE_POOL.to_owned(), "x86".to_owned())].into_iter().collect();
            let ailment = since.map(|since| Ailment::new("Ready", since));
            Machine { facts: Arc::new(MachineFacts { labels, ailment, ..MachineFacts::default() }), pods: Vec::new() }
        };
        let pools = pools.iter().map(|name| Arc::new(Pool { name: (*name).to_owned(), ..Pool::default() })).collect();
        let snapshot = Snapshot { now, pools, machines: ill_since.map(machine).into(), ..Snapshot::default() };
        Arc::new(Metrics::new(false)).render("lease", Some(ClusterView { snapshot, ..ClusterView::default() })).unwrap()
    };
    for (nodes, held) in
        [([long, well, well], 0), ([lately, lately, well], 0), ([lately, long, well], 1), ([long, long, well], 2)]
    {
        let page = page(&["arm", "x86"], nodes);
        assert_line(&page, &format!(r#"karpenter_nodepools_repair_blocked_nodes{{nodepool="x86"}} {held}"#));
        assert_line(&page, r#"karpenter_nodepools_repair_blocked_nodes{nodepool="arm"} 0"#);
    }
    assert!(!page(&[], [long; 3]).contains("repair_blocked_nodes{"));
}

#[test]
fn the_longest_wait_grows_between_passes() {
    let metrics = Arc::new(Metrics::new(false));
    let oldest = [(Owner::Operator, Timestamp::from_second(40).unwrap())].into();
    metrics.set_provisioning(ProvisioningGauges { oldest, ..ProvisioningGauges::default() });
    let page = leaders_page(&metrics);
    assert_line(&page, r#"karpenter_scheduler_unschedulable_oldest_seconds{owner="operator"} 60"#);
    assert_line(&page, r#"karpenter_scheduler_unschedulable_oldest_seconds{owner="workload"} 0"#);
}

#[test]
fn a_controllers_queues_are_summed() {
    let metrics = Arc::new(Metrics::new(false));
    for (before, after) in [(0, 5), (0, 2), (5, 1)] {
        metrics.queue_changed("nodeclass", before, after);
    }
    metrics.set_planning(7);
    let page = leaders_page(&metrics);
    assert_line(&page, r#"workqueue_depth{controller="nodeclass",name="nodeclass"} 3"#);
    assert_line(&page, r#"karpenter_scheduler_queue_depth{controller="provisioner"} 7"#);
}

#[test]
fn a_standby_exports_no_cluster_gauges() {
    let page = Arc::new(Metrics::new(false)).render("lease", None).unwrap();
    assert_line(&page, r#"leader_election_master_status{name="lease"} 0"#);
    assert!(!page.contains("unschedulable") && !page.contains("cluster_state"));
}

#[test]
fn an_observer_exports_no_name_that_karpenter_has() {
    let metrics = Arc::new(Metrics::new(true));
    metrics.set_provisioning(pass_with_pools(&["x86"]));
    metrics.reconciled("provisioner", Duration::ZERO, true);
    let page = leaders_page(&metrics);
    assert!(page.contains("karpenter_observer_unschedulable_pods_count{"));
    for shared in ["scheduler_unschedulable_pods", "nodepools_limit{", "controller_runtime", "leader_", "pods_startup"]
    {
        assert!(!page.contains(shared), "{shared}");
    }
}

#[test]
fn label_values_stay_text() {
    let metrics = Arc::new(Metrics::new(false));
    let labels = [(keys::NODE_POOL.to_owned(), "a\"b\\c\nd".to_owned())].into_iter().collect();
    metrics.node_terminated(&labels, Duration::from_secs(2), Duration::ZERO);
    let page = leaders_page(&metrics);
    assert_line(&page, r#"karpenter_nodes_terminated_total{nodepool="a\"b\\c\nd",zone=""} 1"#);
    assert_line(&page, r#"karpenter_nodes_termination_duration_seconds{nodepool="a\"b\\c\nd",quantile="0.5"} 2"#);
}

#[test]
fn every_metric_is_in_the_manual() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).unwrap();
    let page = [false, true].map(|observing| leaders_page(&Arc::new(Metrics::new(observing)))).concat();
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}
