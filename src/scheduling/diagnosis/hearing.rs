//! Why a pool cannot take a pod. Each check narrows the pool's offers, and the one that leaves none is to blame.

use std::{collections::BTreeSet, rc::Rc};

use crate::model::{Timestamp, agreed_value};
use crate::scheduling::{RESERVATION_FULL, STATIC_POOL};
use crate::{
    limits::Breach,
    model::{NotReady, OutageKind, Pick, Pool, Requirement, Selector, Test, keys, repelling},
    scheduling::{
        CloudRefusal, PodFault, Rejection, TopologyRule,
        input::{
            custom_labels::is_custom,
            dimensions::fits,
            market::{
                Deal,
                breadth::{self, Breadth},
            },
            offers::pool_labels,
            problem::{Group, Problem},
            sets::Set,
            topology::{Bound, Lane, Objection, Rule},
            volumes,
        },
        search::{draft::Draft, strategy::Strategy},
    },
    units::{Quantity, Resources},
};

/// One pod before one pool.
pub struct Hearing<'p, 'a> {
    problem: &'p Problem<'a>,
    draft: &'p Draft,
    group: &'p Group<'a>,
    pool: &'a Pool,
    offers: Set,
}

type Narrowed = Result<Set, Rejection>;

impl<'p, 'a> Hearing<'p, 'a> {
    pub fn new(problem: &'p Problem<'a>, draft: &'p Draft, group: usize, pool: usize) -> Self {
        let (offers, pool) = (problem.market.offers.pools[pool], problem.snapshot.pools[pool].as_ref());
        Self { problem, draft, group: &problem.groups[group], pool, offers }
    }

    /// `None` when the pool could launch a node for the pod. The rooms in `strategy` must count claims as expected.
    pub fn rejection(&self, strategy: &Strategy) -> Option<Rejection> {
        self.suited()
            .and_then(|set| self.within_topology(set))
            .and_then(|set| self.launchable(set))
            .and_then(|set| self.in_stock(set, strategy))
            .map_or_else(Some, |set| self.limits(set, strategy))
    }

    /// The offers that would hold the pod in an empty cluster.
    fn suited(&self) -> Narrowed {
        let shape = self.group.batch.shape;
        // A back-off is only the reason of the pools that would otherwise launch.
        let fault = self.group.batch.fault().filter(|fault| !matches!(fault, Rejection::LaunchFailed(_)));
        if let Some(fault) = fault.or_else(|| self.restricted_label()) {
            return Err(fault);
        }
        if let Some(taint) = repelling(&self.pool.taints, &shape.tolerations) {
            return Err(Rejection::TaintNotTolerated(taint.clone()));
        }
        let set = self.with_volumes(self.with_ports(self.with_room(self.with_labels()?)?)?)?;
        self.with_min_values(set)
    }

    fn both(&self, a: Set, b: Set) -> Set {
        self.problem.market.offers.sets.both(a, b)
    }

    fn holds_pod(&self, set: Set) -> bool {
        self.problem.market.has_room(set, &self.group.need)
    }

    fn restricted_label(&self) -> Option<Rejection> {
        let fixed = pool_labels(self.pool);
        let is_futile =
            |one: &&Requirement| keys::is_restricted(&one.key) && one.key != keys::NODE_CLASS && !one.matches(&fixed);
        let terms = self.group.batch.shape.node_terms.0.iter();
        let futile: Option<Vec<_>> = terms.map(|term| term.0.iter().find(is_futile)).collect();
        Some(Rejection::PodInvalid(PodFault::RestrictedLabel(futile?.first()?.key.clone())))
    }

