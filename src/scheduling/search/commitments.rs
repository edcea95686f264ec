//! Turns planned nodes into ones that a commitment has paid for, where that lowers the bill.

use std::{cmp::Reverse, rc::Rc};

use super::{
    draft::{Draft, Node},
    expected,
    strategy::Strategy,
};
use crate::{
    model::{Bill, CapacityType, keys},
    scheduling::input::{problem::Problem, sets::Set},
    units::Price,
};

/// `going` are the machines that the draft replaces.
pub fn use_up(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, going: &[usize]) {
    let (snapshot, market) = (problem.snapshot, &problem.market);
    if snapshot.commitments.is_empty() || draft.nodes.is_empty() {
        return;
    }
    let (offers, sets) = (&market.offers, &market.offers.sets);
    let on_demand = offers.at_sites(|site| site.capacity_type == CapacityType::OnDemand);
    let covered: Vec<_> =
        snapshot.commitments.iter().map(|one| sets.both(on_demand, offers.matching_all(&one.selector))).collect();
    let cover = |offer: usize| -> Vec<usize> {
        (0..covered.len()).filter(|index| sets.bits(covered[*index]).contains(offer)).collect()
    };

    let mut bill = Bill::of(snapshot);
    for facts in going.iter().map(|machine| &snapshot.machines[*machine].facts).filter(|facts| facts.leaving.is_none())
    {
        bill.remove(facts);
    }
    draft.nodes.iter().for_each(|node| bill.enter(cover(node.deal.offer), node.deal.price));

    // Small nodes come last, to fill what the large ones leave.
    let mut order: Vec<_> = (0..draft.nodes.len()).collect();
    order.sort_by_key(|index| Reverse(draft.nodes[*index].deal.price));
    for index in order {
        let own = Rc::clone(&draft.nodes[index].deal);
        bill.enter(cover(own.offer), Price::ZERO - own.price);
        if bill.idle() > Price::ZERO {
            let added = |offer, price| bill.clone().add(cover(offer), price);
            let peers = peers(problem, &draft.nodes[index], strategy);
            let deals = covered.iter().filter_map(|covered| {
                let node = Node { set: sets.both(peers, *covered), ..draft.nodes[index].clone() };
                let ranked = market.by_price(node.set);
                let zone = offers.site(own.offer).zone;
                let deals = ranked.iter().filter_map(|offer| expected::moved(market, &node, *offer));
                let mut deals =
                    deals.filter(|deal| strategy.admits(&draft.charged, &own.charge, &deal.charge)).peekable();
                let lowest = deals.peek()?.price;
                let deal = deals
                    .take_while(|deal| deal.price == lowest)
                    .min_by_key(|deal| offers.site(deal.offer).zone != zone)?;
                Some((added(deal.offer, deal.price), deal, node.set))
            });
            let best = deals.min_by_key(|(added, deal, _)| (*added, deal.price));
            let as_planned = (added(own.offer, own.price), own.price);
            if let Some((_, deal, set)) =
                best.filter(|(added, deal, _)| (*added, deal.price) <= as_planned && *added < deal.price)
            {
                draft.set_deal(index, Rc::new(deal));
                (draft.nodes[index].set, draft.nodes[index].kept_to) = (set, Some(set));
            }
        }
        let deal = &draft.nodes[index].deal;
        bill.enter(cover(deal.offer), deal.price);
    }
}

/// The offers that differ from the node's in nothing that ranks above price, the capacity type aside.
fn peers(problem: &Problem<'_>, node: &Node, strategy: &Strategy) -> Set {
    let (market, own) = (&problem.market, node.deal.offer);
    let (offers, sets) = (&market.offers, &market.offers.sets);
    let (home, pool) = (offers.site(own), offers.pool(own));
    let alike = offers.at_sites(|site| {
        let other = &problem.snapshot.pools[site.pool];
        let is_equal =
            other.weight == pool.weight && other.taints == pool.taints && other.replicas.or(pool.replicas).is_none();
        (site.pool == home.pool || is_equal) && site.custom.get(keys::TENANCY) == home.custom.get(keys::TENANCY)
    });
    let open = sets.except(sets.both(sets.both(node.allowed(problem), alike), market.available), strategy.barred);
    if sets.bits(market.exotic).contains(own) { open } else { sets.except(open, market.exotic) }
}
