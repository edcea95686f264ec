//! Listing, naming and terminating instances.

use std::sync::Arc;

use aws_sdk_ec2::types::CapacityReservationPreference;
use aws_sdk_ec2::{
    primitives::DateTime,
    types::{Filter, Instance as Ec2Instance, InstanceLifecycleType, InstanceStateName},
};
use futures::FutureExt;

use super::error::ErrorClass;
use super::merged::{Answers, Merged};
use super::{
    clients::{read_bucket, tag_bucket, write_bucket},
    error::{During, failure, incomplete, unless},
    tags,
};
use crate::{
    cloud::{CloudError, Instance, Termination},
    model::{CapacityType, Timestamp, keys},
    token_bucket::TokenBucket,
};

const DESCRIBE: &str = "DescribeInstances";
const TERMINATE: &str = "TerminateInstances";
const LIVE_STATES: [&str; 5] = ["pending", "running", "shutting-down", "stopping", "stopped"];

pub struct Instances {
    ec2: aws_sdk_ec2::Client,
    cluster: String,
    describing: TokenBucket,
    terminating: TokenBucket,
    tagging: TokenBucket,
    lookups: Merged<Option<Arc<Ec2Instance>>>,
    terminations: Merged<Termination>,
}

impl Instances {
    pub fn new(ec2: aws_sdk_ec2::Client, cluster: &str) -> Self {
        Self {
            ec2,
            cluster: cluster.to_owned(),
            describing: read_bucket(),
            terminating: write_bucket(),
            tagging: tag_bucket(),
            lookups: Merged::new(DESCRIBE),
            terminations: Merged::new(TERMINATE),
        }
    }

    pub async fn list(&self, claim: Option<&str>) -> Result<Vec<Instance>, CloudError> {
        let mut filters = vec![
            tags::tag_filter(tags::CLUSTER, &self.cluster),
            tags::filter("tag-key", &[keys::NODE_CLASS]),
            tags::filter("instance-state-name", &LIVE_STATES),
        ];
        filters.extend(claim.map(|claim| tags::tag_filter(tags::CLAIM, claim)));
        let mut instances = Vec::new();
        for listed in self.describe(filters).await? {
            // What is listed here may be terminated as garbage, so the filters alone are not trusted.
            if tags::is_managed(listed.tags(), &self.cluster) && state(&listed) != Some(&InstanceStateName::Terminated)
            {
                instances.push(convert(&listed).ok_or_else(|| incomplete(DESCRIBE, "id, type, zone or launch time"))?);
            }
        }
        instances.sort_by(|a, b| a.provider_id.cmp(&b.provider_id));
        instances.dedup_by(|a, b| a.provider_id == b.provider_id);
        Ok(instances)
    }

    /// `None` also for an instance that is too young to be listed.
    pub async fn get(&self, provider_id: &str) -> Result<Option<Instance>, CloudError> {
        let Some(found) =
            self.find(provider_id).await?.filter(|found| state(found) != Some(&InstanceStateName::Terminated))
        else {
            return Ok(None);
        };
        convert(&found).map(Some).ok_or_else(|| incomplete(DESCRIBE, "id, type, zone or launch time"))
    }

    pub async fn partition(&self, provider_id: &str) -> Result<Option<u8>, CloudError> {
        let found = self.find(provider_id).await?;
        Ok(found
            .and_then(|found| u8::try_from(found.placement()?.partition_number()?).ok())
            .filter(|number| *number > 0))
    }

    /// Looks first, so that waiting for an instance to go costs only reads, which have the larger allowance.
    pub async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError> {
        let Some((zone, id)) = place(provider_id) else { return Ok(Termination::NotFound) };
        let Some(found) = unless(self.find(provider_id).await, CloudError::OMITTED)?.flatten() else {
            // An instance that is too young to be listed, or that a disrupted zone hides, can still be terminated.
            return match self.terminate_all(vec![id.to_owned()]).await.remove(id) {
                // The permission depends on the instance's tags, and one that does not exist has none.
                Some(Err(error)) if error.code == "UnauthorizedOperation" => Ok(Termination::NotFound),
                answer => answer.unwrap_or(Ok(Termination::NotFound)),
            };
        };
        match state(&found) {
            Some(InstanceStateName::Terminated) => Ok(Termination::Done),
            Some(InstanceStateName::ShuttingDown) => Ok(Termination::InProgress),
            _ if !self.owns(&found) => {
                Err(failure(TERMINATE, "NotOwned", &format!("{id} is not tagged as this cluster's")))
            }
            _ => self.terminations.ask(zone, id, |ids| self.terminate_all(ids).boxed()).await,
        }
    }

