//! Every node that could be launched, numbered so that constraints become sets.

use std::{cell::RefCell, ops::Range, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use super::volumes::local::wide_storage;
use super::volumes::{Tracked, Volumes};
use super::{
    custom_labels::{self, Interest},
    dimensions::{self, Dimensions},
    sets::{Set, Sets},
    shelves::Shelf,
};
use crate::model::{PodShape, Test};
use crate::{
    model::{
        CapacityType, InstanceType, Labels, NodeTerms, Outage, OutageScope, Pool, Requirement, Selector, Snapshot,
        Taint, Toleration, keys,
    },
    units::Price,
};

/// Stands for a name that no selector can list.
pub const UNBORN: &str = "\0";

/// A pool with one choice of zone, capacity type and custom labels.
pub struct Site<'a> {
    pub pool: usize,
    pub zone: &'a str,
    pub capacity_type: CapacityType,
    /// With its tenancy, partition or reservation, where it is given one. Shared by the sites that one claim can span.
    pub custom: Rc<Labels>,
    /// All that do not come from the instance type.
    labels: Labels,
    /// In order of `kind`.
    pub offers: Range<usize>,
    pub set: Set,
}

/// An instance type at a site.
pub struct Offer<'a> {
    pub site: usize,
    /// The type's place in its pool's catalog.
    pub kind: usize,
    pub instance_type: &'a Arc<InstanceType>,
    pub price: Price,
}

pub struct Offers<'a> {
    pub snapshot: &'a Snapshot,
    pub sets: Sets,
    pub sites: Vec<Site<'a>>,
    pub all: Vec<Offer<'a>>,
    pub everything: Set,
    /// By pool.
    pub pools: Vec<Set>,
    /// By DaemonSet, the offers that it would run on.
    pub daemons: Vec<Set>,
    width: usize,
    /// After DaemonSets, so negative where they do not fit.
    rooms: Vec<i64>,
    matching: RefCell<FxHashMap<Requirement, Set>>,
}

impl<'a> Offers<'a> {
    pub fn new(snapshot: &'a Snapshot, dimensions: &Dimensions<'_>, interest: &Interest<'_>) -> Self {
        let mut offers = Self {
            snapshot,
            sets: Sets::new(),
            sites: Vec::new(),
            all: Vec::new(),
            everything: Set::EMPTY,
            pools: Vec::new(),
            daemons: Vec::new(),
            width: dimensions.count(),
            rooms: Vec::new(),
            matching: RefCell::default(),
        };
        for (index, pool) in snapshot.pools.iter().enumerate() {
            let first = offers.all.len();
            if interest.has_buyers {
                offers.add_pool(index, pool, dimensions, interest);
            }
            offers.pools.push(offers.sets.of(first..offers.all.len()));
        }
        offers.everything = offers.sets.of(0..offers.all.len());
        for daemon in &snapshot.daemons {
            let runs_on =
                offers.sets.both(offers.matching_any(&daemon.node_terms), offers.tolerated(&daemon.tolerations));
            let need = dimensions.need(&daemon.requests, &Volumes::default());
            let devices: Vec<_> = (0..dimensions.resources.len())
                .filter(|one| need[*one] > 0 && keys::is_extended(dimensions.resources[*one]))
                .collect();
            for offer in offers.sets.bits(runs_on).iter() {
                let room = &mut offers.rooms[offer * offers.width..][..offers.width];
                dimensions::add(room, &need, -1);
                // Where a device is lacking, at worst the DaemonSet's own pod stays pending.
                devices.iter().for_each(|device| room[*device] = room[*device].max(0));
            }
            offers.daemons.push(runs_on);
        }
        offers
    }

