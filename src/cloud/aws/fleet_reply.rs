//! Matches the entries of a CreateFleet reply to the choices that were sent.

use aws_sdk_ec2::types::{CreateFleetError, CreateFleetInstance};

use super::{
    error::failure,
    instances::provider_id,
    order::{CREATE_FLEET, Order, Placement},
    refusals::Complaint,
    tags,
};
use crate::{cloud::Instance, model::Timestamp};

/// What a reply says of a placement. Any part may be missing.
struct Echo<'a> {
    instance_type: Option<&'a str>,
    zone: Option<&'a str>,
    subnet: Option<&'a str>,
}

impl Echo<'_> {
    fn has_place(&self) -> bool {
        self.zone.is_some() || self.subnet.is_some()
    }

    fn matches(&self, placement: &Placement) -> bool {
        self.instance_type.is_none_or(|name| name == placement.instance_type)
            && self.zone.is_none_or(|zone| zone == placement.zone)
            && self.subnet.is_none_or(|subnet| subnet == placement.subnet)
    }
}

pub fn complaint<'a>(order: &'a Order, error: &CreateFleetError) -> Complaint<'a> {
    let echo = error.launch_template_and_overrides().and_then(|sent| sent.overrides()).map(|sent| Echo {
        instance_type: sent.instance_type().map(|name| name.as_str()),
        zone: sent.availability_zone(),
        subnet: sent.subnet_id(),
    });
    let about = echo.filter(|echo| echo.instance_type.is_some() || echo.has_place()).map(|echo| {
        order
            .placements()
            .map(|(_, placement)| placement)
            .filter(|placement| echo.matches(placement))
            .collect::<Vec<_>>()
    });
    let (code, message) = (error.error_code().unwrap_or("UnknownError"), error.error_message().unwrap_or_default());
    Complaint { error: failure(CREATE_FLEET, code, message), about: about.filter(|about| !about.is_empty()) }
}

/// `None` if the reply does not say which choice was taken.
pub fn launched_instance(order: &Order, entry: &CreateFleetInstance, id: &str) -> Option<Instance> {
    let sent = entry.launch_template_and_overrides().and_then(|sent| sent.overrides());
    let echo = Echo {
        instance_type: Some(entry.instance_type().or_else(|| sent?.instance_type())?.as_str()),
        zone: entry.availability_zone().or_else(|| sent?.availability_zone()),
        subnet: entry.subnet_id().or_else(|| sent?.subnet_id()),
    };
    let (group, placement) = order.placements().find(|(_, placement)| echo.has_place() && echo.matches(placement))?;
    Some(Instance {
        provider_id: provider_id(&placement.zone, id),
        claim: order.tags.get(tags::CLAIM).cloned(),
        instance_type: placement.instance_type.clone(),
        zone: placement.zone.clone(),
        capacity_type: order.capacity_type,
        image_id: group.image_id.clone(),
        subnet_id: Some(placement.subnet.clone()),
        security_groups: Vec::new(),
        launched: Timestamp::now(),
        going: false,
    })
}