    async fn terminate_all(&self, ids: Vec<String>) -> Answers<Termination> {
        let (mut answers, mut calls) = (Answers::new(), vec![ids]);
        while let Some(ids) = calls.pop() {
            self.terminating.take().await;
            let reply =
                self.ec2.terminate_instances().set_instance_ids(Some(ids.clone())).send().await.during(TERMINATE);
            // One instance that is unknown or protected fails the call for all.
            if ids.len() > 1 && reply.as_ref().is_err_and(|error| !ErrorClass::of(error).is_transient()) {
                calls.extend(ids.chunks(ids.len().div_ceil(2)).map(<[_]>::to_vec));
                continue;
            }
            for id in ids {
                let answer = match &reply {
                    Ok(reply) => {
                        let own = reply.terminating_instances().iter().find(|change| change.instance_id() == Some(&id));
                        let is_done = own.and_then(|change| change.current_state()?.name())
                            == Some(&InstanceStateName::Terminated);
                        Ok(if is_done { Termination::Done } else { Termination::InProgress })
                    }
                    Err(error) if is_unknown_id(error) => Ok(Termination::NotFound),
                    Err(error) => Err(error.clone()),
                };
                answers.insert(id, answer);
            }
        }
        answers
    }

    /// Keeps a name that the class's tags or a person gave.
    pub async fn tag(&self, provider_id: &str, name: Option<&str>, claim: Option<&str>) -> Result<(), CloudError> {
        let Some((_, id)) = place(provider_id) else { return Ok(()) };
        let instance = self.find(provider_id).await?.ok_or_else(|| incomplete(DESCRIBE, id))?;
        let name =
            name.filter(|_| tags::value(instance.tags(), tags::NAME).is_none()).map(|name| tags::tag(tags::NAME, name));
        let claim = claim
            .filter(|claim| tags::value(instance.tags(), tags::CLAIM) != Some(claim))
            .map(|claim| tags::tag(tags::CLAIM, claim));
        let wanted: Vec<_> = name.clone().into_iter().chain(claim).collect();
        if !self.owns(&instance) || wanted.is_empty() {
            return Ok(());
        }
        let send = async |tags| {
            self.tagging.take().await;
            self.ec2.create_tags().resources(id).set_tags(Some(tags)).send().await.during("CreateTags").map(drop)
        };
        match (send(wanted.clone()).await, name) {
            // A policy may allow the name alone.
            (Err(error), Some(name)) if error.code == "UnauthorizedOperation" && wanted.len() > 1 => {
                send(vec![name]).await
            }
            (sent, _) => sent,
        }
    }

    fn owns(&self, instance: &Ec2Instance) -> bool {
        tags::value(instance.tags(), &tags::ownership_key(&self.cluster)) == Some("owned")
            || tags::is_managed(instance.tags(), &self.cluster)
    }

    /// By id, since a filter can miss an instance while its zone is disrupted. Only EC2's word makes it unknown.
    async fn find(&self, provider_id: &str) -> Result<Option<Arc<Ec2Instance>>, CloudError> {
        let Some((zone, id)) = place(provider_id) else { return Ok(None) };
        self.lookups.ask(zone, id, |ids| self.find_all(ids).boxed()).await
    }

