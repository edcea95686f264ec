//! Writes down on a claim how its launch went.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;

use super::{choices::own_labels, failure::Failure};
use crate::{
    api::{ConditionStatus, EC2NodeClass, NodeClaim, NodeClaimStatus, ResourceList, condition},
    cloud::Instance,
    cluster::{ApiError, Subject},
    controllers::{
        claims::{spec, writes},
        classes::hashes,
        runtime::{Env, Error},
    },
    convert::{
        Kind,
        lifecycle::{self, INITIALIZED, LAUNCHED, REGISTERED},
    },
    model::{Catalog, Cause, InstanceType, OutageKind, Removal, Timestamp},
    units::{Quantity, Resources},
};

/// Says why the launch is being retried.
pub async fn record_setback(env: &Env, claim: &NodeClaim, failure: &Failure) -> Result<(), ApiError> {
    set_launched(env, claim, ConditionStatus::Unknown, failure).await
}

/// Says why the launch failed, and removes the claim so that its pods are planned again.
pub async fn record_failure(env: &Env, claim: &NodeClaim, failure: &Failure) -> Result<(), ApiError> {
    set_launched(env, claim, ConditionStatus::False, failure).await?;
    if failure.kind == OutageKind::NoCapacity {
        let about = Subject::of(Kind::NodeClaim, &claim.metadata);
        env.cluster.event(about, true, "InsufficientCapacityError", failure.message());
    }
    writes::remove(env, claim, Removal { cause: Cause::LaunchFailed, detail: failure.message() }).await
}

async fn set_launched(env: &Env, claim: &NodeClaim, to: ConditionStatus, failure: &Failure) -> Result<(), ApiError> {
    let (reason, message, now) = (failure.reason(), failure.message(), env.now());
    let edit = |status: &mut NodeClaimStatus| {
        condition::set(&mut status.conditions, LAUNCHED, to, &reason, &message, claim.metadata.generation, now);
    };
    writes::update_status(env, &claim.name_any(), edit).await
}

/// Stores the instance on its claim. Returns false if it `may_wait` for the class to be resolved, and has to.
pub async fn record_launch(
    env: &Env,
    claim: &NodeClaim,
    instance: &Instance,
    launched_with: Option<Arc<EC2NodeClass>>,
    may_wait: bool,
) -> Result<bool, Error> {
    let (class, catalog) = {
        let (store, name) = (env.store(), &claim.spec.node_class_ref.name);
        (launched_with.or_else(|| store.class(name).cloned()), store.catalog_of(name))
    };
    if may_wait && class.is_some() && catalog.is_none() {
        return Ok(false);
    }
    let catalog = catalog.unwrap_or_default();
    let shape = shape_of(instance, &catalog);

    // Labels go first: whoever sees the provider id takes them to be complete.
    let mut labels = catalog.labels_of(&shape, &instance.zone, instance.capacity_type);
    labels.extend(own_labels(claim));
    let annotations = class.map(|class| hashes::class_annotations(&class)).unwrap_or_default();
    let patch = json!({ "metadata": { "uid": claim.metadata.uid, "labels": labels, "annotations": annotations } });
    let name = claim.name_any();
    match env.cluster.patch(Kind::NodeClaim, "", &name, &patch).await {
        Err(error) if error.is_not_found() => {
            env.cloud.terminate(&instance.provider_id).await?;
            tracing::info!(provider_id = %instance.provider_id, "terminated the instance of a deleted nodeclaim");
            return Ok(true);
        }
        written => written?,
    };
    let edit = |status: &mut NodeClaimStatus| describe(status, instance, &shape, claim.metadata.generation, env.now());
    writes::update_status(env, &name, edit).await?;

    env.store().edit_outage_log(|log| log.launched(lifecycle::pool(claim), instance, env.now()));
    tracing::info!(
        provider_id = %instance.provider_id,
        instance_type = %instance.instance_type,
        zone = %instance.zone,
        capacity_type = instance.capacity_type.as_str(),
        "launched nodeclaim"
    );
    Ok(true)
}

/// An instance must be recorded even if the catalog has lost its type meanwhile.
fn shape_of(instance: &Instance, catalog: &Catalog) -> Arc<InstanceType> {
    catalog.get(&instance.instance_type).cloned().unwrap_or_else(|| {
        Arc::new(InstanceType {
            name: instance.instance_type.clone(),
            labels: Default::default(),
            capacity: Resources::default(),
            allocatable: Resources::default(),
            offerings: Vec::new(),
        })
    })
}

fn describe(
    status: &mut NodeClaimStatus,
    instance: &Instance,
    shape: &InstanceType,
    generation: Option<i64>,
    now: Timestamp,
) {
    status.provider_id = Some(instance.provider_id.clone());
    status.image_id = Some(instance.image_id.clone()).filter(|id| !id.is_empty());
    status.capacity = offered(&shape.capacity);
    status.allocatable = offered(&shape.allocatable);
    let conditions = &mut status.conditions;
    condition::set(conditions, LAUNCHED, true, LAUNCHED, "", generation, now);
    for stage in [REGISTERED, INITIALIZED] {
        if !condition::is_true(conditions, stage) {
            let message = "the node has not joined the cluster yet";
            condition::set(conditions, stage, ConditionStatus::Unknown, "NodeNotFound", message, generation, now);
        }
    }
}

fn offered(resources: &Resources) -> ResourceList {
    spec::resource_list(&resources.iter().filter(|(_, amount)| *amount > Quantity::ZERO).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_code_makes_a_valid_reason() {
        let reason = |code| Failure::new(code, "").reason();
        assert_eq!(reason("InvalidAMIID.NotFound"), "InvalidAMIIDNotFound");
        assert_eq!(reason("503"), "LaunchFailed");
        assert_eq!(reason(""), "LaunchFailed");
    }
}
