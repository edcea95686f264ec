//! Rehearses a launch, so that bad user data or a missing permission shows on the class before a pod needs it.

use std::cmp::Reverse;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

use aws_sdk_ec2::types::{
    InstanceMarketOptionsRequest, InstanceNetworkInterfaceSpecification, LaunchTemplateSpecification, MarketType,
    ResourceType,
};
use futures::FutureExt;

use super::{
    Aws,
    cache::{BRIEFLY, Cache},
    class::Problem,
    error::{During, ErrorClass, allow},
    instance_types::RegionTypes,
    order::{CREATE_FLEET, LATEST, Order},
    tags,
    templates::Templates,
};
use crate::cloud::FleetRequest;
use crate::model::{CapacityType, Pick, Reservation, Selector, keys};
use crate::units::Price;
use crate::{
    api::EC2NodeClass, cloud::Choice, cloud::CloudError, cloud::LaunchRequest, cloud::ec2::user_data::ClusterAccess,
    model::Catalog, units::Resources,
};

/// Stands for the claim and the pool, whose tags the policy wants to see.
const NAME: &str = "dry-run";
/// The types that a policy which limits instance types is most likely to allow, of those that a pool does.
const USUAL_TYPES: [&str; 2] = ["m5.large", "m6g.large"];
const TRUST_SUCCESS: Duration = Duration::from_secs(1800);

impl Aws {
    pub(super) async fn rehearse(
        &self,
        class: EC2NodeClass,
        catalog: &Catalog,
        pools: &[Selector],
        access: &ClusterAccess,
        types: &RegionTypes,
    ) -> Result<(), Problem> {
        let (status, class) = (class.status.clone().unwrap_or_default(), Arc::new(class));
        let mut samples: Vec<_> = pools.iter().filter_map(|pool| sample_request(&class, catalog, pool)).collect();
        samples.extend(samples.is_empty().then(|| sample_request(&class, catalog, &Selector::default())).flatten());
        let subnets: BTreeMap<String, String> = status.subnets.into_iter().map(|one| (one.zone, one.id)).collect();
        let groups: Vec<_> = status.security_groups.into_iter().map(|group| group.id).collect();
        // What only one pool may not launch is no fault of the class.
        let mut problem = None;
        for request in &samples {
            let order = self.draw_up(&FleetRequest::single(request), access, types, &subnets);
            let order = order.map_err(|error| Problem::new(&error.code, &error.message))?;
            if self.options.disable_dry_run {
                return Ok(());
            }
            let Some(found) = self.dry_runs.verdict(&self.templates, &order, &groups).await else { return Ok(()) };
            problem.get_or_insert(found);
        }
        Err(problem.unwrap_or_else(|| {
            Problem::new("NoInstanceTypes", "no instance type in the subnets' zones suits the AMIs and the settings")
        }))
    }
}

/// One type that the pool allows, in each zone that it allows.
fn sample_request(class: &Arc<EC2NodeClass>, catalog: &Catalog, pool: &Selector) -> Option<LaunchRequest> {
    let picks = Pick::all(catalog, pool, &Resources::default());
    // Prices change, and must not change the sample.
    let sample = picks.iter().min_by_key(|Pick { instance_type, offering, .. }| {
        let is_usual = USUAL_TYPES.contains(&instance_type.name.as_str());
        (Reverse(offering.capacity_type), !is_usual, instance_type.is_exotic(), instance_type.capacity.get(keys::CPU))
    })?;
    let capacity_type = sample.offering.capacity_type;
    let alike = picks.iter().filter(|pick| {
        (&pick.instance_type.name, pick.offering.capacity_type, pick.reservation)
            == (&sample.instance_type.name, capacity_type, sample.reservation)
    });
    let choice = |Pick { instance_type, offering, .. }: &Pick<'_>| Choice {
        instance_type: Arc::clone(instance_type),
        zone: offering.zone.clone(),
        price: Price::ZERO,
    };
    let mut labels = sample.reservation.map(Reservation::labels).unwrap_or_default();
    if !pool.admits(keys::TENANCY, Some(keys::DEFAULT_TENANCY)) {
        labels.insert(keys::TENANCY.to_owned(), keys::DEDICATED_TENANCY.to_owned());
    }
    Some(LaunchRequest {
        claim: NAME.to_owned(),
        pool: NAME.to_owned(),
        class: Arc::clone(class),
        token: String::new(),
        in_doubt: false,
        capacity_type,
        choices: alike.map(choice).collect(),
        labels,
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
    async fn verdict(&self, templates: &Templates, order: &Order, groups: &[String]) -> Option<Problem> {
        let placements: Vec<_> =
            order.placements().map(|(group, placement)| (&group.template.name, placement)).collect();
        match self.verdicts.get(&format!("{placements:?}"), self.run(templates, order, groups).boxed()).await {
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
        groups: &[String],
    ) -> Result<Option<Problem>, CloudError> {
        let Some(group) = order.groups.first() else { return Ok(None) };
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
        let mut problem = None;
        // A spot template tags the spot request, and EC2 refuses that for a launch which makes none.
        let market = (order.capacity_type == CapacityType::Spot)
            .then(|| InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).build());
        for (group, placement) in order.placements() {
            let template =
                LaunchTemplateSpecification::builder().launch_template_name(&group.template.name).version(LATEST);
            let interface =
                InstanceNetworkInterfaceSpecification::builder().device_index(0).subnet_id(&placement.subnet);
            let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
            let request = self
                .ec2
                .run_instances()
                .dry_run(true)
                .min_count(1)
                .max_count(1)
                .launch_template(template.build())
                .set_instance_market_options(market.clone())
                .instance_type(placement.instance_type.as_str().into())
                .network_interfaces(interface.set_groups(Some(groups.to_vec())).build())
                .set_tag_specifications(Some(tags::specifications(&tagged, &order.tags)));
            // One subnet that may be used is enough.
            let Some(found) = judge(request.send().await.during("RunInstances"))? else { return Ok(None) };
            problem.get_or_insert(found);
        }
        Ok(problem)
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
