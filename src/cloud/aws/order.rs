//! One CreateFleet request, fixed once so that it can be sent again unchanged.

use std::{collections::BTreeMap, sync::Arc};

use aws_sdk_ec2::{
    operation::create_fleet::builders::CreateFleetFluentBuilder,
    types::{
        DefaultTargetCapacityType, FleetLaunchTemplateConfigRequest, FleetLaunchTemplateOverridesRequest,
        FleetLaunchTemplateSpecificationRequest, FleetOnDemandAllocationStrategy, FleetType, OnDemandOptionsRequest,
        ResourceType, SpotAllocationStrategy, SpotOptionsRequest, TargetCapacitySpecificationRequest,
    },
};

use super::{
    Aws,
    choices::shortlist,
    error::failure,
    images::image_for,
    instance_types::RegionTypes,
    tags,
    template_data::{Blueprint, Variation},
    templates::Template,
};
use crate::{
    cloud::{
        CloudError, LaunchRequest,
        ec2::{
            EFA, Shape,
            user_data::{ClusterAccess, UserDataError},
        },
    },
    model::{CapacityType, Labels},
    units::Quantity,
};

pub const CREATE_FLEET: &str = "CreateFleet";
pub const LATEST: &str = "$Latest";
/// EC2's limit for one request.
const MOST_TEMPLATES: usize = 50;

pub struct Order {
    pub capacity_type: CapacityType,
    pub tags: Labels,
    pub groups: Vec<Group>,
    context: Option<String>,
}

/// The choices that share a launch template.
pub struct Group {
    pub template: Arc<Template>,
    pub image_id: String,
    placements: Vec<Placement>,
}

#[derive(Debug, PartialEq)]
pub struct Placement {
    pub instance_type: String,
    pub zone: String,
    pub subnet: String,
}

impl Aws {
    /// `subnets` gives one for each zone, because EC2 refuses the same type twice in a zone. Makes no call.
    pub(super) fn draw_up(
        &self,
        request: &LaunchRequest,
        cluster: &ClusterAccess,
        types: &RegionTypes,
        subnets: &BTreeMap<String, String>,
    ) -> Result<Order, CloudError> {
        let unusable = || failure(CREATE_FLEET, "NoUsableChoice", "the node class has no subnet or AMI for the claim");
        let (spec, status) = (&request.class.spec, request.class.status.as_ref().ok_or_else(unusable)?);
        let blueprint = Blueprint::new(request, status, cluster);
        let wants_efa = request.requests.get(EFA) > Quantity::ZERO;
        let mut groups: Vec<(Variation<'_>, Vec<Placement>)> = Vec::new();
        for choice in shortlist(&request.choices, request.capacity_type) {
            let name = &choice.instance_type.name;
            let (Some(hardware), Some(image), Some(subnet)) =
                (types.get(name), image_for(&status.amis, &choice.instance_type), subnets.get(&choice.zone))
            else {
                continue;
            };
            let Some(shape) = Shape::new(&hardware.facts, spec, &self.options.shapes) else { continue };
            let cards = u32::try_from(hardware.network_cards.len()).unwrap_or(u32::MAX);
            let efas = if wants_efa { hardware.facts.efas.min(cards) } else { 0 };
            let variation = Variation { image, shape, efas };
            let placement =
                Placement { instance_type: name.clone(), zone: choice.zone.clone(), subnet: subnet.clone() };
            match groups.iter_mut().find(|(known, _)| known.is_like(&variation)) {
                Some((_, placements)) => placements.push(placement),
                None => groups.push((variation, vec![placement])),
            }
        }
        if groups.is_empty() {
            return Err(unusable());
        }
        let groups = groups.into_iter().take(MOST_TEMPLATES).map(|(variation, placements)| {
            let template = self.templates.share(blueprint.template(&variation).map_err(unrenderable)?);
            Ok(Group { template, image_id: variation.image.id.clone(), placements })
        });
        let groups = groups.collect::<Result<Vec<Group>, CloudError>>()?;
        // The claim's tag finds the instance again after a crash or a lost reply.
        let mut tags = tags::of_pool(&cluster.name, &request.class, &request.pool);
        tags.insert(tags::CLAIM.to_owned(), request.claim.clone());
        Ok(Order { capacity_type: request.capacity_type, tags, groups, context: spec.context.clone() })
    }
}

fn unrenderable(error: UserDataError) -> CloudError {
    let code = match error {
        UserDataError::Invalid { .. } => "InvalidUserData",
        UserDataError::TooLarge(_) => "UserDataSizeLimitExceeded",
        UserDataError::NoServiceCidr => "ServiceCidrNotFound",
    };
    failure("CreateLaunchTemplate", code, &error.to_string())
}

impl Order {
    pub fn placements(&self) -> impl Iterator<Item = (&Group, &Placement)> {
        self.groups.iter().flat_map(|group| group.placements.iter().map(move |placement| (group, placement)))
    }

    /// The call, without a client token.
    pub fn request(&self, ec2: &aws_sdk_ec2::Client) -> CreateFleetFluentBuilder {
        let tagged = [ResourceType::Fleet, ResourceType::Instance, ResourceType::Volume];
        let request = ec2
            .create_fleet()
            // The default type would replace the instance whenever it is terminated.
            .r#type(FleetType::Instant)
            .set_launch_template_configs(Some(self.groups.iter().map(Group::config).collect()))
            .set_tag_specifications(Some(tags::specifications(&tagged, &self.tags)))
            .set_context(self.context.clone());
        let one = |capacity_type: DefaultTargetCapacityType| {
            let target = TargetCapacitySpecificationRequest::builder().total_target_capacity(1);
            target.default_target_capacity_type(capacity_type).build()
        };
        match self.capacity_type {
            CapacityType::Spot => {
                let options =
                    SpotOptionsRequest::builder().allocation_strategy(SpotAllocationStrategy::PriceCapacityOptimized);
                request
                    .target_capacity_specification(one(DefaultTargetCapacityType::Spot))
                    .spot_options(options.build())
            }
            CapacityType::OnDemand => {
                let options =
                    OnDemandOptionsRequest::builder().allocation_strategy(FleetOnDemandAllocationStrategy::LowestPrice);
                request
                    .target_capacity_specification(one(DefaultTargetCapacityType::OnDemand))
                    .on_demand_options(options.build())
            }
        }
    }
}

impl Group {
    fn config(&self) -> FleetLaunchTemplateConfigRequest {
        let template = FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(&self.template.name);
        let overrides = self.placements.iter().map(|placement| {
            FleetLaunchTemplateOverridesRequest::builder()
                .instance_type(placement.instance_type.as_str().into())
                .availability_zone(&placement.zone)
                .subnet_id(&placement.subnet)
                .image_id(&self.image_id)
                .build()
        });
        FleetLaunchTemplateConfigRequest::builder()
            .launch_template_specification(template.version(LATEST).build())
            .set_overrides(Some(overrides.collect()))
            .build()
    }
}