    fn add_pool(&mut self, index: usize, pool: &'a Pool, dimensions: &Dimensions<'_>, interest: &Interest<'_>) {
        // A template label that the offering decides can only select offerings.
        let fixed = pool.labels.iter().filter(|(key, _)| !custom_labels::is_custom(pool, key));
        let fixed: Vec<_> = fixed.map(|(key, value)| Requirement::equals(key, value)).collect();
        let (of_site, of_type): (Vec<_>, Vec<_>) = pool
            .requirements
            .0
            .iter()
            .chain(&fixed)
            .partition(|one| keys::is_chosen_at_launch(&one.key) || custom_labels::is_custom(pool, &one.key));
        let shelf = Shelf::of(&pool.catalog, of_type.into_iter().cloned().collect(), dimensions);
        let (types, now) = (&pool.catalog.instance_types, self.snapshot.now);

        for custom in custom_labels::variants(pool, interest).into_iter().map(Rc::new) {
            let (reserved, open): (Vec<_>, Vec<_>) =
                shelf.places.iter().partition(|((_, bought), _)| *bought == CapacityType::Reserved);
            let open = open.into_iter().map(|(place, kinds)| (place, kinds.as_slice(), Rc::clone(&custom)));
            // Each reservation is a site of one type, which no claim leaves.
            let reserved = reserved.into_iter().flat_map(|(place, kinds)| {
                let own = pool.catalog.reservations.iter().filter(|one| one.zone == place.0 && one.takes_launches(now));
                own.filter_map(|one| {
                    let position = kinds.iter().position(|(kind, _)| types[*kind].name == one.instance_type)?;
                    Some((position, Rc::new(custom.as_ref().clone().into_iter().chain(one.labels()).collect())))
                })
                .map(move |(position, labels)| (place, &kinds[position..=position], labels))
            });
            for ((zone, capacity_type), kinds, custom) in open.chain(reserved) {
                let labels = site_labels(pool, &custom, zone, *capacity_type);
                let mut offerings = kinds.first().into_iter().flat_map(|(kind, _)| &types[*kind].offerings);
                let zone = offerings.find(|offering| offering.zone == *zone).map(|offering| offering.zone.as_str());
                let Some(zone) = zone.filter(|_| of_site.iter().all(|one| one.matches(&labels))) else { continue };
                let offers = self.all.len()..self.all.len() + kinds.len();
                for &(kind, price) in kinds {
                    let instance_type = &types[kind];
                    self.all.push(Offer { site: self.sites.len(), kind, instance_type, price });
                    self.rooms.extend_from_slice(shelf.allocatable(kind));
                    let limit = |driver: &str| dimensions.expected_attach_limit(driver, &instance_type.name);
                    self.rooms.extend(dimensions.volume_room(limit, |_| None));
                }
                let set = self.sets.of(offers.clone());
                self.sites.push(Site { pool: index, zone, capacity_type: *capacity_type, custom, labels, offers, set });
            }
        }
    }

