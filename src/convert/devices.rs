//! The objects of dynamic resource allocation.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Invalid;
use super::wire::{self, Object, non_empty};
use crate::model::devices::{Attribute, Device, Driver};
use crate::units::Quantity;

#[derive(Debug, PartialEq)]
pub(crate) struct DeviceClass {
    /// In CEL, as are those of a request.
    pub selectors: Vec<String>,
    pub extended_resource: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Requests {
    /// For each request, its alternatives in order. Those for administrators take nothing, and are left out.
    pub requests: Vec<Vec<Request>>,
    /// Whether the devices must have something in common, such as a PCIe root.
    pub is_constrained: bool,
    /// Once it is allocated, the name of the request behind each device.
    pub allocated: Vec<String>,
    /// A request of a form that is not known here, in words.
    pub unsupported: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Request {
    pub name: String,
    pub class: String,
    pub selectors: Vec<String>,
    /// `None` is all that a node has.
    pub count: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Slice {
    pub driver: String,
    /// `None` for devices that are not one node's own.
    pub node: Option<String>,
    pub pool: Pool,
    /// How many of its devices are whole hardware that instance types list, and one of them.
    pub count: u32,
    pub sample: Option<Device>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Pool {
    pub name: String,
    pub generation: i64,
    pub resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenSelector {
    cel: Cel,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: String,
}

fn expressions(selectors: Vec<WrittenSelector>) -> Vec<String> {
    selectors.into_iter().map(|selector| selector.cel.expression).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    selectors: Vec<WrittenSelector>,
    extended_resource_name: String,
}

pub(super) fn class(object: &Value) -> Result<DeviceClass, Invalid> {
    let spec = wire::read::<Object<ClassSpec>>(object)?.spec;
    Ok(DeviceClass {
        selectors: expressions(spec.selectors),
        extended_resource: non_empty(&spec.extended_resource_name),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimSpec {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    requests: Vec<WrittenRequest>,
    constraints: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenRequest {
    name: String,
    exactly: Option<Exactly>,
    first_available: Vec<Exactly>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exactly {
    name: String,
    device_class_name: String,
    selectors: Vec<WrittenSelector>,
    allocation_mode: String,
    count: Option<u32>,
    admin_access: bool,
    capacity: Minimums,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Minimums {
    requests: BTreeMap<String, Quantity>,
}

impl WrittenRequest {
    fn unsupported(&self) -> Option<String> {
        if self.exactly.is_none() && self.first_available.is_empty() {
            return Some(format!("the device request {} with neither exactly nor firstAvailable", self.name));
        }
        let mut modes = self.exactly.iter().chain(&self.first_available).map(|one| one.allocation_mode.as_str());
        let unknown = modes.find(|mode| !matches!(*mode, "" | "ExactCount" | "All"))?;
        Some(format!("the device request {} with the allocationMode {unknown}", self.name))
    }
}

/// The selector by which Kubernetes defines an entry of `capacity.requests`.
fn at_least((name, amount): (String, Quantity)) -> String {
    let entry = match name.split_once('/') {
        Some((domain, name)) => format!("[{domain:?}][{name:?}]"),
        None => format!("[device.driver][{name:?}]"),
    };
    format!("device.capacity{entry}.compareTo(quantity('{amount}')) >= 0")
}

/// Of a ResourceClaim, or of the `spec` of a template.
pub(super) fn requests(object: &Value) -> Result<Requests, Invalid> {
    let devices = wire::read::<Option<Object<ClaimSpec>>>(object)?.unwrap_or_default().spec.devices;
    let alternatives = |WrittenRequest { name, exactly, first_available }: WrittenRequest| -> Vec<Request> {
        let all = exactly.into_iter().chain(first_available).filter(|one| !one.admin_access);
        all.map(|one| Request {
            name: if one.name.is_empty() { name.clone() } else { format!("{name}/{}", one.name) },
            count: (one.allocation_mode != "All").then(|| one.count.unwrap_or(1)),
            class: one.device_class_name,
            selectors: expressions(one.selectors)
                .into_iter()
                .chain(one.capacity.requests.into_iter().map(at_least))
                .collect(),
        })
        .collect()
    };
    let results = object["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten();
    Ok(Requests {
        unsupported: devices.requests.iter().find_map(WrittenRequest::unsupported),
        is_constrained: !devices.constraints.is_empty(),
        requests: devices.requests.into_iter().map(alternatives).filter(|all| !all.is_empty()).collect(),
        allocated: results.filter_map(|result| Some(result["request"].as_str()?.to_owned())).collect(),
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: String,
    node_name: String,
    pool: Pool,
    devices: Vec<WrittenDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenDevice {
    attributes: BTreeMap<String, WrittenAttribute>,
    capacity: BTreeMap<String, WrittenCapacity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenAttribute {
    string: Option<String>,
    int: Option<i64>,
    bool: Option<bool>,
    version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenCapacity {
    value: Quantity,
}

pub(super) fn slice(object: &Value) -> Result<Slice, Invalid> {
    let SliceSpec { driver, node_name, pool, devices } = wire::read::<Object<SliceSpec>>(object)?.spec;
    let attribute = |(name, WrittenAttribute { string, int, bool, version })| {
        let value = string.map(Attribute::Text).or(int.map(Attribute::Number)).or(bool.map(Attribute::Flag));
        Some((name, value.or(version.map(Attribute::Version))?))
    };
    let devices = devices.into_iter().map(|written| Device {
        driver: driver.clone(),
        attributes: written.attributes.into_iter().filter_map(attribute).collect(),
        capacity: written.capacity.into_iter().map(|(name, capacity)| (name, capacity.value)).collect(),
    });
    let known = Driver::named(&driver);
    let hardware: Vec<_> = devices.filter(|device| known.is_some_and(|known| known.is_hardware(device))).collect();
    Ok(Slice {
        node: non_empty(&node_name),
        pool,
        count: hardware.len() as u32,
        sample: hardware.into_iter().next(),
        driver,
    })
}
