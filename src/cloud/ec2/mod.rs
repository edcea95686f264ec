//! What an EC2 instance type looks like as a node, and what it roughly costs. Nothing here talks to AWS.

mod estimate;
mod facts;
mod family;
mod figures;
mod kubelet;
mod labels;
mod shape;
pub mod user_data;

use std::sync::Arc;

pub use estimate::estimated_price;
#[cfg(feature = "aws")]
pub(crate) use estimate::spot_price;
pub use facts::{Arch, Device, InstanceFacts, TypeName};
pub use family::AmiFamily;
pub(crate) use figures::Figures;
pub(crate) use kubelet::Kubelet;
pub use shape::{EFA, Shape, ShapeSettings};
pub(crate) use user_data::reserved::unread_settings;

use crate::{
    api::{EC2NodeClass, EC2NodeClassSpec},
    model::{CapacityType, Catalog, Offering, Zone},
};

const DEFAULT_REGION: &str = "us-east-1";

/// Every built-in instance type as `class` would launch it, offered in each zone at its list price.
/// Without zones, the first three of us-east-1 are assumed.
pub fn builtin_catalog(class: Option<&EC2NodeClass>, zones: &[Zone], settings: &ShapeSettings) -> Catalog {
    let default_spec = EC2NodeClassSpec::default();
    let spec = class.map_or(&default_spec, |class| &class.spec);
    let mut zones = zones.to_vec();
    if zones.is_empty() {
        zones.extend(['a', 'b', 'c'].map(|letter| Zone { name: format!("{DEFAULT_REGION}{letter}"), id: None }));
    }
    zones.sort();
    zones.dedup_by(|later, earlier| later.name == earlier.name);
    let region = zones.iter().find_map(|zone| region_of(&zone.name)).unwrap_or(DEFAULT_REGION);
    let kubelet = Kubelet::of(spec);
    let instance_types: Vec<_> = InstanceFacts::builtin()
        .iter()
        .filter_map(|facts| {
            Some(Shape::with(facts, spec, &kubelet, settings)?.instance_type(region, offerings(facts, &zones)))
        })
        .map(Arc::new)
        .collect();
    let unlisted = instance_types.iter().filter(|one| Figures::of(&one.name).price.is_none());
    let priced_from_hardware = unlisted.map(|one| one.name.clone()).collect();
    Catalog { estimated_prices: true, priced_from_hardware, zones, instance_types, ..Catalog::default() }
}

fn offerings(facts: &InstanceFacts, zones: &[Zone]) -> Vec<Offering> {
    let mut offerings = Vec::new();
    for (capacity_type, sold) in [(CapacityType::OnDemand, facts.on_demand), (CapacityType::Spot, facts.spot)] {
        if sold {
            let price = estimated_price(facts, capacity_type);
            offerings.extend(zones.iter().map(|zone| Offering { zone: zone.name.clone(), capacity_type, price }));
        }
    }
    offerings
}

/// A region's name ends with its first number, for Local Zones such as `us-west-2-lax-1a` too.
fn region_of(zone: &str) -> Option<&str> {
    let number = zone.get(zone.find(|c: char| c.is_ascii_digit())?..)?;
    zone.strip_suffix(number.trim_start_matches(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::keys;

    #[test]
    fn the_region_follows_from_the_zone() {
        assert_eq!(region_of("eu-west-1b"), Some("eu-west-1"));
        assert_eq!(region_of("us-gov-east-1a"), Some("us-gov-east-1"));
        assert_eq!(region_of("us-west-2-lax-1a"), Some("us-west-2"));
        assert_eq!(region_of("zone-a"), None);
    }

    #[test]
    fn the_default_catalog_offers_every_type_in_three_zones() {
        let catalog = builtin_catalog(None, &[], &ShapeSettings::default());
        assert!(catalog.estimated_prices);
        // AL2023 does not run on the first Graviton.
        assert_eq!(
            catalog.instance_types.len(),
            InstanceFacts::builtin().iter().filter(|facts| !facts.name.starts_with("a1.")).count()
        );
        let m5 = catalog.get("m5.large").unwrap();
        assert_eq!(m5.offerings.len(), 6);
        assert!(m5.price("us-east-1c", CapacityType::Spot) < m5.price("us-east-1c", CapacityType::OnDemand));
    }

    #[test]
    fn given_zones_replace_the_default_ones() {
        let zone = Zone { name: "eu-west-1b".to_owned(), id: Some("euw1-az2".to_owned()) };
        let catalog = builtin_catalog(None, &[zone.clone(), zone], &ShapeSettings::default());
        let m5 = catalog.get("m5.large").unwrap();
        assert_eq!(m5.label(keys::REGION), Some("eu-west-1"));
        assert_eq!(m5.offerings.len(), 2);
        assert_eq!(catalog.zone_id("eu-west-1b"), Some("euw1-az2"));
    }
}
