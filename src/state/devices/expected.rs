//! The devices that new nodes are expected to publish.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::devices::{Attribute, Device, Driver};
use crate::state::Store;

/// By driver and instance type.
pub type Devices = BTreeMap<(Driver, String), Device>;

/// What was `seen` on nodes, and a device for each other type that a pool's class has.
pub fn devices(store: &Store, mut seen: Devices) -> Devices {
    let mut expected = Devices::new();
    let classes: BTreeSet<_> = store.pool_records().map(|record| record.pool.class.as_str()).collect();
    for catalog in classes.into_iter().map(|class| store.catalog_or_default(class)) {
        for instance_type in &catalog.instance_types {
            for driver in Driver::ALL {
                let Some(mut device) = driver.device_of(instance_type) else { continue };
                complete(&mut device, &instance_type.name, &seen);
                expected.entry((driver, instance_type.name.clone())).or_insert(device);
            }
        }
    }
    expected.append(&mut seen);
    expected
}

/// Adds what only real devices tell: any attribute from the same family, and from others the newest driver versions.
fn complete(device: &mut Device, instance_type: &str, seen: &Devices) {
    let mut shown: Vec<(&String, &Attribute)> = Vec::new();
    for ((_, other), real) in seen.iter().filter(|(_, real)| real.driver == device.driver) {
        let is_kin = other.split('.').next() == instance_type.split('.').next();
        shown.extend(
            real.attributes.iter().filter(|(name, _)| is_kin || name.to_lowercase().ends_with("driverversion")),
        );
    }
    shown.sort_by_cached_key(|(_, attribute)| match attribute {
        Attribute::Version(text) | Attribute::Text(text) => {
            text.split('.').map(|part| part.parse::<u32>().ok()).collect()
        }
        _ => Vec::new(),
    });
    for (name, attribute) in shown.into_iter().rev() {
        if !device.has(name) {
            device.attributes.insert(name.clone(), attribute.clone());
        }
    }
}
