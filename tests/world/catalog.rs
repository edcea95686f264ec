//! A small catalog with enough choice for consolidation to matter.

use std::sync::{Arc, LazyLock};

use headroom::model::Catalog;
use serde_json::json;

use crate::manifests;

/// The three `m` types of the end-to-end tests, with their round figures.
pub static PLAIN: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let mut catalog: Catalog = serde_json::from_value(manifests::catalog()).unwrap();
    catalog.instance_types.sort_by(|a, b| a.name.cmp(&b.name));
    Arc::new(catalog)
});

/// `c`, `m` and `g` types of 2 to 16 CPUs, as in `m.4`. A `g` has a GPU for each 4 CPUs.
pub static VARIED: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let mut types = Vec::new();
    for (family, gibibytes, price) in [("c", 2, 0.042), ("g", 4, 0.13), ("m", 4, 0.048)] {
        for cpu in [16_u32, 2, 4, 8].into_iter().filter(|cpu| family != "g" || *cpu >= 4) {
            let mut capacity = json!({ "cpu": cpu, "memory": format!("{}Gi", cpu * gibibytes), "pods": 40 });
            if family == "g" {
                capacity["nvidia.com/gpu"] = json!(cpu / 4);
            }
            let mut allocatable = capacity.clone();
            allocatable["cpu"] = json!(format!("{}m", cpu * 1000 - 80));
            allocatable["memory"] = json!(format!("{}Mi", cpu * gibibytes * 1024 - 600));
            let offerings = [("zone-a", 0.35), ("zone-b", 0.4), ("zone-c", 0.45)].into_iter().flat_map(|(zone, spot)| {
                [("on-demand", 1.0), ("spot", spot)]
                    .map(|(bought, share)| json!({ "zone": zone, "capacityType": bought, "price": f64::from(cpu) * price * share }))
            });
            types.push(json!({
                "name": format!("{family}.{cpu}"), "capacity": capacity, "allocatable": allocatable,
                "offerings": offerings.collect::<Vec<_>>(),
                "labels": { "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "karpenter.k8s.aws/instance-family": family },
            }));
        }
    }
    Arc::new(serde_json::from_value(json!({ "instanceTypes": types })).unwrap())
});
