//! Whether the pods that arrive on a node pass kube-scheduler's filters for that node alone.

use std::collections::BTreeSet;

use headroom::model::{HostPort, NodeTerms, Pod, PodShape, PodVolume, Snapshot, Stage, keys};

use super::{
    matching::{allows, tolerates},
    sites::{Site, Variant},
};

pub fn faults(snapshot: &Snapshot, site: &Site<'_>) -> Vec<String> {
    let mut faults = attachment_faults(snapshot, site);
    if let Some(facts) = site.machine.filter(|_| !site.arrivals.is_empty())
        && (facts.leaving.is_some() || facts.overdue || (facts.stage == Stage::Initialized && !facts.ready))
    {
        faults.push("takes no pods".to_owned());
    }
    for variant in &site.variants {
        let kind = variant.labels.get(keys::INSTANCE_TYPE).map_or("it is", String::as_str);
        faults.extend(variant_faults(snapshot, site, variant).into_iter().map(|fault| format!("as {kind} {fault}")));
    }
    faults.into_iter().map(|fault| format!("{} {fault}", site.name)).collect()
}

fn variant_faults(snapshot: &Snapshot, site: &Site<'_>, variant: &Variant) -> Vec<String> {
    let mut faults = Vec::new();
    let mut present: Vec<&PodShape> = site.residents.iter().map(|pod| pod.shape.as_ref()).collect();
    if site.machine.is_none_or(|facts| facts.stage != Stage::Initialized) {
        for daemon in &snapshot.daemons {
            let runs = allows(&daemon.node_terms, &variant.labels) && tolerates(daemon, site.taints);
            let is_absent = !present.iter().any(|pod| pod.workload == daemon.workload);
            // On a machine whose pods leave it no room, it stays pending.
            let fits = daemon.requests.iter().all(|(resource, amount)| {
                requested(&present, resource) + amount.nanos() <= variant.allocatable.get(resource).nanos()
            });
            if runs && is_absent && (fits || site.machine.is_none()) {
                present.push(daemon);
            }
        }
    }
    for pod in &site.arrivals {
        let shape = pod.shape.as_ref();
        if shape.invalid.is_some() || shape.unsupported.is_some() {
            faults.push(format!("gets {pod}, which cannot run anywhere"));
        }
        if !allows(&shape.node_terms, &variant.labels) {
            faults.push(format!("is not selected by {pod}"));
        }
        if !tolerates(shape, site.taints) {
            faults.push(format!("has a taint that {pod} does not tolerate"));
        }
        let mut taken = present.iter().flat_map(|other| &other.host_ports);
        if let Some(port) = taken.find(|port| shape.host_ports.iter().any(|own| collide(own, port))) {
            faults.push(format!("gives host port {} away twice", port.port));
        }
        present.push(shape);
        for (resource, _) in shape.requests.iter() {
            if requested(&present, resource) > variant.allocatable.get(resource).nanos() {
                faults.push(format!("is short of {resource}"));
            }
        }
        for volume in &pod.volumes {
            if !disk(snapshot, pod, volume).is_some_and(|disk| allows(disk.reach, &variant.labels)) {
                faults.push(format!("cannot reach a volume of {pod}"));
            }
        }
    }
    faults
}

fn requested(pods: &[&PodShape], resource: &str) -> i128 {
    pods.iter().map(|pod| pod.requests.get(resource).nanos()).sum()
}

fn collide(a: &HostPort, b: &HostPort) -> bool {
    let apart = matches!((&a.ip, &b.ip), (Some(one), Some(other)) if one != other);
    a.port == b.port && a.protocol == b.protocol && !apart
}

struct Disk<'a> {
    /// Namespace and claim.
    id: (String, String),
    driver: Option<&'a String>,
    reach: &'a NodeTerms,
}

/// `None` for a volume that the pod can get nowhere.
fn disk<'a>(snapshot: &'a Snapshot, pod: &Pod, volume: &PodVolume) -> Option<Disk<'a>> {
    let storage = &snapshot.storage;
    let (PodVolume::Claim(name) | PodVolume::Template { claim: name, .. }) = volume;
    let id = (pod.shape.namespace.clone(), name.clone());
    let class = match (storage.claims.get(&id), volume) {
        (Some(claim), _) if claim.unusable => return None,
        (Some(claim), _) => match &claim.volume {
            Some(bound) => {
                let bound = storage.volumes.get(bound)?;
                return Some(Disk { id, driver: bound.driver.as_ref(), reach: &bound.node_terms });
            }
            None => &claim.storage_class,
        },
        (None, PodVolume::Template { storage_class, .. }) => storage_class,
        (None, PodVolume::Claim(_)) => return None,
    };
    let class = match class {
        Some(name) => storage.classes.get(name)?,
        None => storage.classes.values().rev().filter(|class| class.is_default).max_by_key(|class| class.created)?,
    };
    class.waits_for_pod.then_some(Disk { id, driver: Some(&class.driver), reach: &class.node_terms })
}

fn attachment_faults(snapshot: &Snapshot, site: &Site<'_>) -> Vec<String> {
    let attached = |pods: &[&Pod], driver: &String| -> BTreeSet<(String, String)> {
        let disks = pods.iter().flat_map(|pod| pod.volumes.iter().filter_map(move |one| disk(snapshot, pod, one)));
        disks.filter(|disk| disk.driver == Some(driver)).map(|disk| disk.id).collect()
    };
    let limits = site.machine.into_iter().flat_map(|facts| &facts.attach_limits);
    let passed = limits.filter(|(driver, limit)| {
        let (old, new) = (attached(&site.residents, driver), attached(&site.arrivals, driver));
        !new.is_subset(&old) && old.union(&new).count() > **limit as usize
    });
    passed.map(|(driver, _)| format!("attaches too many volumes of {driver}")).collect()
}
