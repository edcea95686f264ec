//! Each pool rejects a pod for the first reason that applies, and names the thing at fault.

use headroom::{
    model::{NotReady, OutageKind, keys},
    scheduling::{PodFault, Rejection},
    units::Quantity,
};

use super::{ONE_A_NODE, SPOT_OR_ON_DEMAND, TAINTED};
use crate::{catalog::GPU, cluster::Cluster};

fn rejection(pool: &str, cpu: &str, fragment: &str) -> Rejection {
    Cluster::with_pool(pool).daemon("agent", "400m", ONE_A_NODE).app("web", 1, cpu, fragment).plan().rejection().clone()
}

#[test]
fn an_invalid_or_unsupported_pod_is_told_so_before_anything_else() {
    let restricted = Rejection::PodInvalid(PodFault::RestrictedLabel("karpenter.sh/secret".into()));
    assert_eq!(rejection(TAINTED, "1", "nodeSelector: {karpenter.sh/secret: x}"), restricted);
    assert!(matches!(
        rejection(TAINTED, "1", "priorityClassName: absent"),
        Rejection::PodInvalid(PodFault::Refused(_))
    ));
    let unsupported = Rejection::PodUnsupported("spec.resourceClaims".into());
    assert_eq!(rejection(TAINTED, "1", "resourceClaims: [{name: gpu}]"), unsupported);
}

#[test]
fn a_taint_comes_before_labels_and_size() {
    let found = rejection(TAINTED, "99", "nodeSelector: {tier: gold}");
    assert!(matches!(&found, Rejection::TaintNotTolerated(taint) if taint.key == "team"), "{found:?}");
}

#[test]
fn a_conflict_names_the_label_and_what_the_pool_offers() {
    let found = rejection("labels: {tier: iron}", "99", "nodeSelector: {$zone: zone-a, tier: gold}");
    let Rejection::RequirementsConflict { wanted, offered } = found else { panic!("{found:?}") };
    assert_eq!([wanted.key, offered.join(" ")], ["tier", "iron"]);
}

#[test]
fn labels_that_no_type_has_together_are_no_conflict() {
    let found = rejection("", "99", "nodeSelector: {$arch: arm64}");
    assert!(matches!(&found, Rejection::NoInstanceType { wanted, .. } if wanted.key == keys::ARCH), "{found:?}");
}

#[test]
fn a_pod_that_is_too_large_learns_what_is_left_after_daemons() {
    let (needed, largest) = (Quantity::from_millis(15_600), Quantity::from_millis(15_500));
    let too_large = Rejection::PodTooLarge { resource: keys::CPU.into(), needed, largest };
    assert_eq!(rejection("limits: {cpu: 0}", "15600m", ""), too_large);
    let no_device = Rejection::PodTooLarge { resource: GPU.into(), needed: Quantity::ONE, largest: Quantity::ZERO };
    assert_eq!(rejection("", "1", "limits: {$gpu: 1}"), no_device);
}

#[test]
fn a_port_that_a_daemon_holds_is_taken_on_every_new_node() {
    let found = rejection("", "1", ONE_A_NODE);
    let Rejection::HostPortConflict { port, daemon_set } = found else { panic!("{found:?}") };
    assert!(port.port == 80 && daemon_set.ends_with("agent"), "{port:?} {daemon_set}");
}

#[test]
fn a_pool_that_is_not_ready_is_blamed_only_for_pods_that_it_would_take() {
    let cluster = Cluster::with_pool("class: absent").object(
        "apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: default}, spec: {role: node,
         amiSelectorTerms: [{alias: al2023@latest}], subnetSelectorTerms: [{tags: {use: nodes}}],
         securityGroupSelectorTerms: [{tags: {use: nodes}}]}",
    );
    let missing = Rejection::NodePoolNotReady(NotReady::ClassMissing { class: "absent".into() });
    assert_eq!(*cluster.clone().app("web", 1, "1", "").plan().rejection(), missing);
    assert_eq!(cluster.app("web", 1, "99", "").plan().reasons(), "main:PodTooLarge");
}

#[test]
fn a_pool_that_matches_no_type_is_the_operators_fault() {
    let found = rejection("requirements: [{key: $family, operator: In, values: [z]}]", "1", "");
    assert_eq!(found, Rejection::NodePoolNotReady(NotReady::NoInstanceTypes));
}

#[test]
fn without_pools_pods_wait_with_no_rejection() {
    let outcome = Cluster::empty().app("web", 2, "1", "").plan();
    assert_eq!([outcome.waiting(), outcome.reasons()], ["web:2", ""]);
}

#[test]
fn the_nearest_miss_leads_and_the_heaviest_pool_breaks_a_tie() {
    let cluster = Cluster::empty()
        .pool("a", TAINTED)
        .pool("b", "limits: {cpu: 0}")
        .pool("c", "requirements: [{key: $cores, operator: Lt, values: ['4']}]")
        .pool("d", "limits: {cpu: 0}, weight: 5");
    let reasons = "d:LimitExceeded b:LimitExceeded c:PodTooLarge a:TaintNotTolerated";
    assert_eq!(cluster.app("web", 1, "3", "").plan().reasons(), reasons);
}

#[test]
fn launches_go_around_an_outage() {
    let around = |scope: &str| {
        Cluster::with_pool(SPOT_OR_ON_DEMAND)
            .outage(OutageKind::NoCapacity, "main", scope)
            .app("web", 1, "1", "")
            .plan()
    };
    assert_eq!(around("instanceType: m2").types(), "m4");
    assert_eq!(around("capacityType: spot").pods_by(|node| node.capacity_type.as_str()), "on-demand:1");
    assert_ne!(around("zone: zone-a").plan.nodes[0].zone, "zone-a");
}

#[test]
fn a_shortage_holds_for_every_pool_and_a_failure_for_its_own() {
    let cluster = Cluster::with_pool("weight: 5").pool("other", "").app("web", 1, "1", "");
    let short = cluster.clone().outage(OutageKind::NoCapacity, "main", "");
    assert_eq!(short.plan().reasons(), "main:NoCapacity other:NoCapacity");
    let failing = cluster.outage(OutageKind::LaunchFailed, "main", "");
    assert_eq!(failing.plan().pools(), "other:1");
    let both = failing.outage(OutageKind::LaunchFailed, "other", "").plan();
    assert!(matches!(both.rejection(), Rejection::LaunchFailed(refusal) if refusal.code == "Refused"), "{both}");
}

#[test]
fn an_outage_ends_on_time() {
    let mut cluster = Cluster::with_pool("").outage(OutageKind::NoCapacity, "main", "").app("web", 1, "1", "");
    cluster.outages[0].until = cluster.snapshot().now;
    assert_eq!(cluster.plan().types(), "m2");
}

#[test]
fn a_limit_is_not_blamed_during_a_shortage() {
    let cluster = Cluster::with_pool("limits: {cpu: 0}").outage(OutageKind::NoCapacity, "main", "");
    assert_eq!(cluster.app("web", 1, "1", "").plan().reasons(), "main:NoCapacity");
}
