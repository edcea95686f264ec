//! Turns planned nodes into claims that leave the cloud as much choice as pods and limits allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use super::{
    NewNode, Placement,
    board::{Board, Node},
    breadth,
    dimensions::fits,
    market::{Charge, larger, share_of},
    problem::Problem,
    sets::Bits,
    terms::Terms,
};
use crate::{
    model::{Pod, Snapshot},
    units::{Quantity, Resources},
};

/// As many as one launch request takes.
const MOST_CANDIDATES: usize = 60;

/// Hands out each group's pods in order.
pub(super) struct Roster<'a>(BTreeMap<usize, std::vec::IntoIter<&'a Arc<Pod>>>);

impl<'a> Roster<'a> {
    pub fn new(groups: impl IntoIterator<Item = (usize, Vec<&'a Arc<Pod>>)>) -> Self {
        Self(groups.into_iter().map(|(group, pods)| (group, pods.into_iter())).collect())
    }

    pub fn take(&mut self, group: usize, count: u32) -> Vec<Arc<Pod>> {
        self.0.get_mut(&group).into_iter().flatten().take(count as usize).cloned().collect()
    }
}

pub(super) fn placements(board: &Board, roster: &mut Roster<'_>) -> Vec<Placement> {
    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    for &(machine, group) in &board.on_machines {
        by_machine.entry(machine).or_default().extend(roster.take(group, 1));
    }
    by_machine.into_iter().map(|(machine, pods)| Placement { machine, pods }).collect()
}

/// One for each of the board's nodes, in order. `terms` must enforce every cap.
pub(super) fn new_nodes(problem: &Problem<'_>, board: &Board, terms: &Terms, roster: &mut Roster<'_>) -> Vec<NewNode> {
    let offers = &problem.market.offers;
    let mut charged = board.charged.clone();
    let mut names = Names::new(problem.snapshot);
    let claim = |node: &Node| {
        let (expected, site, pool) =
            (&offers.all[node.deal.offer], offers.site(node.deal.offer), offers.pool(node.deal.offer));
        let Widest { sites, candidates } = Choice::widest(problem, node, terms, &mut charged);
        let sites = || sites.iter().map(|site| &offers.sites[*site]);
        let mut requests = Resources::default();
        for (seat, count) in &node.pods {
            requests.add_times(&problem.groups[seat.group].batch.shape.requests, *count);
        }
        for (daemon, runs_on) in problem.snapshot.daemons.iter().zip(&offers.daemons) {
            let runs_on = offers.sets.bits(*runs_on);
            if candidates.iter().all(|offer| runs_on.contains(*offer)) {
                requests.add(&daemon.requests);
            }
        }
        NewNode {
            name: names.next(&pool.name),
            pool: pool.name.clone(),
            pods: node.pods.iter().flat_map(|(seat, count)| roster.take(seat.group, *count)).collect(),
            instance_type: Arc::clone(expected.instance_type),
            zone: site.zone.to_owned(),
            capacity_type: site.capacity_type,
            price: expected.price,
            candidates: candidates.iter().map(|offer| Arc::clone(offers.all[*offer].instance_type)).collect(),
            zones: sites().map(|site| site.zone).collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect(),
            capacity_types: sites().map(|site| site.capacity_type).collect::<BTreeSet<_>>().into_iter().collect(),
            labels: site.custom.as_ref().clone(),
            requests,
            min_values_relaxed: breadth::unmet(&problem.market, pool, &candidates).is_some(),
            spills: Vec::new(),
        }
    };
    board.nodes.iter().map(claim).collect()
}

struct Names<'a> {
    snapshot: &'a Snapshot,
    numbers: BTreeMap<&'a str, std::ops::RangeFrom<usize>>,
}

impl<'a> Names<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, numbers: BTreeMap::new() }
    }

    /// Skips the names that machines have.
    fn next(&mut self, pool: &'a str) -> String {
        let mut names = self.numbers.entry(pool).or_insert(0..).map(|number| format!("{pool}-{number}"));
        let machines = &self.snapshot.machines;
        names
            .find(|name| machines.binary_search_by(|machine| machine.facts.name.cmp(name)).is_err())
            .unwrap_or_default()
    }
}

/// The sites and instance types of one claim. The cloud may pick any of the types at any of the sites.
struct Choice<'c, 'a> {
    problem: &'c Problem<'a>,
    node: &'c Node,
    terms: &'c Terms,
    charged: &'c [Quantity],
    allowed: Rc<Bits>,
    sites: Vec<usize>,
    /// The offers at the expected site, cheapest first.
    candidates: Vec<usize>,
    /// For the largest of them all.
    charge: Charge,
}

