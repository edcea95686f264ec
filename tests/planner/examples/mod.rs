//! One small cluster for each rule, with the plan worked out by hand from the catalog.

mod capacity_limits;
mod limits;
mod packing;
mod reasons;
mod requests;
mod selection;
mod topology;
mod volumes;

/// Fragments for a pool.
const EVERY_FAMILY: &str = "requirements: [{key: $family, operator: Exists}]";
const SPOT_OR_ON_DEMAND: &str = "requirements: [{key: $bought, operator: In, values: [spot, on-demand]}]";
const TAINTED: &str = "taints: [{key: team, value: red, effect: NoSchedule}]";

/// A fragment for a pod that shares a node with no other that has it.
const ONE_A_NODE: &str = "ports: [{containerPort: 80, hostPort: 80}]";
