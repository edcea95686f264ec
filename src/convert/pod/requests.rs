//! A pod's requests and limits, by Kubernetes' formula.

use serde::Deserialize;

use super::{Container, PodSpec, PodStatus};
use crate::{
    convert::wire::{Amounts, has_reason},
    model::keys,
    units::{Quantity, Resources},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSpec {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: String,
    resources: Option<ResourceSpec>,
    allocated_resources: Amounts,
}

pub(super) fn requests(spec: &PodSpec, status: &PodStatus) -> Resources {
    let mut total = sum(spec, |container| container_requests(container, status));
    // A pod-level limit stands in for a request that neither the pod nor its containers make.
    for (name, limit) in spec.resources.limits.0.iter() {
        if !total.contains(name) {
            total.set(name, limit);
        }
    }
    // The pod's status also has the containers' totals, which count only for what the pod itself requests.
    let wanted = &spec.resources.requests.0;
    let held = held_for(wanted.clone(), status.resources.as_ref(), &status.allocated_resources, status);
    wanted.iter().for_each(|(name, _)| total.set(name, held.get(name)));
    total.add(&spec.overhead.0);
    total.set(keys::PODS, Quantity::ONE);
    total.iter().filter(|(_, amount)| *amount > Quantity::ZERO).collect()
}

pub(super) fn limits(spec: &PodSpec) -> Resources {
    let mut total = sum(spec, |container| container.resources.limits.0.clone());
    overwrite(&mut total, &spec.resources.limits.0);
    total.iter().map(|(name, limit)| (name, limit + spec.overhead.0.get(name))).collect()
}

/// The most that the containers need at any one time.
fn sum(spec: &PodSpec, needs: impl Fn(&Container) -> Resources) -> Resources {
    let (mut running, mut start_up_peak) = (Resources::default(), Resources::default());
    for container in &spec.init_containers {
        let mut needed = needs(container);
        if container.is_sidecar() {
            running.add(&needed);
        } else {
            needed.add(&running);
            start_up_peak.raise_to(&needed);
        }
    }
    for container in &spec.containers {
        running.add(&needs(container));
    }
    running.raise_to(&start_up_peak);
    running
}

fn container_requests(container: &Container, status: &PodStatus) -> Resources {
    let mut requests = container.resources.limits.0.clone();
    overwrite(&mut requests, &container.resources.requests.0);
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    match statuses.find(|own| own.name == container.name) {
        Some(own) => held_for(requests, own.resources.as_ref(), &own.allocated_resources, status),
        None => requests,
    }
}

/// During a resize the node holds the larger of the old and the new amount, unless the new one can never fit.
fn held_for(wanted: Resources, actual: Option<&ResourceSpec>, allocated: &Amounts, status: &PodStatus) -> Resources {
    let Some(actual) = actual else { return wanted };
    let infeasible = has_reason(&status.conditions, "PodResizePending", "Infeasible");
    let mut held = if infeasible { Resources::default() } else { wanted };
    held.raise_to(&actual.requests.0);
    held.raise_to(&allocated.0);
    held
}

fn overwrite(amounts: &mut Resources, with: &Resources) {
    with.iter().for_each(|(name, amount)| amounts.set(name, amount));
}

#[cfg(test)]
mod tests {
    use crate::convert::{pod, yaml};

    fn cpu(manifest: &str) -> String {
        pod(&yaml(manifest)).unwrap().shape.requests.get("cpu").to_string()
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let manifest = "
            spec:
              initContainers:
              - {restartPolicy: Always, resources: {requests: {cpu: 1}}}
              - {resources: {requests: {cpu: 4}}}
              - {restartPolicy: Always, resources: {requests: {cpu: 2}}}
              containers: [{resources: {requests: {cpu: 500m}}}]";
        assert_eq!(cpu(manifest), "5");
        assert_eq!(cpu(&manifest.replace("500m", "3")), "6");
    }

    #[test]
    fn limits_stand_in_for_missing_requests() {
        assert_eq!(cpu("spec: {containers: [{resources: {limits: {cpu: 0.5}}}]}"), "500m");
        assert_eq!(cpu("spec: {containers: [{resources: {limits: {cpu: 2}, requests: {cpu: 0}}}]}"), "0");
        assert_eq!(cpu("spec: {resources: {limits: {cpu: 3}}, containers: [{}]}"), "3");
    }

    #[test]
    fn pod_level_requests_override_and_overhead_adds() {
        let manifest = "
            spec:
              overhead: {cpu: 250m}
              resources: {requests: {cpu: 2}}
              containers: [{resources: {requests: {cpu: 1}}}]";
        assert_eq!(cpu(manifest), "2250m");
    }

    #[test]
    fn a_resize_holds_the_larger_amount_unless_it_is_infeasible() {
        let resizing = |wanted: u32, reason: &str| {
            cpu(&format!(
                "
                spec: {{containers: [{{name: a, resources: {{requests: {{cpu: {wanted}}}}}}}]}}
                status:
                  conditions: [{{type: PodResizePending, reason: {reason}}}]
                  containerStatuses: [{{name: a, resources: {{requests: {{cpu: 2}}}}}}]"
            ))
        };
        assert_eq!([resizing(1, "Deferred"), resizing(8, "Deferred"), resizing(8, "Infeasible")], ["2", "8", "2"]);
    }

    #[test]
    fn a_pod_level_resize_follows_the_same_rule() {
        let resizing = |wanted: u32, allocated: u32, reason: &str| {
            cpu(&format!(
                "
                spec: {{resources: {{requests: {{cpu: {wanted}}}}}, containers: [{{name: a}}]}}
                status:
                  conditions: [{{type: PodResizePending, reason: {reason}}}]
                  resources: {{requests: {{cpu: 2}}}}
                  allocatedResources: {{cpu: {allocated}}}"
            ))
        };
        assert_eq!([resizing(1, 1, "Deferred"), resizing(1, 3, "Deferred")], ["2", "3"]);
        assert_eq!([resizing(8, 2, "Deferred"), resizing(8, 2, "Infeasible")], ["8", "2"]);
    }

    #[test]
    fn the_pods_status_counts_only_for_what_the_pod_itself_requests() {
        let manifest = "
            spec:
              resources: {requests: {memory: 1Gi}}
              containers: [{resources: {requests: {cpu: 1}}}]
            status: {resources: {requests: {cpu: 2, memory: 1Gi}}, allocatedResources: {cpu: 2, memory: 1Gi}}";
        assert_eq!(cpu(manifest), "1");
    }
}
