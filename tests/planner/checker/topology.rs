//! Spread and affinity, judged on the final state. Pods are bound one by one, so only what no order of binding could
//! have produced is a fault.

use std::collections::BTreeSet;

use headroom::model::{AffinityTerm, Labels, Pod, PodSelector, PodShape, Pool, Snapshot, Spread, Test, keys};

use super::{
    fit,
    matching::{allows, is_about, selects, tolerates},
    sites::{self, Site, Variant},
};

/// A pod where it will be.
struct Seat<'a> {
    pod: &'a Pod,
    site: &'a Site<'a>,
    is_new: bool,
}

struct World<'a> {
    snapshot: &'a Snapshot,
    sites: &'a [Site<'a>],
    seats: Vec<Seat<'a>>,
}

pub fn faults<'a>(snapshot: &'a Snapshot, sites: &'a [Site<'a>]) -> Vec<String> {
    let mut seats = Vec::new();
    for site in sites {
        seats.extend(site.residents.iter().map(|&pod| Seat { pod, site, is_new: false }));
        seats.extend(site.arrivals.iter().map(|&pod| Seat { pod, site, is_new: true }));
    }
    let world = World { snapshot, sites, seats };
    let mut faults = world.anti_affinity_faults();
    let mut judged = BTreeSet::new();
    for pod in sites.iter().flat_map(|site| &site.arrivals).filter(|pod| judged.insert(pod.shape.clone())) {
        for term in pod.shape.affinity.iter().filter(|term| !world.keeps_affinity(&pod.shape, term)) {
            faults.push(format!("the affinity of {pod} on {} is broken", term.topology_key));
        }
        for spread in pod.shape.spreads.iter().filter(|spread| !world.keeps_spread(pod, spread)) {
            faults.push(format!("the spread of {pod} over {} is broken", spread.topology_key));
        }
    }
    faults
}

impl Seat<'_> {
    fn is_new_replica_of(&self, shape: &PodShape) -> bool {
        self.is_new && *self.pod.shape == *shape
    }

    /// Whether the pod was there before the plan, and will be after it.
    fn is_settled(&self) -> bool {
        !self.is_new && !self.site.is_leaving() && self.pod.deletion.is_none()
    }

    /// A name that two seats share only if they are in one domain whatever the cloud picks.
    fn sure_domain(&self, key: &str) -> String {
        match Vec::from_iter(self.site.values(key)).as_slice() {
            [only] => (*only).to_owned(),
            _ => format!("wherever {} is", self.site.name),
        }
    }
}

