//! Minds the spread domains that a plan's own nodes add.
//!
//! kube-scheduler counts a zone as soon as any node is there, even one whose taints keep the spread's pods off. Those
//! pods would then stop at `maxSkew` in every other zone, and the nodes that were bought for the rest would stand empty.

use std::rc::Rc;

use super::{
    draft::{Draft, Node},
    expected,
    strategy::Strategy,
};
use crate::scheduling::input::{
    dimensions::fits,
    problem::{Group, Problem},
    sets::Set,
    topology::{Bound, Counts},
};

/// A group, the number of one of its rules, and a domain of that spread.
pub type Added = (usize, usize, u32);

/// The domains that have no node yet, and in which a spread's pods can get none.
pub struct NewDomains {
    /// Each with its offers.
    domains: Vec<(Added, Set)>,
    /// The offers of them all, for each spread that differs in these.
    shunned: Vec<Set>,
}

impl NewDomains {
    pub fn of(problem: &Problem<'_>, counts: &Counts) -> Self {
        let (market, mut found) = (&problem.market, Self { domains: Vec::new(), shunned: Vec::new() });
        for (index, group) in problem.groups.iter().enumerate().filter(|(_, group)| !is_hopeless(problem, group)) {
            for (number, rule) in group.ties.rules.iter().enumerate() {
                let mut all = Set::EMPTY;
                for (domain, offers) in problem.topology.unforeseen(market, counts, rule) {
                    all = market.offers.sets.either(all, offers);
                    found.domains.push(((index, number, domain), offers));
                }
                if all != Set::EMPTY && !found.shunned.contains(&all) {
                    found.shunned.push(all);
                }
            }
        }
        found
    }

    /// Keeps each node out of them if its type is sold elsewhere. Returns those that the other nodes add.
    pub fn avoid(&self, problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy) -> Vec<Added> {
        for shunned in &self.shunned {
            (0..draft.nodes.len()).for_each(|node| keep_out(problem, draft, strategy, node, *shunned));
        }
        let is_added = |offers: &Set| {
            let offers = problem.market.offers.sets.bits(*offers);
            draft.nodes.iter().any(|node| offers.contains(node.deal.offer))
        };
        self.domains.iter().filter(|(_, offers)| is_added(offers)).map(|(added, _)| *added).collect()
    }
}

/// Whether its pods wait, and would whatever the domains are.
fn is_hopeless(problem: &Problem<'_>, group: &Group<'_>) -> bool {
    let free = || problem.hosts.free.chunks(group.need.len()).enumerate();
    let has_room = || free().any(|(machine, free)| fits(&group.need, free) && group.eligible.admits(machine));
    let is_unplaceable = || group.faulty || (group.options == 0 && !has_room());
    !group.ties.rules.is_empty() && is_unplaceable() && group.batch.pods.iter().all(|pod| pod.node_name.is_none())
}

fn keep_out(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, index: usize, shunned: Set) {
    let (market, offers, node) = (&problem.market, &problem.market.offers, &draft.nodes[index]);
    let (own, allowed) = (&node.deal, node.allowed(problem));
    if offers.sets.both(allowed, shunned) == Set::EMPTY {
        return;
    }
    let kept = Node {
        set: offers.sets.except(node.set, shunned),
        kept_to: Some(offers.sets.except(allowed, shunned)),
        ..node.clone()
    };
    let sites = (0..offers.sites.len()).filter(|site| offers.sites[*site].pool == offers.site(own.offer).pool);
    let same_type = sites.filter_map(|site| offers.sibling(own.offer, site));
    let deals = same_type
        .filter(|offer| offers.sets.bits(kept.set).contains(*offer))
        .filter_map(|offer| expected::moved(market, &kept, offer));
    let deals = deals.filter(|deal| strategy.admits(&draft.charged, &own.charge, &deal.charge));
    if let Some(deal) = deals.min_by_key(|deal| (deal.offer != own.offer, deal.price)) {
        draft.nodes[index] = kept;
        draft.set_deal(index, Rc::new(deal));
    }
}

/// Makes the spreads count these domains from the start.
pub fn foresee(problem: &mut Problem<'_>, added: Vec<Added>) {
    for (group, rule, domain) in added {
        if let Bound::Skew { launchable, .. } = &mut problem.groups[group].ties.rules[rule].bound {
            launchable.push(domain);
        }
    }
}
