//! The kinds that make pods from a template.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Invalid, Kind,
    pod::{self, PodSpec, PodStatus},
    storage::{VolumeSource, WrittenClaim},
    wire::{self, Condition, Metadata, Object},
};
use crate::model::{DeploymentFacts, Effect, Pod, Toleration, Workload, keys};

const MOST_REPLICAS: u32 = 1_000_000;
const DEFAULT_PROGRESS_DEADLINE: u32 = 600;

/// What the DaemonSet controller makes each of its pods tolerate.
const DAEMON_TOLERATIONS: [(&str, Effect); 6] = [
    ("node.kubernetes.io/not-ready", Effect::NoExecute),
    ("node.kubernetes.io/unreachable", Effect::NoExecute),
    ("node.kubernetes.io/disk-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", Effect::NoSchedule),
    (keys::CORDONED_TAINT, Effect::NoSchedule),
];

/// A Deployment, StatefulSet, ReplicaSet, Job or PodTemplate.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WorkloadRecord {
    /// A replica without a name or volumes.
    pub template: Pod,
    /// How many pods it should have, and how many it has.
    pub wanted: u32,
    pub existing: u32,
    pub first_ordinal: u32,
    /// What its spec asks for, whoever makes the pods.
    pub replicas: u32,
    /// Whether its spec gives a number. One that is scaled by an autoscaler often has none.
    pub states_replicas: bool,
    /// Only of a Deployment.
    pub deployment: Option<DeploymentFacts>,
    volumes: Vec<VolumeSource>,
}