    async fn find_all(&self, ids: Vec<String>) -> Answers<Option<Arc<Ec2Instance>>> {
        let (mut answers, mut calls) = (Answers::new(), vec![ids]);
        while let Some(ids) = calls.pop() {
            self.describing.take().await;
            let pages = self.ec2.describe_instances().set_instance_ids(Some(ids.clone())).into_paginator();
            match pages.items().send().try_collect().await.during(DESCRIBE) {
                Ok(listed) => {
                    // Those that the reply has are overwritten.
                    answers.extend(ids.into_iter().map(|id| {
                        let omitted = failure(DESCRIBE, CloudError::OMITTED, &format!("the reply has no {id}"));
                        (id, Err(omitted))
                    }));
                    let instances =
                        listed.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default());
                    answers
                        .extend(instances.filter_map(|one| Some((one.instance_id.clone()?, Ok(Some(Arc::new(one)))))));
                }
                // The message names unknown ids, and the others have to be asked for again.
                Err(error) if is_unknown_id(&error) => {
                    let (unknown, others): (Vec<_>, Vec<_>) =
                        ids.iter().cloned().partition(|id| ids.len() == 1 || error.message.contains(id.as_str()));
                    let size = if unknown.is_empty() { others.len().div_ceil(2) } else { others.len().max(1) };
                    calls.extend(others.chunks(size).map(<[_]>::to_vec));
                    answers.extend(unknown.into_iter().map(|id| (id, Ok(None))));
                }
                Err(error) => answers.extend(ids.into_iter().map(|id| (id, Err(error.clone())))),
            }
        }
        answers
    }

    async fn describe(&self, filters: Vec<Filter>) -> Result<Vec<Ec2Instance>, CloudError> {
        self.describing.take().await;
        let pages = self.ec2.describe_instances().set_filters(Some(filters)).into_paginator().page_size(1000);
        let reservations = pages.items().send().try_collect().await.during(DESCRIBE)?;
        Ok(reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default()).collect())
    }
}

pub fn provider_id(zone: &str, instance_id: &str) -> String {
    format!("aws:///{zone}/{instance_id}")
}

fn is_unknown_id(error: &CloudError) -> bool {
    error.code.starts_with("InvalidInstanceID.")
}

/// The zone and the instance id.
fn place(provider_id: &str) -> Option<(&str, &str)> {
    let (zone, id) = provider_id.strip_prefix("aws://")?.rsplit_once('/')?;
    id.strip_prefix("i-").is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphanumeric())).then_some((zone, id))
}

pub fn timestamp(time: &DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok()
}

fn state(instance: &Ec2Instance) -> Option<&InstanceStateName> {
    instance.state()?.name()
}

fn convert(instance: &Ec2Instance) -> Option<Instance> {
    let zone = instance.placement()?.availability_zone()?;
    let spot = instance.instance_lifecycle() == Some(&InstanceLifecycleType::Spot)
        || instance.spot_instance_request_id().is_some_and(|id| !id.is_empty());
    // One that only happens to match an open reservation was bought on demand.
    let preference =
        instance.capacity_reservation_specification().and_then(|wish| wish.capacity_reservation_preference());
    let is_reserved = instance.capacity_reservation_id().is_some_and(|id| !id.is_empty())
        && preference != Some(&CapacityReservationPreference::Open);
    let groups = instance.security_groups().iter().filter_map(|group| group.group_id());
    Some(Instance {
        provider_id: provider_id(zone, instance.instance_id()?),
        claim: tags::value(instance.tags(), tags::CLAIM).map(str::to_owned),
        instance_type: instance.instance_type()?.as_str().to_owned(),
        zone: zone.to_owned(),
        capacity_type: if is_reserved {
            CapacityType::Reserved
        } else if spot {
            CapacityType::Spot
        } else {
            CapacityType::OnDemand
        },
        image_id: instance.image_id().unwrap_or_default().to_owned(),
        subnet_id: instance.subnet_id().map(str::to_owned),
        security_groups: groups.map(str::to_owned).collect(),
        launched: timestamp(instance.launch_time()?)?,
        going: matches!(
            state(instance),
            Some(InstanceStateName::ShuttingDown | InstanceStateName::Stopping | InstanceStateName::Stopped)
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ec2_provider_id_names_an_instance() {
        let instance_id = |provider_id: &str| place(provider_id).map(|(_, id)| id.to_owned());
        assert_eq!(
            instance_id(&provider_id("us-east-1a", "i-0123456789abcdef0")),
            Some("i-0123456789abcdef0".to_owned())
        );
        for other in ["", "i-0123", "kind://docker/i-0123", "aws:///us-east-1a/fargate-ip-1", "aws:///us-east-1a/i-*"] {
            assert_eq!(instance_id(other), None, "{other}");
        }
    }
}
