//! Whether headroom can work with the definitions and objects that the cluster has.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt};

use super::{
    Check, Finding, Severity,
    installs::{Installs, TIMEOUT},
};
use crate::{
    api::validate::{self, Validate},
    cli::source::Source,
    cluster::within,
    controllers::judge::{Comparison, Standard},
    convert::{Kind, lifecycle},
    disruption::DriftKind,
    explain::{self, text},
    model::Catalog,
    state::Store,
};

const INSTALL: &str = "install the chart, or run `headroom crds | kubectl apply --server-side -f -`";

pub async fn definitions(client: &kube::Client) -> Vec<Finding> {
    let (mut check, api) = (Check::new("crds"), Api::<CustomResourceDefinition>::all(client.clone()));
    for kind in [
        Kind::NodePool,
        Kind::NodeClaim,
        Kind::Ec2NodeClass,
        Kind::CapacityLimit,
        Kind::DisruptionPolicy,
        Kind::Commitment,
        Kind::NodeOverlay,
        Kind::CapacityBuffer,
    ] {
        let (group, version) = kind.api_version().split_once('/').unwrap_or_default();
        let name = format!("{}.{group}", kind.plural());
        let definition = match within(TIMEOUT, api.get_opt(&name)).await {
            Ok(Some(definition)) => definition,
            Ok(None) => {
                let is_optional = kind.is_own() || matches!(kind, Kind::NodeOverlay | Kind::CapacityBuffer);
                let severity = if is_optional { Severity::Warning } else { Severity::Blocker };
                check.add(severity, format!("{name} is not installed, so there can be no {}", kind.name()), INSTALL);
                continue;
            }
            Err(error) => {
                return check.skip(
                    format!("{name} could not be read: {error}"),
                    "run it as someone who may get customresourcedefinitions",
                );
            }
        };
        let mut stored = definition.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
        if !definition.spec.versions.iter().any(|served| served.served && served.name == version) {
            check.add(Severity::Blocker, format!("{name} does not serve {version}"), "upgrade Karpenter to 1.x first");
        } else if definition.spec.conversion.is_some_and(|conversion| conversion.strategy == "Webhook") {
            check.add(
                Severity::Blocker,
                format!("{name} converts through a webhook, which stops with Karpenter"),
                "upgrade Karpenter's CRDs to 1.1 or later",
            );
        } else if let Some(old) = stored.find(|stored| *stored != version) {
            check.add(
                Severity::Warning,
                format!("{name} may still have objects stored as {old}"),
                "let Karpenter 1.0 finish its migration before the CRDs are replaced",
            );
        }
    }
    check.or("the definitions are installed and serve the right versions")
}

pub fn fields(Source { store, gaps, now, .. }: &Source) -> Vec<Finding> {
    fn judge<K: Validate + kube::Resource<DynamicType = ()>>(check: &mut Check, object: &K) {
        let subject = format!("{} {}", K::kind(&()), object.name_any());
        for field in validate::unsupported_fields(object) {
            check.add(
                Severity::Blocker,
                format!("{subject}: {field} is not supported, so it would launch nothing"),
                "remove the field; docs/compatibility.md gives the reason",
            );
        }
        for fault in validate::faults(object) {
            check.add(Severity::Blocker, format!("{subject}: {fault}"), "correct the field");
        }
    }
    let mut check = Check::new("fields");
    store.pools().for_each(|pool| judge(&mut check, pool.as_ref()));
    store.classes().for_each(|class| judge(&mut check, class.as_ref()));
    store.overlay_records().for_each(|record| judge(&mut check, record.object.as_ref()));
    store.buffer_records().for_each(|record| judge(&mut check, record.object.as_ref()));
    for pods in explain::unsupported_pods(store.snapshot(*now).pods().map(AsRef::as_ref)) {
        check.add(Severity::Blocker, pods, "run them on nodes of no pool, or change that field");
    }
    gaps.iter().for_each(|gap| {
        check.add(Severity::Warning, gap, "mend the object, or run it as someone who may list that kind")
    });
    check
        .or(format!("{} and their classes use nothing that headroom lacks", text::count(store.pools().count(), "pool")))
}

pub fn gates(store: &Store, installs: &Installs) -> Vec<Finding> {
    let mut check = Check::new("gates");
    let Some(install) = installs.either() else { return check.skip("no controller's Deployment was found", "") };
    let reserves = store.classes().any(|class| !class.spec.capacity_reservation_selector_terms.is_empty());
    let used = [
        ("StaticCapacity", "staticCapacity", store.pools().any(|pool| pool.spec.replicas.is_some())),
        ("NodeOverlay", "nodeOverlay", store.overlay_records().next().is_some()),
        ("CapacityBuffer", "capacityBuffer", store.buffer_records().next().is_some()),
        ("ReservedCapacity", "reservedCapacity", reserves),
        ("NodeRepair", "nodeRepair", false),
        ("SpotToSpotConsolidation", "spotToSpotConsolidation", false),
    ];
    for (gate, value, is_used) in used.into_iter().filter(|(gate, ..)| !install.has_gate(gate)) {
        let was_on = installs.karpenter.as_ref().is_some_and(|karpenter| karpenter.has_gate(gate));
        let cause = if was_on { "Karpenter has it on" } else { "objects in the cluster need it" };
        if is_used || was_on {
            let severity = if is_used && was_on { Severity::Blocker } else { Severity::Warning };
            check.add(
                severity,
                format!("the feature gate {gate} is off, but {cause}"),
                format!("set settings.featureGates.{value}=true"),
            );
        }
    }
    check.or("every feature that is in use has its gate on")
}

/// Hashes are taken over as they are, so only what a node really differs in counts.
pub fn drift(Source { store, now, .. }: &Source) -> Vec<Finding> {
    let (mut check, unknown, mut causes) = (Check::new("drift"), Catalog::default(), BTreeMap::<_, usize>::new());
    for pool in store.pools() {
        let class = store.class(&pool.spec.template.spec.node_class_ref.name);
        let standard = Standard::new(pool, class.map(AsRef::as_ref), &unknown);
        let own =
            store.claims().filter(|claim| lifecycle::pool(claim) == pool.name_any() && !lifecycle::is_deleting(claim));
        for claim in own.filter(|claim| lifecycle::has_reached(claim, lifecycle::LAUNCHED)) {
            let cause = match standard.judge(claim, None, None, *now) {
                // Only the cloud's catalog could tell that.
                Comparison::Drifted(drift) if drift.kind != DriftKind::InstanceType => explain::drift_message(&drift),
                _ if lifecycle::has_reached(claim, lifecycle::DRIFTED) => {
                    "they are marked as drifted already".to_owned()
                }
                _ => continue,
            };
            *causes.entry((pool.name_any(), cause)).or_default() += 1;
        }
    }
    for ((pool, cause), nodes) in causes {
        check.add(
            Severity::Warning,
            format!("{} of NodePool {pool} would be replaced: {cause}", text::count(nodes, "node")),
            "let the roll end first, or hold it with `headroom pause`",
        );
    }
    check.or(format!("none of {} would be replaced", text::count(store.claim_count(), "node")))
}