impl WorkloadRecord {
    pub fn replica(&self, name: String) -> Pod {
        Pod {
            volumes: self.volumes.iter().map(|source| source.for_pod(&name)).collect(),
            name,
            ..self.template.clone()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    template: Object<PodSpec>,
    replicas: Option<u32>,
    parallelism: Option<u32>,
    suspend: bool,
    strategy: Strategy,
    progress_deadline_seconds: Option<u32>,
    ordinals: Ordinals,
    volume_claim_templates: Vec<WrittenClaim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ordinals {
    start: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy {
    #[serde(rename = "type")]
    type_: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    replicas: u32,
    active: u32,
    conditions: Vec<Condition>,
}

fn template_pod(kind: Kind, owner: &Metadata, template: Object<PodSpec>) -> Pod {
    let Metadata { mut labels, annotations, .. } = template.metadata;
    if kind == Kind::Job {
        labels.extend(["job-name", "batch.kubernetes.io/job-name"].map(|key| (key.to_owned(), owner.name.clone())));
    }
    let metadata = Metadata { namespace: owner.namespace.clone(), labels, annotations, ..Metadata::default() };
    let workload = Workload { kind: kind.name().to_owned(), name: owner.name.clone() };
    pod::build(metadata, &template.spec, &PodStatus::default(), Some(workload))
}

pub(super) fn workload(kind: Kind, object: &Value) -> Result<WorkloadRecord, Invalid> {
    let Object::<WorkloadSpec, WorkloadStatus> { metadata, spec, status } = wire::read(object)?;
    let (field, wanted, existing) = match kind {
        Kind::Job => ("spec.parallelism", spec.parallelism.unwrap_or(1), status.active),
        _ => ("spec.replicas", spec.replicas.unwrap_or(1), status.replicas),
    };
    if wanted > MOST_REPLICAS {
        return Err(Invalid::new(field, format!("must be at most {MOST_REPLICAS}, not {wanted}")));
    }
    let finished = ["Complete", "Failed"].into_iter().any(|end| wire::holds(&status.conditions, end) == Some(true));
    // An owned ReplicaSet's pods are counted with its owner.
    let owned = kind == Kind::ReplicaSet && !metadata.owner_references.is_empty();
    let idle = finished || owned || spec.suspend || metadata.deletion_timestamp.is_some();
    let per_replica = spec.volume_claim_templates.iter().map(WrittenClaim::per_replica);
    let volumes = spec.template.spec.volume_sources().chain(per_replica).collect();
    let deployment = (kind == Kind::Deployment).then(|| DeploymentFacts {
        replicas: if idle { 0 } else { wanted as usize },
        recreates: spec.strategy.type_ == "Recreate",
        progress_deadline: Duration::from_secs(
            spec.progress_deadline_seconds.unwrap_or(DEFAULT_PROGRESS_DEADLINE).into(),
        ),
    });
    Ok(WorkloadRecord {
        deployment,
        template: template_pod(kind, &metadata, spec.template),
        wanted: if idle { 0 } else { wanted },
        existing,
        first_ordinal: spec.ordinals.start,
        replicas: wanted,
        states_replicas: kind == Kind::Job || spec.replicas.is_some(),
        volumes,
    })
}

/// It stands for no pod.
pub(super) fn pod_template(object: &Value) -> Result<WorkloadRecord, Invalid> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Written {
        metadata: Metadata,
        template: Object<PodSpec>,
    }
    let Written { metadata, template } = wire::read(object)?;
    let template = template_pod(Kind::PodTemplate, &metadata, template);
    Ok(WorkloadRecord {
        template,
        wanted: 0,
        existing: 0,
        first_ordinal: 0,
        replicas: 0,
        states_replicas: true,
        deployment: None,
        volumes: Vec::new(),
    })
}

/// The pod that a DaemonSet would put on a new node.
pub(super) fn daemon(object: &Value) -> Result<Pod, Invalid> {
    let Object::<WorkloadSpec> { metadata, spec, .. } = wire::read(object)?;
    let network = ("node.kubernetes.io/network-unavailable", Effect::NoSchedule);
    let added = DAEMON_TOLERATIONS.into_iter().chain(spec.template.spec.host_network.then_some(network));
    let mut pod = template_pod(Kind::DaemonSet, &metadata, spec.template);
    Arc::make_mut(&mut pod.shape).tolerations.extend(added.map(|(key, effect)| Toleration::of_key(key, effect)));
    Arc::make_mut(&mut pod.shape).tolerate_own_devices();
    Ok(pod)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        convert::yaml,
        model::{PodVolume, Taint},
    };

    fn wanted(kind: Kind, manifest: &str) -> Result<u32, Invalid> {
        workload(kind, &yaml(manifest)).map(|workload| workload.wanted)
    }

    #[test]
    fn only_workloads_that_will_make_pods_want_any() {
        assert_eq!(wanted(Kind::Deployment, "spec: {}"), Ok(1));
        assert_eq!(wanted(Kind::Job, "spec: {parallelism: 4}"), Ok(4));
        assert_eq!(wanted(Kind::Job, "status: {conditions: [{type: Complete, status: 'True'}]}"), Ok(0));
        assert_eq!(wanted(Kind::ReplicaSet, "metadata: {ownerReferences: [{kind: Deployment}]}"), Ok(0));
    }

    #[test]
    fn absurd_counts_are_refused() {
        for manifest in ["spec: {replicas: 1000001}", "spec: {replicas: -1}"] {
            assert_eq!(wanted(Kind::Deployment, manifest).unwrap_err().field, "spec.replicas");
        }
    }

    #[test]
    fn each_stateful_replica_has_its_own_claim() {
        let manifest = "spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: gp3}}]}";
        let replica = workload(Kind::StatefulSet, &yaml(manifest)).unwrap().replica("db-1".into());
        let claim = PodVolume::Template { claim: "data-db-1".into(), storage_class: Some("gp3".into()) };
        assert_eq!(replica.volumes, [claim]);
    }

    #[test]
    fn daemons_tolerate_a_cordon() {
        let shape = daemon(&yaml("metadata: {name: cni}")).unwrap().shape;
        assert!(shape.is_daemon());
        assert!(Taint::new(keys::CORDONED_TAINT, Effect::NoSchedule).is_tolerated_by(&shape.tolerations));
    }
}