    pub fn site(&self, offer: usize) -> &Site<'a> {
        &self.sites[self.all[offer].site]
    }

    pub fn pool(&self, offer: usize) -> &'a Pool {
        &self.snapshot.pools[self.site(offer).pool]
    }

    pub fn room(&self, offer: usize) -> &[i64] {
        &self.rooms[offer * self.width..][..self.width]
    }

    pub fn label(&self, offer: usize, key: &str) -> Option<&str> {
        self.site(offer).labels.get(key).map(String::as_str).or_else(|| self.all[offer].instance_type.label(key))
    }

    /// The same instance type at another site of the same pool.
    pub fn sibling(&self, offer: usize, site: usize) -> Option<usize> {
        let range = self.sites[site].offers.clone();
        let found = self.all[range.clone()].binary_search_by_key(&self.all[offer].kind, |other| other.kind);
        found.ok().map(|position| range.start + position)
    }

    pub fn at_sites(&self, wanted: impl Fn(&Site<'a>) -> bool) -> Set {
        self.sets.of(self.sites.iter().filter(|site| wanted(site)).flat_map(|site| site.offers.clone()))
    }

    pub fn of_pools(&self, wanted: impl Fn(&Pool) -> bool) -> Set {
        let pools = self.snapshot.pools.iter().zip(&self.pools).filter(|(pool, _)| wanted(pool));
        pools.fold(Set::EMPTY, |set, (_, pool)| self.sets.either(set, *pool))
    }

    pub fn matching(&self, requirement: &Requirement) -> Set {
        if let Some(known) = self.matching.borrow().get(requirement) {
            return *known;
        }
        let Requirement { key, test } = requirement;
        let mut members = Vec::new();
        let mut verdicts = vec![Vec::new(); self.pools.len()];
        for site in &self.sites {
            match site.labels.get(key) {
                Some(value) if test.admits(Some(value)) => members.extend(site.offers.clone()),
                Some(_) => {}
                None => {
                    let kinds = &self.snapshot.pools[site.pool].catalog.instance_types;
                    let verdicts = &mut verdicts[site.pool];
                    verdicts.resize(kinds.len(), None);
                    members.extend(site.offers.clone().filter(|offer| {
                        let kind = self.all[*offer].kind;
                        *verdicts[kind].get_or_insert_with(|| test.admits(kinds[kind].label(key)))
                    }));
                }
            }
        }
        let set = self.sets.of(members);
        self.matching.borrow_mut().insert(requirement.clone(), set);
        set
    }

    pub fn matching_all(&self, selector: &Selector) -> Set {
        selector.0.iter().fold(self.everything, |set, requirement| self.sets.both(set, self.matching(requirement)))
    }

    pub fn matching_any(&self, terms: &NodeTerms) -> Set {
        terms.0.iter().fold(Set::EMPTY, |set, term| self.sets.either(set, self.matching_all(term)))
    }

    /// The offers that would draw on shared storage which has no room for the volume.
    pub fn short_of(&self, volume: Tracked<'_>) -> Set {
        let (mut full, mut roomy) = (Set::EMPTY, Set::EMPTY);
        for capacity in wide_storage(&self.snapshot.storage, volume.class) {
            let set = if capacity.holds(volume.size) { &mut roomy } else { &mut full };
            *set = self.sets.either(*set, self.matching_all(&capacity.nodes));
        }
        self.sets.except(full, roomy)
    }

    pub fn exotic(&self) -> Set {
        let mut verdicts = FxHashMap::default();
        let types = self.all.iter().map(|offer| offer.instance_type).enumerate();
        self.sets.of(types
            .filter(|(_, one)| *verdicts.entry(Arc::as_ptr(one)).or_insert_with(|| one.is_exotic()))
            .map(|(offer, _)| offer))
    }

    /// The offers whose GPU is only a slice of one, where neither the pod nor the pool has asked for such a type.
    pub fn unasked_slices(&self, shape: &PodShape) -> Set {
        let asks = |one: &Requirement| match one.key.as_str() {
            keys::INSTANCE_FAMILY | keys::INSTANCE_TYPE => matches!(one.test, Test::In(_)),
            keys::GPU_COUNT | keys::GPU_MEMORY => matches!(one.test, Test::In(_) | Test::AtLeast(_) | Test::AtMost(_)),
            _ => false,
        };
        // A static pool's node is bought for pods that are not known yet.
        let is_stand_in = shape.host_ports.iter().any(|port| port.protocol == UNBORN);
        if !(shape.requests.contains(keys::NVIDIA_GPU) || is_stand_in) || shape.node_terms.requirements().any(asks) {
            return Set::EMPTY;
        }
        let slices = self.sets.bits(self.matching(&Requirement::equals(keys::GPU_COUNT, "0")));
        self.sets.of(slices.iter().filter(|offer| {
            let pool = self.pool(*offer);
            !pool.requirements.0.iter().any(asks)
                && !pool.catalog.overlaid_gpus.contains(&self.all[*offer].instance_type.name)
        }))
    }

    pub fn tolerated(&self, tolerations: &[Toleration]) -> Set {
        self.without_taints(|taint| taint.is_hard() && !taint.is_tolerated_by(tolerations))
    }

    pub fn without_taints(&self, repels: impl Fn(&Taint) -> bool) -> Set {
        let tainted = self.snapshot.pools.iter().zip(&self.pools).filter(|(pool, _)| pool.taints.iter().any(&repels));
        tainted.fold(self.everything, |set, (_, pool)| self.sets.except(set, *pool))
    }

    /// The offers that an outage holds back just now.
    pub fn covered_by(&self, outage: &Outage) -> Set {
        self.sets
            .both(self.in_scope(&outage.scope), self.of_pools(|pool| outage.holds_for(&pool.name, self.snapshot.now)))
    }

    pub fn in_scope(&self, scope: &OutageScope) -> Set {
        let mut members = Vec::new();
        for site in &self.sites {
            let covers = |name: &str| scope.covers(name, site.zone, site.capacity_type);
            members.extend(site.offers.clone().filter(|offer| covers(&self.all[*offer].instance_type.name)));
        }
        self.sets.of(members)
    }
}

/// The labels that every node of a pool gets, whatever its offering.
pub fn pool_labels(pool: &Pool) -> Labels {
    let labels = [
        (keys::NODE_POOL, pool.name.as_str()),
        (keys::NODE_CLASS, &pool.class),
        (keys::REGISTERED, "true"),
        (keys::INITIALIZED, "true"),
        (keys::HOSTNAME, UNBORN),
        (keys::NODE_NAME_FIELD, UNBORN),
    ];
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn site_labels(pool: &Pool, custom: &Labels, zone: &str, capacity_type: CapacityType) -> Labels {
    let mut labels = custom.clone();
    labels.extend(pool_labels(pool));
    labels.entry(keys::TENANCY.to_owned()).or_insert_with(|| keys::DEFAULT_TENANCY.to_owned());
    labels.insert(keys::ZONE.to_owned(), zone.to_owned());
    labels.insert(keys::CAPACITY_TYPE.to_owned(), capacity_type.as_str().to_owned());
    labels.extend(pool.catalog.zone_id(zone).map(|id| (keys::ZONE_ID.to_owned(), id.to_owned())));
    labels
}