    fn with_labels(&self) -> Narrowed {
        let (offers, terms) = (&self.problem.market.offers, &self.group.batch.shape.node_terms);
        let set = self.both(self.offers, offers.matching_any(terms));
        if set != Set::EMPTY {
            // With only slices of GPUs left, it is the device that is lacking.
            return Ok(offers.sets.except(set, offers.unasked_slices(self.group.batch.shape)));
        }
        let objections = terms.0.iter().map(|term| self.conflict(term).unwrap_or_else(|| self.missing_type(term)));
        let nearest = objections.reduce(|best, next| if next.nearness() > best.nearness() { next } else { best });
        Err(nearest.unwrap_or_else(|| self.missing_type(&Selector::nothing())))
    }

    /// Where the term and the pool cannot agree, whatever instance types there are.
    fn conflict(&self, term: &Selector) -> Option<Rejection> {
        let (pool, fixed) = (self.pool, pool_labels(self.pool));
        term.0.iter().find_map(|wanted| {
            let key = wanted.key.as_str();
            let own = pool.requirements.0.iter().filter(|one| one.key == key);
            let (agrees, offered) = match pool.labels.get(key).or_else(|| fixed.get(key)) {
                Some(value) => (wanted.test.admits(Some(value)), vec![value.clone()]),
                None if own.clone().next().is_none() && is_custom(pool, key) => (wanted.test.admits(None), Vec::new()),
                None => {
                    let listed =
                        own.flat_map(|one| if let Test::In(values) = &one.test { values.as_slice() } else { &[] });
                    let offered: BTreeSet<_> =
                        listed.filter(|value| pool.requirements.admits(key, Some(value))).cloned().collect();
                    let is_coherent = agreed_value(key, &[&pool.requirements]).is_some();
                    (
                        !is_coherent || agreed_value(key, &[&pool.requirements, term]).is_some(),
                        offered.into_iter().collect(),
                    )
                }
            };
            (!agrees).then(|| Rejection::RequirementsConflict { wanted: wanted.clone(), offered })
        })
    }

    fn missing_type(&self, term: &Selector) -> Rejection {
        let offers = &self.problem.market.offers;
        let mut set = self.offers;
        for wanted in term.0.iter().filter(|_| self.offers != Set::EMPTY) {
            let rest = self.both(set, offers.matching(wanted));
            if rest == Set::EMPTY {
                let values: BTreeSet<_> =
                    offers.sets.bits(set).iter().filter_map(|one| offers.label(one, &wanted.key)).collect();
                return Rejection::NoInstanceType {
                    wanted: wanted.clone(),
                    offered: values.into_iter().map(str::to_owned).collect(),
                };
            }
            set = rest;
        }
        Rejection::NodePoolNotReady(self.pool.not_ready.clone().unwrap_or_else(|| self.barren_requirement()))
    }

    /// Of a pool's several requirements: one that no offering meets, or else the first that leaves none of the rest.
    fn barren_requirement(&self) -> NotReady {
        let (catalog, all) = (&self.pool.catalog, self.pool.requirements.0.as_slice());
        let is_barren =
            |some: &[Requirement]| Pick::all(catalog, &Selector(some.to_vec()), &Resources::default()).is_empty();
        let mut known = self.problem.barren.borrow_mut();
        let cause = known.entry(&self.pool.name).or_insert_with(|| {
            let alone = (0..all.len()).find(|index| is_barren(&all[*index..=*index]));
            let culprit = alone.or_else(|| (0..all.len()).find(|index| is_barren(&all[..=*index])));
            culprit.map_or(NotReady::NoInstanceTypes, |index| NotReady::barren(&all[index].key))
        });
        cause.clone()
    }

