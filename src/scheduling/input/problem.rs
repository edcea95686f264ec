//! Everything about a snapshot that stays the same while pods are placed.

use std::borrow::Cow;
use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{
    batches::{Batch, batches},
    custom_labels::Interest,
    dimensions::{Dimensions, fits, most_of},
    disjoint_sets::DisjointSets,
    eligibility::{Eligibilities, Eligibility, Filter},
    hosts::Hosts,
    market::Market,
    offers::Offers,
    sets::Set,
    topology::{self, Applicant, Lane, Lanes, Ties, Topology},
};
use crate::model::{NotReady, Pod, PodShape, Snapshot, Workload};

const LONGEST_SHORTLIST: usize = 256;

/// By lane: machines among which are all that have room for a pod, and the place of the first that has.
pub type Shortlists = Rc<[(Rc<[usize]>, usize)]>;

/// A batch of pods, and what is known of where they can go.
pub struct Group<'a> {
    pub batch: Batch<'a>,
    pub need: Vec<i64>,
    pub eligible: Rc<Eligibility<'a>>,
    pub ties: Ties<'a>,
    /// The offers without a PreferNoSchedule taint that it does not tolerate.
    pub welcome: Set,
    /// At how many sites it could get a node.
    pub options: usize,
    /// The sum of its shares of the most that any offer has of each resource.
    pub size: f64,
    /// Shared by the groups that affinities tie to the same nodes.
    pub circle: Option<usize>,
    pub faulty: bool,
}

impl Group<'_> {
    /// What one pod takes of a node. `is_attached` says, by tally, whether the node has a claim's volume already.
    pub fn need_beside(&self, is_attached: impl Fn(usize) -> bool) -> Cow<'_, [i64]> {
        let mut need = Cow::from(&self.need);
        for (_, dimension) in self.ties.attachments.iter().filter(|(tally, _)| is_attached(*tally)) {
            need.to_mut()[*dimension] -= 1;
        }
        need
    }
}

pub struct Problem<'a> {
    pub snapshot: &'a Snapshot,
    pub dimensions: Dimensions<'a>,
    pub market: Market<'a>,
    pub hosts: Hosts<'a>,
    pub topology: Topology<'a>,
    pub groups: Vec<Group<'a>>,
    /// The work done so far, which bounds searches in place of a clock.
    pub work: Cell<u64>,
    /// By pool, why it has no offers.
    pub barren: RefCell<FxHashMap<&'a str, NotReady>>,
    workload_hosts: OnceCell<FxHashMap<(&'a String, &'a Workload), Vec<usize>>>,
    shortlists: RefCell<FxHashMap<(*const Lane, Vec<i64>), Shortlists>>,
}

impl<'a> Problem<'a> {
    pub fn new(snapshot: &'a Snapshot, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let batches = batches(pods, snapshot);
        let dimensions = Dimensions::new(snapshot, &batches);
        let market = Market::new(Offers::new(snapshot, &dimensions, &Interest::of(snapshot, &batches)));
        let mut hosts = if market.offers.all.is_empty() && batches.is_empty() {
            Hosts::default()
        } else {
            Hosts::new(snapshot, &dimensions)
        };

        let eligibilities = Eligibilities::default();
        let eligibility_of = |batch: &Batch<'a>| {
            let places = batch.volumes.places.iter().map(|(_, terms)| *terms);
            let terms = places.chain([&batch.shape.node_terms]).cloned().collect();
            eligibilities.of(
                &market.offers,
                Filter {
                    terms,
                    tolerations: Some(&batch.shape.tolerations),
                    volumes: batch.volumes.tracked.clone(),
                    barred: market.offers.unasked_slices(batch.shape),
                },
            )
        };
        let need_of = |batch: &Batch<'a>| dimensions.need(&batch.shape.requests, &batch.volumes);
        let basics: Vec<_> = batches.iter().map(|batch| (eligibility_of(batch), need_of(batch))).collect();
        let applicants: Vec<_> = batches
            .iter()
            .zip(&basics)
            .map(|(batch, (eligible, need))| Applicant {
                shape: batch.shape,
                allowed: eligible.offers,
                need,
                shared_claims: &batch.volumes.shared,
                common_claims: batch
                    .volumes
                    .common
                    .iter()
                    .filter_map(|(claim, driver)| Some((*claim, dimensions.of_driver(driver)?)))
                    .collect(),
            })
            .collect();
        let (topology, ties) =
            topology::compile(&market, &eligibilities, std::mem::take(&mut hosts.awaited), &applicants);

