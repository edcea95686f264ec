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
use crate::scheduling::input::{problem::Problem, sets::Set, topology::Bound};

/// A group, the number of one of its rules, and a domain of that spread.
pub type Added = (usize, usize, u32);

/// Keeps each node out of such domains if that costs nothing. Returns the domains that the other nodes add.
pub fn avoid(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy) -> Vec<Added> {
    let (market, sets) = (&problem.market, &problem.market.offers.sets);
    let mut unforeseen = Vec::new();
    for (index, group) in problem.groups.iter().enumerate().filter(|_| !draft.nodes.is_empty()) {
        for (number, rule) in group.ties.rules.iter().enumerate() {
            let domains = problem.topology.unforeseen(market, &draft.counts, rule);
            unforeseen.extend(domains.into_iter().map(|(domain, offers)| ((index, number, domain), offers)));
        }
    }
    let shunned = unforeseen.iter().fold(Set::EMPTY, |all, (_, offers)| sets.either(all, *offers));
    let mut stuck = Vec::new();
    for index in (0..draft.nodes.len()).filter(|_| shunned != Set::EMPTY) {
        let (node, own) = (&draft.nodes[index], Rc::clone(&draft.nodes[index].deal));
        let allowed = node.allowed(problem);
        if sets.both(allowed, shunned) == Set::EMPTY {
            continue;
        }
        let kept =
            Node { set: sets.except(node.set, shunned), kept_to: Some(sets.except(allowed, shunned)), ..node.clone() };
        let same_type = (0..market.offers.sites.len())
            .filter(|site| market.offers.sites[*site].pool == market.offers.site(own.offer).pool)
            .filter_map(|site| market.offers.sibling(own.offer, site));
        let is_as_good =
            |offer: &usize| sets.bits(kept.set).contains(*offer) && market.offers.all[*offer].price <= own.price;
        let mut deals = [own.offer]
            .into_iter()
            .chain(same_type)
            .filter(is_as_good)
            .filter_map(|offer| expected::moved(market, &kept, offer));
        match deals.find(|deal| strategy.admits(&draft.charged, &own.charge, &deal.charge)) {
            Some(deal) => {
                draft.nodes[index] = kept;
                draft.set_deal(index, Rc::new(deal));
            }
            None => stuck.push(own.offer),
        }
    }
    unforeseen.retain(|(_, offers)| stuck.iter().any(|offer| sets.bits(*offers).contains(*offer)));
    unforeseen.into_iter().map(|(added, _)| added).collect()
}

/// Makes the spreads count these domains from the start.
pub fn foresee(problem: &mut Problem<'_>, added: Vec<Added>) {
    for (group, rule, domain) in added {
        if let Bound::Skew { launchable, .. } = &mut problem.groups[group].ties.rules[rule].bound {
            launchable.push(domain);
        }
    }
}
