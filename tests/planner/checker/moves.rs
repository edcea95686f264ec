//! Plays a move as it would happen: one eviction at a time, within the PodDisruptionBudgets, and each successor placed
//! by kube-scheduler's rules while the pods that have not been evicted still count where they are.

use std::collections::BTreeMap;

use fastrand::Rng;
use headroom::{
    disruption::Move,
    model::{AffinityTerm, DisruptionReason, Pod, PodBudget, PodShape, Snapshot, Spread},
    scheduling::Plan,
    units::Price,
};

use super::{
    claims, fit,
    matching::{allows, is_about, selects, tolerates},
    sites::{self, Site},
};

/// What is wrong with the move, with an order of evictions and the cloud's choices drawn from the seed.
pub fn faults(snapshot: &Snapshot, planned: &Move, seed: u64) -> Vec<String> {
    let plan = Plan { nodes: planned.replacements.clone(), existing: planned.placements.clone(), ..Plan::default() };
    let sites = sites::all(snapshot, &plan);
    let is_old =
        |site: &Site<'_>| site.machine.is_some() && planned.machines.iter().any(|facts| facts.name == site.name);
    let old: Vec<_> = (0..sites.len()).filter(|site| is_old(&sites[*site])).collect();
    let mut faults: Vec<_> = plan.nodes.iter().flat_map(|node| claims::faults(snapshot, node)).collect();
    faults.extend(sites.iter().flat_map(|site| fit::faults(snapshot, site)));
    faults.extend(price_faults(snapshot, planned));
    if old.iter().any(|site| !sites[*site].arrivals.is_empty()) {
        faults.push("a pod is sent to a node that goes".to_owned());
    }
    let mut play = Play::new(snapshot, sites, old, &mut Rng::with_seed(seed));
    if play.places.len() != play.to_evict.len() {
        faults.push("not every pod has one place".to_owned());
    }
    while play.bind_one() || play.evict_one() {}
    faults.extend(play.waiting.iter().map(|pod| format!("the successor of {pod} has no place")));
    if play.waiting.is_empty() {
        faults.extend(play.to_evict.iter().map(|(_, pod)| format!("{pod} is never evicted")));
    }
    faults
}

fn price_faults(snapshot: &Snapshot, planned: &Move) -> Vec<String> {
    let mut faults = Vec::new();
    if planned.reason == DisruptionReason::Underutilized {
        let before: Price = planned.machines.iter().filter_map(|facts| facts.price).sum();
        if planned.replacements.iter().map(|node| node.price).sum::<Price>() >= before {
            faults.push("the move saves nothing".to_owned());
        }
        let weight = |pool: &str| snapshot.pool(pool).map(|pool| pool.weight);
        let heaviest = planned.machines.iter().map(|facts| weight(facts.pool()?)).max().flatten();
        let lighter = planned.replacements.iter().filter(|node| weight(&node.pool) < heaviest);
        faults.extend(lighter.map(|node| format!("{} comes from a lighter pool", node.name)));
    }
    faults
}