impl<'c, 'a> Choice<'c, 'a> {
    /// Starts from the node's deal, and adds what it takes beyond that to `charged`.
    fn widest(problem: &'c Problem<'a>, node: &'c Node, terms: &'c Terms, charged: &mut [Quantity]) -> Widest {
        let (market, deal) = (&problem.market, &node.deal);
        let (offers, home) = (&market.offers, market.offers.all[deal.offer].site);
        let allowed = node.allowed(problem);
        let mut choice = Choice {
            problem,
            node,
            terms,
            charged,
            allowed: offers.sets.bits(allowed),
            sites: vec![home],
            candidates: [&[deal.offer], deal.companions.as_slice()].concat(),
            charge: deal.charge.clone(),
        };
        choice.widen_sites(home);
        let on_offer = offers.sets.both(offers.sets.both(allowed, offers.sites[home].set), market.available);
        for &offer in market.by_price(on_offer).iter().filter(|offer| offers.all[**offer].price >= deal.price) {
            if choice.candidates.len() >= MOST_CANDIDATES {
                break;
            }
            if fits(&node.load, offers.room(offer)) && !choice.candidates.contains(&offer) {
                let sites = std::mem::take(&mut choice.sites);
                if choice.admit(&[offer], &sites) {
                    choice.candidates.push(offer);
                }
                choice.sites = sites;
            }
        }
        let Choice { sites, mut candidates, charge, .. } = choice;
        charge.iter().for_each(|&(cap, amount)| charged[cap] = charged[cap] + amount - share_of(&deal.charge, cap));
        candidates[1..].sort_by_key(|offer| (offers.all[*offer].price, *offer));
        Widest { sites, candidates }
    }

    /// Adds the other zones, and then on-demand as a fallback for spot.
    fn widen_sites(&mut self, home: usize) {
        let offers = &self.problem.market.offers;
        let own = &offers.sites[home];
        let is_kin = |site: &usize| Rc::ptr_eq(&offers.sites[*site].custom, &own.custom);
        let kin: Vec<_> =
            (0..home).rev().take_while(is_kin).chain((home + 1..offers.sites.len()).take_while(is_kin)).collect();
        let types = self.candidates.clone();
        for &site in kin.iter().filter(|site| offers.sites[**site].capacity_type == own.capacity_type) {
            let is_useful = offers.sites[site].offers.clone().any(|offer| self.would_do(offer));
            if is_useful && self.admit(&types, &[site]) {
                self.sites.push(site);
            }
        }
        let zones: Vec<_> = self.sites.iter().map(|site| offers.sites[*site].zone).collect();
        let is_fallback = |site: &usize| {
            offers.sites[*site].capacity_type > own.capacity_type && zones.contains(&offers.sites[*site].zone)
        };
        let fallbacks: Vec<_> = kin.into_iter().filter(is_fallback).collect();
        let is_useful =
            fallbacks.iter().any(|site| offers.sites[*site].offers.clone().any(|offer| self.would_do(offer)));
        if is_useful && self.admit(&types, &fallbacks) {
            self.sites.extend(fallbacks);
        }
    }

    fn would_do(&self, offer: usize) -> bool {
        self.allowed.contains(offer) && fits(&self.node.load, self.problem.market.offers.room(offer))
    }

    /// Whether each of the types would do at each of the sites that offers it. If so, the charge grows to cover them.
    fn admit(&mut self, types: &[usize], sites: &[usize]) -> bool {
        let (market, deal) = (&self.problem.market, &self.node.deal);
        let mut charge = self.charge.clone();
        for offer in types.iter().flat_map(|one| sites.iter().filter_map(|site| market.offers.sibling(*one, *site))) {
            let own = market.charge(offer);
            let is_modest = |&(cap, amount): &(usize, Quantity)| {
                let expected = market.amount(deal.offer, cap);
                amount <= (expected + expected).max(share_of(&deal.charge, cap))
            };
            if !self.would_do(offer) || !own.iter().all(is_modest) {
                return false;
            }
            charge = larger(&charge, &own);
        }
        let admitted = self.terms.admits(self.charged, &deal.charge, &charge);
        if admitted {
            self.charge = charge;
        }
        admitted
    }
}

struct Widest {
    sites: Vec<usize>,
    candidates: Vec<usize>,
}
