//! The controllers that are installed, and whether they take turns.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use kube::{Api, ResourceExt, api::ListParams};

use super::{Check, Finding, Severity};
use crate::{
    cluster::{ApiError, within},
    explain::text,
    model::{Timestamp, has_passed},
};

pub const TIMEOUT: Duration = Duration::from_secs(30);
const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const USUAL_LEASE: &str = "karpenter-leader-election";
/// Several times what either controller takes to step in.
const ABANDONED: Duration = Duration::from_secs(60);

pub struct Install {
    namespace: String,
    account: String,
    is_running: bool,
    /// Those that are given as plain values.
    variables: BTreeMap<String, String>,
    /// Where others come from, which is not read.
    unseen: Vec<String>,
}

#[derive(Default)]
pub struct Installs {
    pub headroom: Option<Install>,
    pub karpenter: Option<Install>,
    failure: Option<ApiError>,
}

impl Install {
    fn of(deployment: &Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let pod = spec.template.spec.as_ref()?;
        let variables = pod.containers.iter().flat_map(|container| container.env.iter().flatten());
        let has_env_from = pod.containers.iter().any(|one| one.env_from.as_ref().is_some_and(|all| !all.is_empty()));
        let referred = variables.clone().filter(|variable| {
            let source = variable.value_from.as_ref();
            source.is_some_and(|source| source.config_map_key_ref.is_some() || source.secret_key_ref.is_some())
        });
        let mut unseen: Vec<_> = referred.map(|variable| variable.name.clone()).collect();
        if has_env_from {
            unseen.insert(0, "the variables of envFrom".to_owned());
        }
        Some(Self {
            unseen,
            namespace: deployment.namespace()?,
            account: pod.service_account_name.clone().unwrap_or_else(|| "default".to_owned()),
            is_running: spec.replicas != Some(0),
            variables: variables
                .filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)))
                .collect(),
        })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.variable(name) == Some("true")
    }

    pub fn has_gate(&self, gate: &str) -> bool {
        let gates =
            self.variable("FEATURE_GATES").unwrap_or_default().split(',').filter_map(|entry| entry.split_once('='));
        let last = gates.rev().find(|(name, _)| name.trim() == gate);
        last.map_or(gate == "ReservedCapacity", |(_, on)| on.trim().eq_ignore_ascii_case("true"))
    }

    /// The namespace that it keeps its history in.
    pub fn home(&self) -> &str {
        self.variable("SYSTEM_NAMESPACE").unwrap_or(&self.namespace)
    }

    /// Its namespace and name.
    pub fn lease(&self) -> (&str, &str) {
        let namespace = self.variable("LEADER_ELECTION_NAMESPACE").unwrap_or(self.home());
        let name =
            if self.is_on("OBSERVE") { Some("headroom-observer") } else { self.variable("LEADER_ELECTION_NAME") };
        (namespace, name.unwrap_or(USUAL_LEASE))
    }

    fn acts(&self) -> bool {
        self.is_running && !self.is_on("OBSERVE")
    }
}

impl Installs {
    pub async fn find(client: &kube::Client) -> Self {
        let params = ListParams::default().labels(&format!("{NAME_LABEL} in (headroom,karpenter)"));
        match within(TIMEOUT, Api::<Deployment>::all(client.clone()).list(&params)).await {
            Ok(found) => {
                let named = |name: &str| {
                    found
                        .iter()
                        .filter(|one| one.labels().get(NAME_LABEL).is_some_and(|own| own == name))
                        .filter_map(Install::of)
                        .max_by_key(Install::acts)
                };
                Self { headroom: named("headroom"), karpenter: named("karpenter"), failure: None }
            }
            Err(error) => Self { failure: Some(error), ..Self::default() },
        }
    }

    /// headroom, or else the Karpenter whose settings it would be given.
    pub fn either(&self) -> Option<&Install> {
        self.headroom.as_ref().or(self.karpenter.as_ref())
    }

    pub fn account(&self) -> Option<(String, String)> {
        self.headroom.as_ref().map(|own| (own.namespace.clone(), own.account.clone()))
    }

    /// The other checks take what cannot be seen as unset.
    pub fn environment(&self) -> Vec<Finding> {
        let mut check = Check::new("env");
        if self.either().is_none() {
            return check.skip("no controller's Deployment was found", "");
        }
        for (name, install) in [("headroom", &self.headroom), ("Karpenter", &self.karpenter)] {
            let Some(install) = install.as_ref().filter(|install| !install.unseen.is_empty()) else { continue };
            let unseen = text::list(&install.unseen, "and");
            check.add(
                Severity::Warning,
                format!("in {name}'s Deployment, doctor cannot see {unseen}, so the other checks assume the defaults"),
                "check FEATURE_GATES, OBSERVE and the Lease's settings yourself, and pass --cluster-name and --interruption-queue",
            );
        }
        check.or("no setting comes from a ConfigMap or a Secret")
    }

