//! Rehearses a launch, so that bad user data or a missing permission shows on the class before a pod needs it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use aws_sdk_ec2::types::{InstanceNetworkInterfaceSpecification, LaunchTemplateSpecification, ResourceType};
use futures::FutureExt;

use super::{
    Aws,
    aliases::is_accelerated,
    cache::{BRIEFLY, Cache},
    class::Problem,
    error::{During, ErrorClass, allow},
    instance_types::RegionTypes,
    order::{CREATE_FLEET, LATEST, Order},
    tags,
    templates::Templates,
};
use crate::{
    api::EC2NodeClass,
    cloud::{Choice, CloudError, LaunchRequest, ec2::user_data::ClusterAccess},
    model::{CapacityType, Catalog, Labels},
    units::Resources,
};

/// Stands for the claim and the pool, whose tags the policy wants to see.
const NAME: &str = "dry-run";
/// The types that a policy which limits instance types is most likely to allow.
const USUAL_TYPES: [&str; 2] = ["m5.large", "m6g.large"];
const TRUST_SUCCESS: Duration = Duration::from_secs(1800);

impl Aws {
    pub(super) async fn rehearse(
        &self,
        class: EC2NodeClass,
        catalog: &Catalog,
        access: &ClusterAccess,
        types: &RegionTypes,
    ) -> Result<(), Problem> {
        let status = class.status.clone().unwrap_or_default();
        let request = sample_request(class, catalog).ok_or_else(|| {
            Problem::new("NoInstanceTypes", "no instance type in the subnets' zones suits the AMIs and the settings")
        })?;
        let subnets: BTreeMap<String, String> = status.subnets.into_iter().map(|one| (one.zone, one.id)).collect();
        let order = self.draw_up(&request, access, types, &subnets);
        let order = order.map_err(|error| Problem::new(&error.code, &error.message))?;
        if self.options.disable_dry_run {
            return Ok(());
        }
        let groups = status.security_groups.into_iter().map(|group| group.id).collect();
        self.dry_runs.verdict(&self.templates, &order, groups).await.map_or(Ok(()), Err)
    }
}

fn sample_request(class: EC2NodeClass, catalog: &Catalog) -> Option<LaunchRequest> {
    let instance_type = catalog
        .instance_types
        .iter()
        .min_by_key(|candidate| (!USUAL_TYPES.contains(&candidate.name.as_str()), is_accelerated(&candidate.labels)))?;
    let offering = instance_type.offerings.first()?;
    Some(LaunchRequest {
        claim: NAME.to_owned(),
        pool: NAME.to_owned(),
        class: Arc::new(class),
        token: String::new(),
        in_doubt: false,
        capacity_type: CapacityType::OnDemand,
        choices: vec![Choice {
            instance_type: instance_type.clone(),
            zone: offering.zone.clone(),
            price: offering.price,
        }],
        labels: Labels::new(),
        taints: Vec::new(),
        requests: Resources::default(),
    })
}

pub struct DryRuns {
    ec2: aws_sdk_ec2::Client,
    verdicts: Cache<Option<Problem>>,
}

impl DryRuns {
    pub fn new(ec2: aws_sdk_ec2::Client) -> Self {
        let lifetime = |problem: &Option<Problem>| if problem.is_none() { TRUST_SUCCESS } else { BRIEFLY };
        Self { ec2, verdicts: Cache::new(lifetime) }
    }

    /// A check that cannot be made does not hold the class back: real launches report what is wrong too.
    async fn verdict(&self, templates: &Templates, order: &Order, groups: Vec<String>) -> Option<Problem> {
        let key = &order.groups.first()?.template.name;
        match self.verdicts.get(key, self.run(templates, order, groups).boxed()).await {
            Ok(verdict) => Option::clone(&verdict),
            Err(error) => {
                tracing::debug!(error = %error, "could not rehearse a launch");
                None
            }
        }
    }

    async fn run(
        &self,
        templates: &Templates,
        order: &Order,
        groups: Vec<String>,
    ) -> Result<Option<Problem>, CloudError> {
        let Some((group, placement)) = order.placements().next() else { return Ok(None) };
        group.template.mark_missing();
        if let Err(error) = templates.ensure(&group.template).await {
            let denied = ErrorClass::of(&error) == ErrorClass::Permission;
            let reason = if denied { "CreateLaunchTemplateAuthCheckFailed" } else { "CreateLaunchTemplateFailed" };
            return Problem::of(reason, error).map(Some);
        }
        let fleet = order.request(&self.ec2).dry_run(true).send().await.during(CREATE_FLEET);
        if let Some(problem) = judge(fleet)? {
            return Ok(Some(problem));
        }
        // A fleet launches with the caller's RunInstances and PassRole permissions, which its own dry run does not try.
        let template =
            LaunchTemplateSpecification::builder().launch_template_name(&group.template.name).version(LATEST);
        let interface = InstanceNetworkInterfaceSpecification::builder().device_index(0).subnet_id(&placement.subnet);
        let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
        let request = self
            .ec2
            .run_instances()
            .dry_run(true)
            .min_count(1)
            .max_count(1)
            .launch_template(template.build())
            .instance_type(placement.instance_type.as_str().into())
            .network_interfaces(interface.set_groups(Some(groups)).build())
            .set_tag_specifications(Some(tags::specifications(&tagged, &order.tags)));
        judge(request.send().await.during("RunInstances"))
    }
}

/// Other complaints may be about the sample instance type alone, and prove nothing about the class.
fn judge<T>(reply: Result<T, CloudError>) -> Result<Option<Problem>, CloudError> {
    let Err(error) = allow(reply, &["DryRunOperation"]) else { return Ok(None) };
    match ErrorClass::of(&error) {
        ErrorClass::Permission if is_guardrail(&error) => {
            tracing::warn!(
                controller = "nodeclass", %error,
                "a policy forbids the dry run's sample instance; real launches will show if it forbids theirs"
            );
            Ok(None)
        }
        ErrorClass::Permission => Ok(Some(Problem::new(&format!("{}AuthCheckFailed", error.action), &error))),
        ErrorClass::ProfileMissing => Ok(Some(Problem::new("InstanceProfileNotFound", &error))),
        ErrorClass::Throttled | ErrorClass::OutcomeUnknown | ErrorClass::TemplateMissing => Err(error),
        _ => Ok(None),
    }
}

/// Policies that limit instance types or capacity types deny like this, and the pools may well keep within them.
fn is_guardrail(error: &CloudError) -> bool {
    error.message.contains(":instance/* with an explicit deny")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::aws::error::failure;

    #[test]
    fn a_missing_permission_holds_a_class_back_and_a_ban_on_the_sample_does_not() {
        let denied = Some("RunInstancesAuthCheckFailed");
        for (refusal, expected) in [
            ("arn:aws:ec2:us-east-1:1:instance/* because no identity-based policy allows the action", denied),
            ("arn:aws:ec2:us-east-1::image/ami-1 with an explicit deny in a service control policy", denied),
            ("arn:aws:ec2:us-east-1:1:instance/* with an explicit deny in a service control policy", None),
        ] {
            let message = format!("User is not authorized to perform: ec2:RunInstances on resource: {refusal}");
            let problem = judge::<()>(Err(failure("RunInstances", "UnauthorizedOperation", &message))).unwrap();
            assert_eq!(problem.map(|problem| problem.reason).as_deref(), expected, "{refusal}");
        }
    }
}
