//! Reads a `--catalog` file.

use std::{path::Path, sync::Arc};

use super::{InputError, files};
use crate::{
    model::{Catalog, InstanceType},
    units::Quantity,
};

/// Reads a catalog in JSON, and sorts it.
pub fn read_catalog(path: &Path) -> Result<Catalog, InputError> {
    parse(&files::read(path)?).map_err(|cause| InputError::malformed(files::name(path), cause))
}

fn parse(text: &str) -> Result<Catalog, String> {
    if !text.trim_start().starts_with('{') {
        return Err("is not a catalog: a JSON object, as `headroom catalog` prints it".to_owned());
    }
    // Tracking the path is slow, so it is done only once something is known to be wrong.
    let mut catalog: Catalog = serde_json::from_str(text).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, Catalog>(&mut serde_json::Deserializer::from_str(text));
        tracked.map_or_else(|tracked| tracked.to_string(), |_| error.to_string())
    })?;
    if catalog.instance_types.is_empty() {
        return Err("instanceTypes: must not be empty".to_owned());
    }
    catalog.zones.sort();
    catalog.instance_types.sort_by(|a, b| a.name.cmp(&b.name));
    let mut neighbours = catalog.instance_types.iter().zip(catalog.instance_types.iter().skip(1));
    if let Some((repeated, _)) = neighbours.find(|(a, b)| a.name == b.name) {
        return Err(format!("instanceTypes: {:?} is listed twice", repeated.name));
    }
    for instance_type in &mut catalog.instance_types {
        check_amounts(instance_type).map_err(|cause| format!("instanceTypes: {:?}: {cause}", instance_type.name))?;
        let offerings = &mut Arc::make_mut(instance_type).offerings;
        offerings.sort_by(|a, b| (&a.zone, a.capacity_type).cmp(&(&b.zone, b.capacity_type)));
        let listed = offerings.len();
        offerings.dedup_by(|a, b| a.zone == b.zone && a.capacity_type == b.capacity_type);
        if offerings.len() < listed {
            return Err(format!("instanceTypes: {:?} lists an offering twice", instance_type.name));
        }
    }
    Ok(catalog)
}

/// Limits count capacity, so a type that offers more than it has would slip past them.
fn check_amounts(InstanceType { capacity, allocatable, .. }: &InstanceType) -> Result<(), String> {
    if let Some((name, _)) = capacity.iter().find(|(_, amount)| *amount < Quantity::ZERO) {
        return Err(format!("capacity.{name} must not be negative"));
    }
    match allocatable.iter().find(|(name, amount)| capacity.contains(name) && *amount > capacity.get(name)) {
        Some((name, _)) => Err(format!("allocatable.{name} is more than capacity.{name}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn catalog(types: &[(&str, &str)]) -> Result<Catalog, String> {
        let types = types.iter().map(|(name, cpu)| {
            json!({ "name": name, "labels": {}, "capacity": { "cpu": cpu }, "allocatable": { "cpu": "1" }, "offerings": [] })
        });
        parse(&json!({ "instanceTypes": types.collect::<Vec<_>>() }).to_string())
    }

    #[test]
    fn sorts_the_types() {
        assert_eq!(catalog(&[("b", "1"), ("a", "1")]).unwrap().instance_types[0].name, "a");
    }

    #[test]
    fn names_what_it_refuses() {
        assert!(parse("[]").unwrap_err().contains("is not a catalog"));
        assert!(catalog(&[]).unwrap_err().contains("must not be empty"));
        assert!(catalog(&[("a", "-1")]).unwrap_err().contains("capacity.cpu must not be negative"));
        assert!(catalog(&[("a", "500m")]).unwrap_err().contains("allocatable.cpu is more than"));
        assert!(catalog(&[("a", "1"), ("a", "2")]).unwrap_err().contains(r#""a" is listed twice"#));
        assert!(catalog(&[("a", "many")]).unwrap_err().starts_with("instanceTypes[0].capacity.cpu"));
    }
}