    fn with_room(&self, set: Set) -> Narrowed {
        let (market, dimensions) = (&self.problem.market, &self.problem.dimensions);
        let need = &self.group.need[..dimensions.resources.len()];
        let frontier = market.frontier(set, Breadth::Any, false);
        let mut rooms: Vec<_> = frontier.deals.iter().map(|deal| deal.room.as_slice()).collect();
        if rooms.iter().any(|room| fits(need, room)) {
            return Ok(set);
        }
        let most = |rooms: &[&[i64]], dimension: usize| rooms.iter().map(|room| room[dimension]).max().unwrap_or(0);
        // A resource that no type has enough of is named before one that only falls short together with others.
        let mut order: Vec<_> = (0..need.len()).collect();
        order.sort_by_key(|&dimension| {
            (need[dimension] <= most(&rooms, dimension), need[dimension] == 0, most(&rooms, dimension) > 0)
        });
        for dimension in order {
            let largest = most(&rooms, dimension);
            rooms.retain(|room| need[dimension] <= room[dimension]);
            if rooms.is_empty() {
                let resource = dimensions.resources[dimension];
                let needed = self.group.batch.shape.requests.get(resource);
                return Err(Rejection::PodTooLarge {
                    resource: resource.to_owned(),
                    needed,
                    largest: dimensions.quantity(dimension, largest.max(0)),
                });
            }
        }
        Ok(set)
    }

    fn with_ports(&self, mut set: Set) -> Narrowed {
        let offers = &self.problem.market.offers;
        for port in &self.group.batch.shape.host_ports {
            let daemons = self.problem.snapshot.daemons.iter().zip(&offers.daemons);
            for (daemon, runs_on) in
                daemons.filter(|(daemon, _)| daemon.host_ports.iter().any(|own| own.clashes_with(port)))
            {
                let rest = offers.sets.except(set, *runs_on);
                if rest != set && !self.holds_pod(rest) {
                    let name = daemon.workload.as_ref().map_or("", |workload| &workload.name);
                    return Err(Rejection::HostPortConflict {
                        port: port.clone(),
                        daemon_set: format!("{}/{name}", daemon.namespace),
                    });
                }
                set = rest;
            }
        }
        Ok(set)
    }

    fn with_volumes(&self, mut set: Set) -> Narrowed {
        let (offers, batch) = (&self.problem.market.offers, &self.group.batch);
        let storage = &self.problem.snapshot.storage;
        for volume in &batch.volumes.tracked {
            set = offers.sets.except(set, offers.short_of(*volume));
            if set == Set::EMPTY {
                let claim = volumes::claim_of(batch.pods[0], storage, *volume).unwrap_or_default();
                let roomy =
                    volumes::local::wide_storage(storage, volume.class).into_iter().find(|one| one.holds(volume.size));
                return Err(match roomy {
                    Some(elsewhere) => Rejection::VolumeConflict {
                        claim: claim.to_owned(),
                        wanted: elsewhere.nodes.0.first().cloned(),
                    },
                    None => Rejection::PodInvalid(PodFault::no_free_volume(claim)),
                });
            }
        }
        if !self.holds_pod(set) {
            let last = volumes::attachments(batch.pods[0], storage).last();
            return Err(Rejection::VolumeConflict {
                claim: last.map_or("", |(claim, _)| claim).to_owned(),
                wanted: None,
            });
        }
        for (claim, terms) in &batch.volumes.places {
            let rest = self.both(set, offers.matching_any(terms));
            if !self.holds_pod(rest) {
                let culprit = terms.requirements().find(|one| !self.holds_pod(self.both(set, offers.matching(one))));
                return Err(Rejection::VolumeConflict { claim: (*claim).to_owned(), wanted: culprit.cloned() });
            }
            set = rest;
        }

        Ok(set)
    }

    fn with_min_values(&self, set: Set) -> Narrowed {
        let (market, offers) = (&self.problem.market, &self.problem.market.offers);
        if !self.is_strict() || breadth::tailored(market, set, &self.group.need, |_| true).is_some() {
            return Ok(set);
        }
        let at_sites = offers.sites.iter().map(|site| self.both(set, site.set)).filter(|part| *part != Set::EMPTY);
        let shortfalls = at_sites.filter_map(|part| {
            let fitting: Vec<_> =
                offers.sets.bits(part).iter().filter(|one| fits(&self.group.need, offers.room(*one))).collect();
            breadth::unmet(market, self.pool, &fitting)
        });
        match shortfalls.max_by_key(|(_, _, found)| *found) {
            Some((key, wanted, found)) => Err(Rejection::MinValuesUnmet { key: key.to_owned(), wanted, found }),
            None => Ok(set),
        }
    }