    pub async fn lease(&self, client: &kube::Client) -> Vec<Finding> {
        let mut check = Check::new("lease");
        if let Some(error) = &self.failure {
            return check.skip(
                format!("the Deployments could not be listed: {error}"),
                "run it as someone who may list deployments",
            );
        }
        let acting: Vec<_> = self.karpenter.iter().chain(&self.headroom).filter(|install| install.acts()).collect();
        if let [karpenter, headroom] = acting[..] {
            let (namespace, name) = karpenter.lease();
            if acting.iter().any(|install| install.is_on("DISABLE_LEADER_ELECTION")) {
                check.add(
                    Severity::Blocker,
                    "Karpenter and headroom both run, and one of them holds no election",
                    "unset DISABLE_LEADER_ELECTION, or scale one of them to 0",
                );
            } else if headroom.lease() != (namespace, name) {
                check.add(Severity::Blocker, "Karpenter and headroom both run, with different Leases, so both would launch nodes", format!("give headroom LEADER_ELECTION_NAMESPACE={namespace} and LEADER_ELECTION_NAME={name}, or install it with observe=true"));
            }
        }
        let (namespace, name) = acting.first().map_or(("kube-system", USUAL_LEASE), |install| install.lease());
        let lease = match within(TIMEOUT, Api::<Lease>::namespaced(client.clone(), namespace).get_opt(name)).await {
            Ok(lease) => lease.and_then(|lease| lease.spec).unwrap_or_default(),
            Err(error) => {
                return check.skip(
                    format!("Lease {namespace}/{name} could not be read: {error}"),
                    "run it as someone who may get leases",
                );
            }
        };
        let is_renewed = lease.renew_time.is_some_and(|time| !has_passed(time.0, ABANDONED, Timestamp::now()));
        match lease.holder_identity.filter(|holder| is_renewed && !holder.is_empty()) {
            Some(holder) => check.or(format!("{holder} holds Lease {namespace}/{name}")),
            None => {
                check.add(
                    Severity::Warning,
                    format!("nobody holds Lease {namespace}/{name}, so no node is being launched"),
                    "start a controller, or read the log of the one that should be running",
                );
                check.findings
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        cli::{doctor::objects, source::new_store},
        input::Manifests,
        model::{Catalog, Policies},
        state::Mode,
    };

    fn headroom(mut container: Value) -> Installs {
        container["name"] = json!("controller");
        let deployment: Deployment = serde_json::from_value(json!({
            "metadata": { "namespace": "kube-system" },
            "spec": { "selector": {}, "template": { "spec": { "containers": [container] } } },
        }))
        .unwrap();
        Installs { headroom: Install::of(&deployment), ..Installs::default() }
    }

    fn warnings(findings: Vec<Finding>) -> Vec<String> {
        findings.into_iter().filter(|one| one.severity == Severity::Warning).map(|one| one.message).collect()
    }

    #[test]
    fn variables_that_cannot_be_seen_are_reported() {
        let from = |source: Value| json!({ "env": [{ "name": "FEATURE_GATES", "valueFrom": source }] });
        for (container, unseen) in [
            (json!({ "envFrom": [{ "configMapRef": { "name": "settings" } }] }), Some("the variables of envFrom")),
            (from(json!({ "secretKeyRef": { "name": "settings", "key": "gates" } })), Some("FEATURE_GATES")),
            (from(json!({ "fieldRef": { "fieldPath": "metadata.namespace" } })), None),
            (json!({ "envFrom": [] }), None),
        ] {
            let expected = unseen.map(|what| {
                format!("in headroom's Deployment, doctor cannot see {what}, so the other checks assume the defaults")
            });
            assert_eq!(warnings(headroom(container).environment()), Vec::from_iter(expected));
        }
    }

    #[test]
    fn objects_whose_gate_is_off_are_reported() {
        let manifests = "
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: deal}
spec: {requirements: [], price: '1'}
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: spare}
spec: {replicas: 1, podTemplateRef: {name: web}}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-1}]
  securityGroupSelectorTerms: [{id: sg-1}]
  capacityReservationSelectorTerms: [{id: cr-1}]
";
        let mut store = new_store(Mode::Files, Policies::default(), Catalog::default());
        Manifests::parse("in.yaml", manifests).unwrap().load_into(&mut store, Timestamp::UNIX_EPOCH).unwrap();
        for (gates, off) in [
            ("", vec!["NodeOverlay", "CapacityBuffer"]),
            ("NodeOverlay=true,ReservedCapacity=false", vec!["CapacityBuffer", "ReservedCapacity"]),
            ("NodeOverlay=true,CapacityBuffer=true", vec![]),
        ] {
            let installs = headroom(json!({ "env": [{ "name": "FEATURE_GATES", "value": gates }] }));
            let said = |gate: &str| format!("the feature gate {gate} is off, but objects in the cluster need it");
            assert_eq!(warnings(objects::gates(&store, &installs)), off.into_iter().map(said).collect::<Vec<_>>());
        }
    }
}
