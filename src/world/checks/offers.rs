//! The nodes that a pool could launch.

use std::sync::Arc;

use serde_json::{Value, json};

use super::limits::Limit;
use crate::{
    api::EC2NodeClass,
    cloud::sim::{class, slices},
    model::{Catalog, InstanceType, Labels, Offering, devices::Driver, keys},
    units::{Price, Quantity},
    world::{
        World,
        agenda::Key,
        api::PODS,
        json::{is_deleted, items, labels, name, text},
        kubernetes::{Pod, Site, meets, selects},
    },
};

/// An empty node of one offering, as the overlays have it.
pub struct Offer {
    instance_type: Arc<InstanceType>,
    price: Price,
    pub site: Site,
}

impl Offer {
    pub fn is_within(&self, room: &[(Limit, Quantity)]) -> bool {
        room.iter().filter(|(limit, _)| selects(&limit.selector, &self.site.labels)).all(|(limit, left)| {
            let share = limit.share_of(&self.instance_type, || self.price);
            share <= *left || share == Quantity::ZERO
        })
    }
}

impl World {
    /// Each limit, with what is left of it.
    pub(super) fn room(&self) -> Vec<(Limit, Quantity)> {
        let with_room = |limit: Limit| {
            let left = limit.amount - self.usage(&limit);
            (limit, left)
        };
        self.limits().into_iter().map(with_room).collect()
    }

    /// The catalog without the reservations that take no launch.
    pub(super) fn launchable(&self) -> Arc<Catalog> {
        let catalog = self.stocked();
        if catalog.reservations.is_empty() {
            return catalog;
        }
        Arc::new(catalog.with_reservations(|one| one.available > 0 && one.takes_launches(self.now())))
    }

    pub(super) fn offers(&self, pool: &Value, catalog: &Catalog) -> Vec<Offer> {
        let named = text(&pool["spec"]["template"]["spec"]["nodeClassRef"]["name"]);
        let Some(object) = self.objects.named("ec2nodeclasses", named).filter(|object| !is_deleted(object)) else {
            return Vec::new();
        };
        let typed = serde_json::from_value::<EC2NodeClass>(Value::clone(object));
        let drivers = typed.map(|typed| class::drivers(&typed)).unwrap_or_default();
        let (mut offers, overlays) = (Vec::new(), self.overlays());
        for listed in &catalog.instance_types {
            for offering in &listed.offerings {
                let Some(own) = self.new_labels(pool, listed, offering) else { continue };
                let (instance_type, price) = (overlays.shape(&own, listed), overlays.price(&own, offering.price));
                let site = self.new_site(pool, own, &instance_type, &drivers);
                offers.push(Offer { instance_type, price, site });
            }
        }
        offers
    }

    /// `None` if the pool does not allow the offering.
    fn new_labels(&self, pool: &Value, instance_type: &InstanceType, offering: &Offering) -> Option<Labels> {
        let template = &pool["spec"]["template"];
        let mut own = labels(&template["metadata"]["labels"]);
        own.extend(self.catalog.labels_of(instance_type, &offering.zone, offering.capacity_type));
        own.extend(
            [(keys::NODE_POOL, name(pool)), (keys::HOSTNAME, "new")]
                .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        let mut requirements = items(&template["spec"]["requirements"]).iter();
        let is_allowed = requirements.all(|one| meets(one, own.get(text(&one["key"])).map(String::as_str)));
        is_allowed.then_some(own)
    }

    fn new_site(&self, pool: &Value, labels: Labels, instance_type: &InstanceType, drivers: &[Driver]) -> Site {
        let node = Some(Arc::new(json!({ "spec": { "taints": pool["spec"]["template"]["spec"]["taints"] } })));
        let mut allocatable = slices::without_devices(&instance_type.allocatable, drivers);
        for driver in drivers {
            allocatable.set(driver.name(), instance_type.capacity.get(driver.resource()));
        }
        let mut site = Site { node, labels, allocatable, ..Site::default() };
        for (number, daemon) in self.daemons_for(&site).into_iter().enumerate() {
            site.add(&Arc::new(Pod::read(&Key::new(PODS, "", &number.to_string()), &Arc::new(daemon))));
        }
        site
    }
}