        let largest = most_room(&market.offers, market.offers.everything);
        let mut sites = FxHashMap::default();
        let circles = circles(&topology, &ties);
        let groups = batches.into_iter().zip(basics).zip(ties).zip(circles).map(
            |(((batch, (eligible, need)), ties), circle)| {
                let rooms = sites.entry(eligible.offers).or_insert_with(|| rooms_by_site(&market, eligible.offers));
                let tolerations = &batch.shape.tolerations;
                Group {
                    welcome: market.offers.without_taints(|taint| !taint.is_tolerated_by(tolerations)),
                    options: rooms.iter().filter(|room| fits(&need, room)).count(),
                    size: need.iter().zip(&largest).map(|(need, most)| *need as f64 / *most.max(&1) as f64).sum(),
                    faulty: batch.fault().is_some(),
                    circle,
                    batch,
                    need,
                    eligible,
                    ties,
                }
            },
        );
        let groups = groups.collect();
        Self {
            snapshot,
            dimensions,
            market,
            hosts,
            topology,
            groups,
            work: Cell::new(0),
            barren: RefCell::default(),
            workload_hosts: OnceCell::new(),
            shortlists: RefCell::default(),
        }
    }

    /// The machine that an unbound pod is nominated for, if that takes pods.
    pub fn nominated_machine(&self, pod: &Pod) -> Option<usize> {
        let name = pod.nominated_node.as_deref().filter(|_| pod.node_name.is_none())?;
        self.snapshot.machine_index(name).filter(|index| self.snapshot.machines[*index].facts.takes_pods())
    }

    /// The machines that stay and run pods of a workload.
    pub fn hosts_of(&self, (namespace, workload): (&'a String, &'a Workload)) -> &[usize] {
        let index = self.workload_hosts.get_or_init(|| {
            let mut by_shape = FxHashMap::<_, (&PodShape, Vec<usize>)>::default();
            for (index, machine) in
                self.snapshot.machines.iter().enumerate().filter(|(_, machine)| machine.facts.leaving.is_none())
            {
                for pod in machine.pods.iter().filter(|pod| pod.deletion.is_none()) {
                    by_shape.entry(Arc::as_ptr(&pod.shape)).or_insert((&pod.shape, Vec::new())).1.push(index);
                }
            }
            let mut all = FxHashMap::<_, Vec<_>>::default();
            for (shape, machines) in by_shape.into_values() {
                if let Some(workload) = &shape.workload {
                    all.entry((&shape.namespace, workload)).or_default().extend(machines);
                }
            }
            all
        });
        index.get(&(namespace, workload)).map(Vec::as_slice).unwrap_or_default()
    }

    pub fn spend(&self, work: u64) {
        self.work.set(self.work.get() + work);
    }

    /// Spares each of many questions a walk over machines that are full.
    pub fn shortlists(&self, group: &Group<'_>, lanes: &Lanes) -> Shortlists {
        let width = group.need.len();
        let least = group.need_beside(|_| true);
        let has_room = |machine: &usize| fits(&least, &self.hosts.free[machine * width..][..width]);
        let shortlist = |lane: &Lane| {
            let few: Vec<_> = lane.machines.iter().copied().filter(has_room).take(LONGEST_SHORTLIST).collect();
            if few.len() < LONGEST_SHORTLIST {
                return (few.into(), 0);
            }
            (Rc::clone(&lane.machines), lane.machines.iter().position(has_room).unwrap_or(0))
        };
        let mut known = self.shortlists.borrow_mut();
        Rc::clone(
            known.entry((lanes.as_ptr(), least.to_vec())).or_insert_with(|| lanes.iter().map(shortlist).collect()),
        )
    }

    pub fn lanes(&self, group: &Group<'_>) -> Lanes {
        self.topology.lanes(&self.market, &self.hosts.order, &group.ties)
    }
}

fn rooms_by_site(market: &Market<'_>, set: Set) -> Vec<Vec<i64>> {
    let offers = &market.offers;
    let usable = offers.sets.both(set, market.available);
    let parts = offers.sites.iter().map(|site| offers.sets.both(usable, site.set));
    parts.filter(|part| *part != Set::EMPTY).map(|part| most_room(offers, part)).collect()
}

fn most_room(offers: &Offers<'_>, set: Set) -> Vec<i64> {
    most_of(offers.sets.bits(set).iter().map(|offer| offers.room(offer)))
}

/// For each of the pods, the circle of those that affinities tie to the same nodes, if it is in one.
fn circles(topology: &Topology<'_>, all: &[Ties<'_>]) -> Vec<Option<usize>> {
    let attracting = |ties: &Ties<'_>| -> Vec<usize> {
        let tallies = ties.counted_in.iter().copied().chain(ties.all_rules().map(|rule| rule.tally));
        tallies.filter(|tally| topology.tallies[*tally].attracts).collect()
    };
    let tallies: Vec<_> = all.iter().map(attracting).collect();
    let mut joined = DisjointSets::new(topology.tallies.len());
    tallies.iter().for_each(|own| joined.join(own));
    tallies.iter().map(|own| Some(joined.root(*own.first()?))).collect()
}