/// Each site is one node now, and its arrivals are the successors that have been bound.
struct Play<'a> {
    snapshot: &'a Snapshot,
    sites: Vec<Site<'a>>,
    old: Vec<usize>,
    /// Both with a site.
    to_evict: Vec<(usize, &'a Pod)>,
    places: Vec<(usize, &'a Pod)>,
    waiting: Vec<&'a Pod>,
}

impl<'a> Play<'a> {
    fn new(snapshot: &'a Snapshot, mut sites: Vec<Site<'a>>, old: Vec<usize>, rng: &mut Rng) -> Self {
        let mut places = Vec::new();
        for (index, site) in sites.iter_mut().enumerate() {
            places.extend(site.arrivals.drain(..).map(|pod| (index, pod)));
            rng.shuffle(&mut site.variants);
            site.variants.truncate(1);
        }
        let residents = old.iter().flat_map(|site| sites[*site].residents.iter().map(|pod| (*site, *pod)));
        let mut to_evict: Vec<_> = residents.filter(|(_, pod)| !pod.shape.is_daemon()).collect();
        rng.shuffle(&mut to_evict);
        Self { snapshot, sites, old, to_evict, places, waiting: Vec::new() }
    }

    fn evict_one(&mut self) -> bool {
        let covers = |budget: &PodBudget, pod: &Pod| {
            budget.namespace == pod.shape.namespace && selects(&budget.selector, &pod.shape.labels)
        };
        let is_allowed = |pod: &Pod| {
            let budgets: Vec<_> = self.snapshot.pod_budgets.iter().filter(|budget| covers(budget, pod)).collect();
            match budgets[..] {
                [] => true,
                [budget] => {
                    self.waiting.iter().filter(|other| covers(budget, other)).count()
                        < budget.disruptions_allowed as usize
                }
                _ => false,
            }
        };
        let Some(next) = self.to_evict.iter().position(|(_, pod)| is_allowed(pod)) else { return false };
        let (site, pod) = self.to_evict.remove(next);
        self.sites[site].residents.retain(|other| !std::ptr::eq(*other, pod));
        self.waiting.push(pod);
        true
    }

    /// A successor is steered to a place that was planned for its workload. Refused there, it goes wherever it can.
    fn bind_one(&mut self) -> bool {
        for position in 0..self.waiting.len() {
            let pod = self.waiting[position];
            let own = self.places.iter().filter(|(_, other)| other.shape == pod.shape);
            let mut choices: Vec<_> = own.map(|(site, _)| *site).collect();
            choices.extend(0..self.sites.len());
            if let Some(site) = choices.into_iter().find(|site| self.passes(pod, *site)) {
                self.sites[site].arrivals.push(self.waiting.remove(position));
                if let Some(place) = self.places.iter().position(|(at, other)| *at == site && other.shape == pod.shape)
                {
                    self.places.remove(place);
                }
                return true;
            }
        }
        false
    }

    fn passes(&mut self, pod: &'a Pod, site: usize) -> bool {
        self.sites[site].arrivals.push(pod);
        let fits = !self.old.contains(&site) && fit::faults(self.snapshot, &self.sites[site]).is_empty();
        self.sites[site].arrivals.pop();
        fits && self.keeps_affinities(&pod.shape, site)
            && pod.shape.spreads.iter().all(|spread| self.keeps_spread(&pod.shape, spread, site))
    }

    /// An old node goes once it is drained.
    fn nodes(&self) -> impl Iterator<Item = usize> {
        (0..self.sites.len()).filter(|site| !self.old.contains(site) || self.to_evict.iter().any(|(at, _)| at == site))
    }

    fn pods_on(&self, site: usize) -> impl Iterator<Item = &PodShape> {
        self.sites[site].residents.iter().chain(&self.sites[site].arrivals).map(|pod| pod.shape.as_ref())
    }

    fn label(&self, site: usize, key: &str) -> Option<&String> {
        self.sites[site].variants[0].labels.get(key)
    }

    /// The pods that share the site's value of the key.
    fn near(&self, site: usize, key: &str) -> impl Iterator<Item = &PodShape> {
        let domain = self.label(site, key);
        self.nodes()
            .filter(move |other| domain.is_some() && self.label(*other, key) == domain)
            .flat_map(|other| self.pods_on(other))
    }

    fn keeps_affinities(&self, shape: &PodShape, site: usize) -> bool {
        let is_for = |term: &AffinityTerm, pod: &PodShape| is_about(self.snapshot, &term.pods, pod);
        let shuns =
            shape.anti_affinity.iter().any(|term| self.near(site, &term.topology_key).any(|other| is_for(term, other)));
        let is_shunned = self.nodes().any(|other| {
            self.pods_on(other).flat_map(|pod| &pod.anti_affinity).any(|term| {
                let domain = self.label(site, &term.topology_key);
                is_for(term, shape) && domain.is_some() && domain == self.label(other, &term.topology_key)
            })
        });
        let is_sought = |pod: &PodShape| shape.affinity.iter().all(|term| is_for(term, pod));
        let has_keys = |site: usize| shape.affinity.iter().all(|term| self.label(site, &term.topology_key).is_some());
        let is_first = || {
            is_sought(shape)
                && !self.nodes().filter(|other| has_keys(*other)).flat_map(|other| self.pods_on(other)).any(is_sought)
        };
        let is_beside = shape.affinity.iter().all(|term| self.near(site, &term.topology_key).any(is_sought));
        !shuns && !is_shunned && has_keys(site) && (is_beside || is_first())
    }

    fn keeps_spread(&self, shape: &PodShape, spread: &Spread, site: usize) -> bool {
        let is_selected = |pod: &&PodShape| is_about(self.snapshot, &spread.pods, pod);
        let mut counts = BTreeMap::<_, usize>::new();
        for node in self.nodes() {
            let is_counted = shape.spreads.iter().all(|any| self.label(node, &any.topology_key).is_some())
                && (!spread.honor_taints || (tolerates(shape, self.sites[node].taints) && !self.old.contains(&node)))
                && (!spread.honor_affinity || allows(&shape.node_terms, &self.sites[node].variants[0].labels));
            if is_counted {
                *counts.entry(self.label(node, &spread.topology_key)).or_default() +=
                    self.pods_on(node).filter(is_selected).count();
            }
        }
        let emptiest =
            counts.values().min().copied().filter(|_| counts.len() >= spread.min_domains as usize).unwrap_or(0);
        let own = self.label(site, &spread.topology_key).and_then(|domain| counts.get(&Some(domain)));
        own.is_some_and(|count| count + usize::from(is_selected(&shape)) <= emptiest + spread.max_skew as usize)
    }
}
