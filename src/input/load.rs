//! Lays manifests over a store, as applying them to a cluster would.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::rollout::Rollouts;
use super::{InputError, Manifests, describe, objects::Manifest};
use crate::{
    api::{EC2NodeClass, NodePool},
    convert::{ClassRecord, Identity, Invalid, Kind, PoolRecord, Record, WorkloadRecord},
    model::{PodVolume, Timestamp},
    state::{Mode, Store},
};

/// The most pods that all workloads together may stand for.
const MOST_PODS: usize = 2_000_000;
/// The most that those may have of their own, beside the shape that they share.
const MOST_BYTES: usize = 512 << 20;

impl Manifests {
    /// Adds the objects to a store, which may hold a live cluster, and turns workloads into the pods that they lack.
    pub fn load_into(self, store: &mut Store, now: Timestamp) -> Result<(), InputError> {
        self.load(store, None, now)
    }

    /// The same, but a workload that is edited or scaled down also loses pods.
    pub(crate) fn roll_out(self, store: &mut Store, now: Timestamp) -> Result<(), InputError> {
        let rollouts = Rollouts::over(store);
        self.load(store, Some(rollouts), now)
    }

    fn load(self, store: &mut Store, mut rollouts: Option<Rollouts>, now: Timestamp) -> Result<(), InputError> {
        self.check_size(store)?;
        let mut manifests = self.objects;
        // Admission needs the classes, and replicas are named around the pods that exist.
        manifests.sort_by_key(|manifest| match manifest.record {
            Record::PriorityClass(_) | Record::RuntimeClass(_) => 0,
            Record::Workload(_) => 2,
            _ => 1,
        });
        for Manifest { id, mut record, needs, .. } in manifests {
            match &mut record {
                Record::Pod(pod) => {
                    let pod = Arc::make_mut(pod);
                    needs.admit(&mut pod.shape, store);
                    // No scheduler will try this pod, so it must not wait for one.
                    pod.unschedulable = pod.node_name.is_none();
                }
                Record::Daemon(shape, claims) => {
                    let written = Arc::clone(shape);
                    needs.admit(shape, store);
                    if rollouts
                        .as_mut()
                        .is_some_and(|rollouts| !rollouts.daemon(&id, shape, claims, &written, store, now))
                    {
                        continue;
                    }
                }
                Record::Workload(workload) => {
                    let workload = Arc::make_mut(workload);
                    let written = Arc::clone(&workload.template.shape);
                    needs.admit(&mut workload.template.shape, store);
                    workload.template.unschedulable = workload.template.node_name.is_none();
                    let count = match &mut rollouts {
                        Some(rollouts) => rollouts.workload(&id, workload, &written, store, now),
                        None => missing_replicas(&id, workload, store),
                    };
                    add_replicas(&id, workload, count, store, now);
                }
                Record::Pool(pool) => {
                    if let Some(live) = store.pool(&id.name) {
                        let metadata = keep_live(&pool.object.metadata, &live.metadata);
                        let merged = NodePool { metadata, spec: pool.object.spec.clone(), status: live.status.clone() };
                        *pool = Arc::new(PoolRecord::new(merged));
                    }
                }
                Record::Class(class) => {
                    if let Some(live) = store.class(&id.name) {
                        let metadata = keep_live(&class.object.metadata, &live.metadata);
                        // The live status says nothing about a spec that has been edited.
                        let status = live.status.clone().filter(|_| live.spec == class.object.spec);
                        let merged = EC2NodeClass { metadata, spec: class.object.spec.clone(), status };
                        *class = Arc::new(ClassRecord::new(merged));
                    }
                }
                // A manifest does not say what the cluster has since worked out, and applying it undoes none of that.
                Record::VolumeClaim(claim) if claim.volume.is_none() => {
                    if let Some(Record::VolumeClaim(live)) = store.record(id.kind, &id.namespace, &id.name)
                        && live.volume.is_some()
                    {
                        *claim = Arc::clone(live);
                    }
                }
                Record::PodBudget(budget) if !budget.never_allows => {
                    if let Some(Record::PodBudget(live)) = store.record(id.kind, &id.namespace, &id.name) {
                        Arc::make_mut(budget).disruptions_allowed = live.disruptions_allowed;
                    }
                }
                _ => {}
            }
            store.insert(id, record, now);
        }
        Ok(())
    }

    fn check_size(&self, store: &Store) -> Result<(), InputError> {
        let (mut pods, mut bytes) = (0, 0);
        for Manifest { id, record, place, .. } in &self.objects {
            let Record::Workload(workload) = record else { continue };
            let (count, replica) = (missing_replicas(id, workload, store), workload.replica(id.name.clone()));
            let volumes = replica.volumes.iter().map(|volume| match volume {
                PodVolume::Template { claim, storage_class: Some(class) } => claim.len() + class.len(),
                other => other.claim().len(),
            });
            let names = [&replica.node_name, &replica.nominated_node].into_iter().flatten().map(String::len);
            pods += count;
            bytes += count * volumes.chain(names).map(|length| length + size_of::<PodVolume>()).sum::<usize>();
            let passed = if pods > MOST_PODS {
                format!("{MOST_PODS} pods")
            } else {
                "512 MiB of its pods' volumes and names".to_owned()
            };
            if pods > MOST_PODS || bytes > MOST_BYTES {
                let cause = Invalid::new("spec", format!("takes the input past {passed}"));
                return Err(InputError::Object { place: place.to_string(), object: describe(id), cause });
            }
        }
        Ok(())
    }
}

/// The live object's metadata, with the file's annotations laid over its own.
fn keep_live(file: &ObjectMeta, live: &ObjectMeta) -> ObjectMeta {
    let annotations = live.annotations.iter().chain(&file.annotations).flatten();
    let annotations = annotations.map(|(key, value)| (key.clone(), value.clone())).collect();
    ObjectMeta { annotations: Some(annotations), ..live.clone() }
}

fn missing_replicas(id: &Identity, workload: &WorkloadRecord, store: &Store) -> usize {
    let existing = match store.record(id.kind, &id.namespace, &id.name) {
        Some(Record::Workload(live)) => live.existing,
        _ if store.mode() == Mode::Files => workload.existing,
        _ => 0,
    };
    workload.wanted.saturating_sub(existing) as usize
}

fn add_replicas(id: &Identity, workload: &WorkloadRecord, count: usize, store: &mut Store, now: Timestamp) {
    let names = (u64::from(workload.first_ordinal)..).map(|number| format!("{}-{number}", id.name));
    let free = names.filter(|name| store.pod(&id.namespace, name).is_none());
    let names: Vec<_> = free.take(count).collect();
    for name in names {
        let pod = Record::Pod(Arc::new(workload.replica(name.clone())));
        let id = Identity { kind: Kind::Pod, namespace: id.namespace.clone(), name, uid: String::new(), version: None };
        store.insert(id, pod, now);
    }
}
