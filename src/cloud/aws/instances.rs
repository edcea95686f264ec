//! Listing, naming and terminating instances.

use aws_sdk_ec2::{
    primitives::DateTime,
    types::{Filter, Instance as Ec2Instance, InstanceLifecycleType, InstanceStateName},
};

use super::{
    clients::{read_bucket, write_bucket},
    error::{During, failure, incomplete},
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
}

impl Instances {
    pub fn new(ec2: aws_sdk_ec2::Client, cluster: &str) -> Self {
        Self {
            ec2,
            cluster: cluster.to_owned(),
            describing: read_bucket(),
            terminating: write_bucket(),
            tagging: write_bucket(),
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
    pub async fn get(&self, id: &str) -> Result<Option<Instance>, CloudError> {
        Ok(self.find(id).await?.as_ref().and_then(convert))
    }

    /// Looks first, so that waiting for an instance to go costs only reads, which have the larger allowance.
    pub async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError> {
        let Some(id) = instance_id(provider_id) else { return Ok(Termination::NotFound) };
        let found = self.find(id).await?;
        match found.as_ref().and_then(state) {
            Some(InstanceStateName::Terminated) => return Ok(Termination::Done),
            Some(InstanceStateName::ShuttingDown) => return Ok(Termination::InProgress),
            _ => {}
        }
        if found.as_ref().is_some_and(|instance| !self.owns(instance)) {
            return Err(failure(TERMINATE, "NotOwned", &format!("{id} is not tagged as this cluster's")));
        }
        // An instance too young to be listed can still be terminated.
        self.terminating.take().await;
        match self.ec2.terminate_instances().instance_ids(id).send().await.during(TERMINATE) {
            Ok(reply) => {
                let mut states =
                    reply.terminating_instances().iter().filter_map(|change| change.current_state()?.name());
                let done = states.any(|state| *state == InstanceStateName::Terminated);
                Ok(if done { Termination::Done } else { Termination::InProgress })
            }
            Err(error) if error.code.starts_with("InvalidInstanceID.") => Ok(Termination::NotFound),
            // The permission depends on the instance's tags, and one that does not exist has none.
            Err(error) if error.code == "UnauthorizedOperation" && found.is_none() => Ok(Termination::NotFound),
            Err(error) => Err(error),
        }
    }

    /// Keeps a name that the class's tags or a person gave.
    pub async fn name(&self, provider_id: &str, name: &str) -> Result<(), CloudError> {
        let Some(id) = instance_id(provider_id) else { return Ok(()) };
        let instance = self.find(id).await?.ok_or_else(|| incomplete(DESCRIBE, id))?;
        if self.owns(&instance) && tags::value(instance.tags(), tags::NAME).is_none() {
            self.tagging.take().await;
            self.ec2.create_tags().resources(id).tags(tags::tag(tags::NAME, name)).send().await.during("CreateTags")?;
        }
        Ok(())
    }

    fn owns(&self, instance: &Ec2Instance) -> bool {
        tags::value(instance.tags(), &tags::ownership_key(&self.cluster)) == Some("owned")
            || tags::is_managed(instance.tags(), &self.cluster)
    }

    /// By filter, because an unknown id in the list of ids fails the call.
    async fn find(&self, id: &str) -> Result<Option<Ec2Instance>, CloudError> {
        let listed = self.describe(vec![tags::filter("instance-id", &[id])]).await?;
        Ok(listed.into_iter().find(|instance| instance.instance_id() == Some(id)))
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

fn instance_id(provider_id: &str) -> Option<&str> {
    let (_, id) = provider_id.strip_prefix("aws://")?.rsplit_once('/')?;
    id.strip_prefix("i-").is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphanumeric())).then_some(id)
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
    let groups = instance.security_groups().iter().filter_map(|group| group.group_id());
    Some(Instance {
        provider_id: provider_id(zone, instance.instance_id()?),
        claim: tags::value(instance.tags(), tags::CLAIM).map(str::to_owned),
        instance_type: instance.instance_type()?.as_str().to_owned(),
        zone: zone.to_owned(),
        capacity_type: if spot { CapacityType::Spot } else { CapacityType::OnDemand },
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
        assert_eq!(instance_id(&provider_id("us-east-1a", "i-0123456789abcdef0")), Some("i-0123456789abcdef0"));
        for other in ["", "i-0123", "kind://docker/i-0123", "aws:///us-east-1a/fargate-ip-1", "aws:///us-east-1a/i-*"] {
            assert_eq!(instance_id(other), None, "{other}");
        }
    }
}
