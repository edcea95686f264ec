//! Narrows a consolidation's replacements, so that it saves money whichever offering the cloud picks.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    disruption::{
        Blocker,
        safeguards::survey::{Candidate, Survey, require},
    },
    model::{CapacityType, InstanceType, keys},
    scheduling::NewNode,
    units::Price,
};

/// With fewer types to choose from, spot machines would chase the lowest price into the likeliest interruption.
const SPOT_CHOICES: usize = 15;

/// The nodes must be expected to cost less than `ceiling` together.
pub fn narrow(
    survey: &Survey<'_>,
    set: &[&Candidate<'_>],
    nodes: &mut [NewNode],
    ceiling: Price,
) -> Result<(), Blocker> {
    let spot = Some(CapacityType::Spot.as_str());
    let from_spot = set.iter().all(|candidate| candidate.machine.facts.label(keys::CAPACITY_TYPE) == spot);
    let expected: Price = nodes.iter().map(|node| node.price).sum();
    let slack = ceiling.dollars() / expected.dollars().max(f64::MIN_POSITIVE);
    for node in nodes {
        let spot_to_spot = from_spot && node.capacity_type == CapacityType::Spot;
        require(survey.options.spot_to_spot || !spot_to_spot, Blocker::SpotToSpotOff)?;
        let share = Price::from_dollars(node.price.dollars() * slack);
        keep_cheaper_than(node, share);

        let pool = survey.snapshot.pool(&node.pool).filter(|_| !node.min_values_relaxed);
        let min_values = pool.map(|pool| pool.min_values.as_slice()).unwrap_or_default();
        let lone_spot = spot_to_spot && set.len() == 1;
        let fewest = if lone_spot { SPOT_CHOICES } else { 1 };
        let enough = (fewest..=node.candidates.len())
            .find(|count| node.candidates.get(..*count).is_some_and(|types| offers_enough(types, min_values)))
            .ok_or(Blocker::TooFewTypes)?;
        if lone_spot {
            // Whichever of these is launched, too few cheaper ones remain for it to be replaced again.
            node.candidates.truncate(enough);
        }
    }
    Ok(())
}

/// Drops the zones and types that could cost `cap` or more. The expected offering stays.
fn keep_cheaper_than(node: &mut NewNode, cap: Price) {
    let (capacity_type, expected) = (node.capacity_type, node.price);
    let affordable = |price: Price| price < cap || price <= expected;
    // A fallback from spot to on-demand would cost a multiple.
    node.capacity_types = vec![capacity_type];
    node.zones.retain(|zone| node.instance_type.price(zone, capacity_type).is_none_or(affordable));
    node.candidates.retain(|candidate| {
        node.zones.iter().filter_map(|zone| candidate.price(zone, capacity_type)).max().is_some_and(affordable)
    });
}

/// Keys that instance types do not decide, such as the zone, are not affected by dropping types.
fn offers_enough(types: &[Arc<InstanceType>], min_values: &[(String, usize)]) -> bool {
    min_values.iter().all(|(key, fewest)| {
        let values: BTreeSet<_> = types.iter().filter_map(|offered| offered.label(key)).collect();
        values.is_empty() || values.len() >= *fewest
    })
}