    fn is_strict(&self) -> bool {
        !self.problem.snapshot.policies.relax_min_values && breadth::min_values(self.pool).next().is_some()
    }

    fn within_topology(&self, mut set: Set) -> Narrowed {
        let (problem, counts) = (self.problem, &self.draft.counts);
        let (topology, sets, lanes) = (&problem.topology, &problem.market.offers.sets, problem.lanes(self.group));
        for rule in &self.group.ties.rules {
            let accepted = topology.accepted(counts, rule);
            let is_open = |lane: &&Lane| accepted.holds(topology.count_in(counts, rule, lane));
            let open = if rule.is_met_by_daemons() || (topology.is_per_node(rule) && accepted.holds(Some(0))) {
                set
            } else if topology.is_per_node(rule) {
                Set::EMPTY
            } else {
                lanes.iter().filter(is_open).fold(Set::EMPTY, |open, lane| sets.either(open, lane.offers))
            };
            let rest = rule.narrow(&problem.market, self.both(set, open));
            match rule.objection {
                Objection::Topology(key, broken) if !self.holds_pod(rest) => {
                    let rule = self.refined(rule, key, broken, set);
                    return Err(Rejection::TopologyUnsatisfiable { key: key.to_owned(), rule });
                }
                Objection::Claim(claim) if !self.holds_pod(rest) => {
                    let zone = lanes.iter().find(is_open).and_then(|lane| self.zone_of(lane));
                    let wanted = zone.map(|zone| Requirement::equals(keys::ZONE, zone));
                    return Err(Rejection::VolumeConflict { claim: claim.to_owned(), wanted });
                }
                _ => set = rest,
            }
        }
        self.in_some_lane(set)
    }

