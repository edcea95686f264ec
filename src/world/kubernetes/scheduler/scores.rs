//! The default profile's scores, with its weights. Images play no part here.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::filters::{concerns, domain, spread_count, spreads};
use crate::{
    model::keys,
    world::{
        World,
        json::{items, text},
        kubernetes::{
            index::{Pod, Site},
            matching::{matches_term, tolerates},
        },
    },
};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// The keys and skews by which the replicas of a workload without spreads of its own are spread.
const DEFAULT_SPREADS: [(&str, f64); 2] = [(keys::HOSTNAME, 3.0), (keys::ZONE, 5.0)];

/// The nodes that tie for the highest score.
pub fn best<'a>(world: &World, pod: &Pod, sites: &[&'a Site]) -> Vec<&'a Site> {
    if sites.len() < 2 {
        return sites.to_vec();
    }
    let raw = |score: &dyn Fn(&Site) -> f64| -> Vec<f64> { sites.iter().map(|site| score(site)).collect() };
    let mut totals = raw(&|site| by_resources(pod, site));
    let mut add = |weight: f64, scores: Vec<f64>, scale: fn(f64, f64, f64) -> f64| {
        let (least, most) =
            scores.iter().fold((f64::MAX, f64::MIN), |(least, most), score| (score.min(least), score.max(most)));
        if least < most {
            totals
                .iter_mut()
                .zip(scores)
                .for_each(|(total, score)| *total += weight * (100.0 * scale(score, least, most)).floor());
        }
    };
    add(3.0, raw(&|site| disliked_taints(pod, site)), |score, _, most| 1.0 - score / most);
    add(2.0, raw(&|site| preferred_nodes(pod, site)), |score, _, most| score / most);
    add(2.0, crowding(world, pod, sites), |score, least, most| (most + least - score) / most);
    add(2.0, company(world, pod, sites), |score, least, most| (score - least) / (most - least));
    let highest = totals.iter().copied().fold(f64::MIN, f64::max);
    sites.iter().zip(totals).filter(|(_, total)| *total == highest).map(|(site, _)| *site).collect()
}

/// The least allocated, and the best balanced.
fn by_resources(pod: &Pod, site: &Site) -> f64 {
    let [cpu, memory] = [keys::CPU, keys::MEMORY].map(|name| {
        ((site.requested.get(name) + pod.requests.get(name)).as_f64() / site.allocatable.get(name).as_f64()).min(1.0)
    });
    (100.0 - 50.0 * (cpu + memory)).floor() + (100.0 - 50.0 * (cpu - memory).abs()).floor()
}

fn disliked_taints(pod: &Pod, site: &Site) -> f64 {
    let taints = site.node.iter().flat_map(|node| items(&node["spec"]["taints"]));
    taints.filter(|taint| taint["effect"] == "PreferNoSchedule" && !tolerates(pod.spec(), taint)).count() as f64
}

fn weight(term: &Value) -> f64 {
    term["weight"].as_f64().unwrap_or_default()
}

fn preferred_nodes(pod: &Pod, site: &Site) -> f64 {
    let terms = items(&pod.spec()["affinity"]["nodeAffinity"][PREFERRED]).iter();
    terms.filter(|term| matches_term(&term["preference"], &site.name, &site.labels)).map(weight).sum()
}

/// How many like pods each node's domains have, each weighed by the number of domains there are to choose from.
fn crowding(world: &World, pod: &Pod, sites: &[&Site]) -> Vec<f64> {
    let mut rules = Vec::new();
    for spread in spreads(pod, "ScheduleAnyway") {
        let counts = world.index.sites.values().map(|site| (site, spread_count(world, spread, pod, site)));
        rules.push((
            text(&spread["topologyKey"]),
            spread["maxSkew"].as_f64().unwrap_or(1.0),
            counts.collect::<Vec<_>>(),
        ));
    }
    let has_own = !items(&pod.spec()["topologySpreadConstraints"]).is_empty();
    if let Some(owner) = pod.owner.as_ref().filter(|owner| !has_own && owner.plural != "jobs") {
        let siblings = world.index.owned_by(owner).filter(|other| other.is_live() && other.labels == pod.labels);
        let mut by_node = FxHashMap::<_, usize>::default();
        siblings.filter_map(|other| other.node.as_ref()).for_each(|node| *by_node.entry(node).or_default() += 1);
        let counts: Vec<_> =
            by_node.into_iter().filter_map(|(node, count)| Some((world.index.sites.get(node)?, count))).collect();
        rules.extend(DEFAULT_SPREADS.map(|(key, skew)| (key, skew, counts.clone())));
    }
    let mut scores = vec![0.0; sites.len()];
    for (key, skew, counts) in rules {
        let mut by_domain = FxHashMap::<_, usize>::default();
        counts.into_iter().for_each(|(site, count)| *by_domain.entry(site.labels.get(key)).or_default() += count);
        let domains: Vec<_> = sites.iter().map(|site| site.labels.get(key)).collect();
        let weight = (domains.iter().collect::<FxHashSet<_>>().len() as f64 + 2.0).ln();
        for (score, domain) in scores.iter_mut().zip(&domains) {
            *score += by_domain.get(domain).copied().unwrap_or(0) as f64 * weight + skew - 1.0;
        }
    }
    scores.into_iter().map(f64::round).collect()
}

/// By the pod's own preferred affinities and anti-affinities.
fn company(world: &World, pod: &Pod, sites: &[&Site]) -> Vec<f64> {
    let mut scores = vec![0.0; sites.len()];
    for (kind, sign) in [("podAffinity", 1.0), ("podAntiAffinity", -1.0)] {
        for preference in items(&pod.spec()["affinity"][kind][PREFERRED]) {
            let term = &preference["podAffinityTerm"];
            let mut by_domain = BTreeMap::<_, usize>::new();
            for site in world.index.sites.values() {
                *by_domain.entry(domain(site, term)).or_default() +=
                    site.unfinished().filter(|other| concerns(world, term, pod, other)).count();
            }
            for (score, site) in scores.iter_mut().zip(sites) {
                *score += sign
                    * weight(preference)
                    * domain(site, term).and_then(|here| by_domain.get(&Some(here))).copied().unwrap_or(0) as f64;
            }
        }
    }
    scores
}