impl<'a> World<'a> {
    fn selected(&self, selector: &PodSelector) -> Vec<&Seat<'a>> {
        self.seats.iter().filter(|seat| is_about(self.snapshot, selector, &seat.pod.shape)).collect()
    }

    fn replicas(&self, shape: &PodShape) -> Vec<&Seat<'a>> {
        self.seats.iter().filter(|seat| seat.is_new_replica_of(shape)).collect()
    }

    fn anti_affinity_faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for owner in self.seats.iter().filter(|seat| !seat.site.is_leaving()) {
            for AffinityTerm { topology_key: key, pods } in &owner.pod.shape.anti_affinity {
                let domains = owner.site.values(key);
                for other in self.selected(pods) {
                    let concerns_plan = (owner.is_new || other.is_new) && !other.site.is_leaving();
                    if concerns_plan && !std::ptr::eq(owner, other) && !domains.is_disjoint(&other.site.values(key)) {
                        faults.push(format!("the anti-affinity of {} to {} on {key} is broken", owner.pod, other.pod));
                    }
                }
            }
        }
        faults
    }

    /// Every replica is beside a partner, except that the first of pods that seek each other may start one domain.
    fn keeps_affinity(&self, shape: &PodShape, term: &AffinityTerm) -> bool {
        let key = term.topology_key.as_str();
        let replicas = self.replicas(shape);
        let mut partners = self.selected(&term.pods);
        partners.retain(|seat| !seat.is_new_replica_of(shape) && seat.site.surely_has(key));
        let mut lonely: BTreeSet<_> = replicas.iter().map(|seat| seat.sure_domain(key)).collect();
        for partner in &partners {
            lonely.remove(&partner.sure_domain(key));
        }
        let seeks = |pod: &PodShape| shape.affinity.iter().all(|term| is_about(self.snapshot, &term.pods, pod));
        let may_start = seeks(shape) && !partners.iter().any(|seat| seat.is_settled() && seeks(&seat.pod.shape));
        replicas.iter().all(|seat| seat.site.surely_has(key)) && lonely.len() <= usize::from(may_start)
    }

    /// When a domain got its last replica, it held at least its settled pods and these replicas, and the emptiest
    /// domain held no more than it does in the end.
    fn keeps_spread(&self, pod: &Pod, spread: &Spread) -> bool {
        let (shape, key) = (pod.shape.as_ref(), spread.topology_key.as_str());
        let (replicas, selected) = (self.replicas(shape), self.selected(&spread.pods));
        let at_most = |domain: &str| selected.iter().filter(|seat| seat.site.values(key).contains(domain)).count();
        let at_least = |domain: &str| {
            let sure = selected.iter().filter(|seat| {
                seat.is_new_replica_of(shape) || (seat.is_settled() && is_counted(shape, spread, seat.site))
            });
            sure.filter(|seat| seat.site.values(key).contains(domain)).count()
        };
        let used: BTreeSet<_> = replicas.iter().flat_map(|seat| seat.site.values(key)).collect();
        let emptiest = if key == keys::HOSTNAME {
            0
        } else {
            let (sure, possible) = self.domains(pod, spread);
            let fewest = sure.iter().map(|domain| at_most(domain)).min().unwrap_or(self.seats.len());
            if possible.len() < spread.min_domains as usize { 0 } else { fewest }
        };
        replicas.iter().all(|seat| seat.site.surely_has(key))
            // kube-scheduler counts no pod for an empty selector.
&& (spread.pods.labels.0.is_empty() || used.into_iter().all(|domain| at_least(domain) <= emptiest + spread.max_skew as usize))
    }

    /// The domains that surely count for the pod's spread, and all that could.
    fn domains(&self, pod: &Pod, spread: &Spread) -> (BTreeSet<String>, BTreeSet<String>) {
        let (mut sure, mut possible) = (BTreeSet::new(), BTreeSet::new());
        let key = spread.topology_key.as_str();
        for site in self.sites {
            possible.extend(site.values(key).into_iter().map(str::to_owned));
            if site.machine.is_some() && !site.is_leaving() && is_counted(&pod.shape, spread, site) {
                sure.extend(site.values(key).into_iter().map(str::to_owned));
            }
        }
        for pool in &self.snapshot.pools {
            let is_plain = pool.not_ready.is_none() && pool.min_values.is_empty() && pod.volumes.is_empty();
            for (variant, is_refused) in launchable(self.snapshot, pool) {
                let Some(domain) = variant.labels.get(key).filter(|domain| !sure.contains(*domain)).cloned() else {
                    continue;
                };
                let (variants, residents, arrivals) = (vec![variant], Vec::new(), vec![pod]);
                let site = Site { name: "", machine: None, variants, taints: &pool.taints, residents, arrivals };
                let suits = is_plain && !is_refused && is_counted(&pod.shape, spread, &site);
                if suits && fit::faults(self.snapshot, &site).is_empty() {
                    sure.insert(domain.clone());
                }
                possible.insert(domain);
            }
        }
        (sure, possible)
    }
}

/// Whether kube-scheduler looks at this node when it works out the skew.
fn is_counted(shape: &PodShape, spread: &Spread, site: &Site<'_>) -> bool {
    shape.spreads.iter().all(|any| site.surely_has(&any.topology_key))
        && (!spread.honor_taints || tolerates(shape, site.taints))
        && (!spread.honor_affinity || site.variants.iter().all(|one| allows(&shape.node_terms, &one.labels)))
}

/// Every node that a pool's requirements allow, and whether the cloud refuses it at present.
fn launchable(snapshot: &Snapshot, pool: &Pool) -> Vec<(Variant, bool)> {
    let mut customs = vec![Labels::new()];
    for requirement in pool.requirements.0.iter().filter(|requirement| !keys::is_well_known(&requirement.key)) {
        let Test::In(values) = &requirement.test else { continue };
        let mut extended = Vec::new();
        for (mut labels, value) in values.iter().flat_map(|value| customs.iter().map(move |one| (one.clone(), value))) {
            labels.insert(requirement.key.clone(), value.clone());
            extended.push(labels);
        }
        customs = extended;
    }
    let mut found = Vec::new();
    for kind in &pool.catalog.instance_types {
        for offering in &kind.offerings {
            let variants = customs.iter().map(|custom| Variant::launched(pool, "new", custom, kind, offering));
            let allowed = variants.filter(|variant| selects(&pool.requirements, &variant.labels));
            found.extend(allowed.map(|variant| (variant, sites::is_refused(snapshot, pool, kind, offering))));
        }
    }
    found
}