    /// For a lane that lies in one zone.
    fn zone_of(&self, lane: &Lane) -> Option<&'a str> {
        let (offers, snapshot) = (&self.problem.market.offers, self.problem.snapshot);
        let offer = offers.sets.bits(lane.offers).iter().next();
        match offer {
            Some(offer) => Some(offers.site(offer).zone),
            None => snapshot.machines[*lane.machines.first()?].facts.label(keys::ZONE),
        }
    }

    /// A node is pinned to one lane, so its types must meet `minValues` within it.
    fn in_some_lane(&self, set: Set) -> Narrowed {
        let lanes = self.problem.lanes(self.group);
        let parts = lanes.iter().map(|lane| self.both(set, lane.offers)).filter(|part| self.holds_pod(*part));
        let either = |a: Narrowed, b: Narrowed| match (a, b) {
            (Ok(a), Ok(b)) => Ok(self.problem.market.offers.sets.either(a, b)),
            (a, b) => a.or(b),
        };
        parts.map(|part| self.with_min_values(part)).reduce(either).unwrap_or(Ok(set))
    }

    fn refined(&self, rule: &Rule<'_>, key: &str, broken: TopologyRule, set: Set) -> TopologyRule {
        let has_key = self.problem.market.offers.matching(&Requirement { key: key.to_owned(), test: Test::Exists });
        let (found, _) = self.problem.topology.domains(&self.draft.counts, rule);
        match rule.bound {
            Bound::AtMost(_) => broken,
            _ if !self.holds_pod(self.both(set, has_key)) => TopologyRule::KeyMissing,
            Bound::Skew { min_domains, .. } if min_domains > 1 && found < min_domains => {
                TopologyRule::MinDomains { wanted: min_domains, found }
            }
            _ => broken,
        }
    }

    fn launchable(&self, set: Set) -> Narrowed {
        if let Some(cause) = &self.pool.not_ready {
            return Err(Rejection::NodePoolNotReady(cause.clone()));
        }
        if let Some(replicas) = self.pool.replicas {
            return Err(self.shortage(STATIC_POOL, replicas.to_string()));
        }
        self.group.batch.fault().map_or(Ok(()), Err)?;
        let (market, snapshot) = (&self.problem.market, self.problem.snapshot);
        let available = self.both(set, market.available);
        if self.holds_pod(available)
            && let Ok(usable) = self.in_some_lane(available)
        {
            return Ok(usable);
        }
        // A failure that somebody must fix is named before a shortage, which passes.
        let outages =
            snapshot.outages.iter().filter(|outage| self.holds_pod(self.both(set, market.offers.covered_by(outage))));
        let Some(outage) = outages.max_by_key(|outage| (outage.kind, &outage.code, std::cmp::Reverse(outage.until)))
        else {
            return Ok(available);
        };
        let refusal = CloudRefusal { code: outage.code.clone(), detail: outage.detail.clone(), retry_at: outage.until };
        Err(match outage.kind {
            OutageKind::NoCapacity => Rejection::NoCapacity(refusal),
            OutageKind::LaunchFailed => Rejection::LaunchFailed(refusal),
        })
    }

    /// Leaves out the reservations that are used up.
    fn in_stock(&self, mut set: Set, strategy: &Strategy) -> Narrowed {
        let (market, ledger) = (&self.problem.market, &self.problem.market.ledger);
        let mut full = Vec::new();
        for (index, cap) in ledger.caps.iter().enumerate().filter(|(_, cap)| ledger.is_stock(cap)) {
            let own = market.counted(cap.account);
            if !strategy.admits(&self.draft.charged, &[], &[(index, Quantity::ONE)])
                && self.holds_pod(self.both(set, own))
            {
                let (id, catalog) = (ledger.accounts[cap.account].source.name(), &self.pool.catalog);
                let total = catalog.reservations.iter().find(|one| one.id == id).and_then(|one| one.total);
                let total = total.map_or(cap.limit.units(), i64::from);
                full.push(format!("{id} ({total} of {total} used)"));
                set = market.offers.sets.except(set, own);
            }
        }
        if full.is_empty() || self.holds_pod(set) {
            Ok(set)
        } else {
            Err(self.shortage(RESERVATION_FULL, full.join(", ")))
        }
    }

    fn shortage(&self, code: &str, detail: String) -> Rejection {
        Rejection::NoCapacity(CloudRefusal { code: code.to_owned(), detail, retry_at: Timestamp::MAX })
    }

    /// The limits that the closest node would pass.
    fn limits(&self, set: Set, strategy: &Strategy) -> Option<Rejection> {
        let (market, need, charged) = (&self.problem.market, &self.group.need, &self.draft.charged);
        let mut deals = Vec::new();
        for part in self.problem.lanes(self.group).iter().map(|lane| self.both(set, lane.offers)) {
            let frontier =
                market.frontier(part, if self.is_strict() { Breadth::MinValues } else { Breadth::Any }, true);
            deals.extend(frontier.holding(need).cloned());
            deals.extend(
                self.is_strict().then(|| breadth::tailored(market, part, need, |_| true)).flatten().map(Rc::new),
            );
        }
        let excess = |&(cap, needed): &(usize, Quantity)| {
            let known = &market.ledger.caps[cap];
            strategy
                .room(cap)
                .map_or(0.0, |room| (charged[cap] + needed - room).as_f64() / (known.used + room).as_f64().max(1e-9))
        };
        let worst = |deal: &Deal| deal.charge.iter().map(excess).fold(0.0, f64::max);
        let closest = deals.iter().min_by(|a, b| worst(a).total_cmp(&worst(b)).then(a.price.cmp(&b.price)))?;
        let passed = closest.charge.iter().filter(|charge| excess(charge) > 0.0);
        let breaches: Vec<Breach> =
            passed.map(|&(cap, needed)| market.ledger.breach(cap, charged[cap], needed)).collect();
        (!breaches.is_empty()).then_some(Rejection::LimitExceeded(breaches))
    }
}
