//! What the workload controllers would do to the pods of a workload that is applied anew.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    convert::{Identity, Kind, Record, WorkloadRecord},
    model::{DeviceClaim, Phase, Pod, PodShape, Timestamp},
    state::Store,
};

/// The live pods of each workload, by its kind, namespace and name.
pub(super) struct Rollouts(BTreeMap<(String, String, String), Vec<Arc<Pod>>>);

impl Rollouts {
    pub fn over(store: &Store) -> Self {
        let mut by_workload = BTreeMap::<_, Vec<_>>::new();
        for pod in store.pods().filter(|pod| !pod.is_finished() && pod.deletion.is_none()) {
            if let Some((kind, name)) = pod.shape.controller() {
                by_workload
                    .entry((kind.to_owned(), pod.shape.namespace.clone(), name.to_owned()))
                    .or_default()
                    .push(Arc::clone(pod));
            }
        }
        Self(by_workload)
    }

    fn take(&mut self, id: &Identity) -> Vec<Arc<Pod>> {
        self.0.remove(&(id.kind.name().to_owned(), id.namespace.clone(), id.name.clone())).unwrap_or_default()
    }

    /// Deletes the pods that go, and says how many are to be added. `written` is the template before admission.
    pub fn workload(
        &mut self,
        id: &Identity,
        new: &WorkloadRecord,
        written: &PodShape,
        store: &mut Store,
        now: Timestamp,
    ) -> usize {
        let mut pods = self.take(id);
        let (had, is_edited) = match store.record(id.kind, &id.namespace, &id.name) {
            Some(Record::Workload(old)) => {
                (old.wanted as usize, *old.template.shape != *written && old.template.shape != new.template.shape)
            }
            _ => (pods.len(), pods.iter().any(|pod| !is_made_from(&pod.shape, &new.template.shape))),
        };
        let is_known = had > 0 || store.record(id.kind, &id.namespace, &id.name).is_some();
        let keeps_count = is_known && (!new.states_replicas || (id.kind == Kind::Job && !is_edited));
        let wanted = if keeps_count { had } else { new.wanted as usize };
        pods.sort_by_key(|pod| (pod.node_name.is_some(), std::cmp::Reverse((pod.name.len(), pod.name.clone()))));
        pods.truncate(if is_edited { usize::MAX } else { had.saturating_sub(wanted) });
        delete(&pods, store, now);
        if is_edited { wanted } else { wanted.saturating_sub(had) }
    }

    /// Says whether the DaemonSet is edited, in which case each node that it runs on gets its new pod.
    pub fn daemon(
        &mut self,
        id: &Identity,
        new: &Arc<PodShape>,
        claims: &[DeviceClaim],
        written: &PodShape,
        store: &mut Store,
        now: Timestamp,
    ) -> bool {
        if matches!(store.record(id.kind, &id.namespace, &id.name), Some(Record::Daemon(old, had)) if had == claims && (old == new || **old == *written))
        {
            return false;
        }
        delete(&self.take(id), store, now);
        let hosts = store.nodes().filter(|node| {
            new.node_terms.matches(&node.labels)
                && node.taints.iter().all(|taint| !taint.is_hard() || taint.is_tolerated_by(&new.tolerations))
        });
        for node in hosts.map(|node| node.name.clone()).collect::<Vec<_>>() {
            let name = format!("{}-{node}", id.name);
            let pod = Pod {
                name: name.clone(),
                shape: Arc::clone(new),
                device_claims: claims.to_vec(),
                node_name: Some(node),
                phase: Phase::Running,
                ready: true,
                ..Pod::default()
            };
            store.insert(
                Identity { kind: Kind::Pod, name, uid: String::new(), ..id.clone() },
                Record::Pod(Arc::new(pod)),
                now,
            );
        }
        true
    }
}

/// For a dump that has the pods and not their workload. Admission adds labels and tolerations, so those may be more.
fn is_made_from(pod: &PodShape, template: &PodShape) -> bool {
    (&pod.requests, &pod.node_terms) == (&template.requests, &template.node_terms)
        && (pod.spreads.len(), pod.affinity.len(), pod.anti_affinity.len())
            == (template.spreads.len(), template.affinity.len(), template.anti_affinity.len())
        && template.tolerations.iter().all(|toleration| pod.tolerations.contains(toleration))
}

fn delete(pods: &[Arc<Pod>], store: &mut Store, now: Timestamp) {
    for pod in pods {
        store.delete(Kind::Pod, &pod.shape.namespace, &pod.name, "", now);
    }
}
