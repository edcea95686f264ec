//! The offers and machines that a combination of selectors and tolerations allows.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
};

use rustc_hash::FxHashMap;

use super::{
    offers::Offers,
    sets::Set,
    volumes::{Tracked, local::has_capacity},
};
use crate::model::{NodeTerms, Snapshot, Toleration, repelling};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Filter<'a> {
    /// All must hold.
    pub terms: Vec<NodeTerms>,
    /// `None` ignores taints.
    pub tolerations: Option<&'a [Toleration]>,
    /// The volumes that a node's driver must have the capacity for.
    pub volumes: Vec<Tracked<'a>>,
    /// Offers that are left out whatever the rest says.
    pub barred: Set,
}

pub struct Eligibility<'a> {
    pub offers: Set,
    filter: Filter<'a>,
    snapshot: &'a Snapshot,
    machines: OnceCell<Vec<bool>>,
}

impl Eligibility<'_> {
    pub fn admits(&self, machine: usize) -> bool {
        let Filter { terms, tolerations, volumes, .. } = &self.filter;
        let verdicts = self.machines.get_or_init(|| {
            let capacities: Vec<_> = volumes.iter().map(|volume| has_capacity(self.snapshot, *volume)).collect();
            let all = self.snapshot.machines.iter().map(|machine| &machine.facts).enumerate();
            all.map(|(index, facts)| {
                terms.iter().all(|terms| terms.matches(&facts.labels))
                    && tolerations.is_none_or(|tolerations| repelling(&facts.taints, tolerations).is_none())
                    && capacities.iter().all(|by_machine| by_machine[index])
            })
            .collect()
        });
        verdicts[machine]
    }
}

/// Most workloads have one of a few filters, so each is worked out once.
#[derive(Default)]
pub struct Eligibilities<'a>(RefCell<FxHashMap<Filter<'a>, Rc<Eligibility<'a>>>>);

impl<'a> Eligibilities<'a> {
    pub fn of(&self, offers: &Offers<'a>, filter: Filter<'a>) -> Rc<Eligibility<'a>> {
        let mut known = self.0.borrow_mut();
        Rc::clone(known.entry(filter).or_insert_with_key(|filter| {
            let tolerated = filter.tolerations.map_or(offers.everything, |tolerations| offers.tolerated(tolerations));
            let allowed =
                filter.terms.iter().fold(tolerated, |set, one| offers.sets.both(set, offers.matching_any(one)));
            let allowed =
                filter.volumes.iter().fold(allowed, |set, volume| offers.sets.except(set, offers.short_of(*volume)));
            Rc::new(Eligibility {
                offers: offers.sets.except(allowed, filter.barred),
                filter: filter.clone(),
                snapshot: offers.snapshot,
                machines: OnceCell::new(),
            })
        }))
    }
}
