//! One small cluster for each rule, with the plan worked out by hand from the catalog.

mod capacity_limits;
mod followers;
mod giving_way;
mod limits;
mod local_storage;
mod moves;
mod packing;
mod reasons;
mod replicas_apart;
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

/// A fragment for a pool of just these types: `m2, m16`.
fn only(types: &str) -> String {
    format!("requirements: [{{key: $type, operator: In, values: [{types}]}}]")
}

/// A rule of the kind `spread`, `near` or `apart` about an app's pods.
fn rule(kind: &str, key: &str, app: &str, more: &str) -> String {
    format!("{kind}: [{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}, {more}}}]")
}

/// A preferred `podAffinity` or `podAntiAffinity` about an app's pods.
fn preference(kind: &str, key: &str, app: &str) -> String {
    let term = format!("{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}}}");
    format!("affinity: {{{kind}: {{$preferred: [{{weight: 1, podAffinityTerm: {term}}}]}}}}")
}
