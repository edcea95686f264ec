//! How topology keys divide machines and offers into domains.

use std::{cell::RefCell, collections::BTreeMap, ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use crate::scheduling::input::{eligibility::Eligibility, market::Market, sets::Set};

/// The values of one label, numbered.
struct Values {
    by_machine: Vec<Option<u32>>,
    offers: Vec<Set>,
}

impl Values {
    fn new(market: &Market<'_>, key: &str) -> Self {
        let offers = &market.offers;
        let machines = || offers.snapshot.machines.iter().map(|machine| machine.facts.label(key));
        let mut members: BTreeMap<_, _> = machines().flatten().map(|value| (value, Vec::new())).collect();
        for offer in 0..offers.all.len() {
            if let Some(value) = offers.label(offer, key) {
                members.entry(value).or_default().push(offer);
            }
        }
        let numbers: FxHashMap<_, _> = members.keys().copied().zip(0..).collect();
        Self {
            by_machine: machines().map(|value| numbers.get(value?).copied()).collect(),
            offers: members.into_values().map(|members| offers.sets.of(members)).collect(),
        }
    }
}

/// A label's values on the nodes that a rule looks at. Other nodes are in no domain.
struct Partition<'a> {
    values: Rc<Values>,
    eligible: Rc<Eligibility<'a>>,
}

/// The machines and offers that are in the same domain of each of some partitions, so that rules treat them alike.
pub struct Lane {
    domains: Vec<(usize, Option<u32>)>,
    pub offers: Set,
    /// In the order in which they take pods.
    pub machines: Rc<[usize]>,
}

impl Lane {
    pub fn domain(&self, partition: usize) -> Option<u32> {
        self.domains.iter().find(|(known, _)| *known == partition)?.1
    }
}

pub type Lanes = Rc<[Lane]>;

#[derive(Default)]
pub(super) struct Partitions<'a> {
    all: Vec<Partition<'a>>,
    values: FxHashMap<&'a str, Rc<Values>>,
    ids: FxHashMap<(&'a str, *const Eligibility<'a>), usize>,
    lanes: RefCell<FxHashMap<Vec<usize>, Lanes>>,
}

impl<'a> Partitions<'a> {
    pub fn id(&mut self, market: &Market<'a>, key: &'a str, eligible: Rc<Eligibility<'a>>) -> usize {
        *self.ids.entry((key, Rc::as_ptr(&eligible))).or_insert_with(|| {
            let values = self.values.entry(key).or_insert_with(|| Rc::new(Values::new(market, key)));
            self.all.push(Partition { values: Rc::clone(values), eligible });
            self.all.len() - 1
        })
    }

    pub fn domains(&self, partition: usize) -> Range<u32> {
        0..self.all[partition].values.offers.len() as u32
    }

    pub fn domain(&self, partition: usize, machine: usize) -> Option<u32> {
        let Partition { values, eligible } = &self.all[partition];
        values.by_machine[machine].filter(|_| eligible.admits(machine))
    }

    pub fn offers(&self, market: &Market<'_>, partition: usize, domain: u32) -> Set {
        let Partition { values, eligible } = &self.all[partition];
        market.offers.sets.both(values.offers[domain as usize], eligible.offers)
    }

    pub fn lanes(&self, market: &Market<'_>, order: &[usize], partitions: &[usize]) -> Lanes {
        if let Some(known) = self.lanes.borrow().get(partitions) {
            return Rc::clone(known);
        }
        let sets = &market.offers.sets;
        let mut cells = vec![(Vec::new(), market.offers.everything)];
        for &partition in partitions {
            let mut split = Vec::new();
            for (domains, mut rest) in cells {
                for domain in self.domains(partition) {
                    let inside = sets.both(rest, self.offers(market, partition, domain));
                    rest = sets.except(rest, inside);
                    split.push(([domains.as_slice(), &[(partition, Some(domain))]].concat(), inside));
                }
                split.push(([domains.as_slice(), &[(partition, None)]].concat(), rest));
            }
            cells = split.into_iter().filter(|(_, offers)| *offers != Set::EMPTY).collect();
        }
        let mut lanes: BTreeMap<_, _> = cells.into_iter().map(|(domains, set)| (domains, (set, Vec::new()))).collect();
        for &machine in order {
            let domains = partitions.iter().map(|partition| (*partition, self.domain(*partition, machine)));
            lanes.entry(domains.collect()).or_insert((Set::EMPTY, Vec::new())).1.push(machine);
        }
        let lanes: Lanes = lanes
            .into_iter()
            .map(|(domains, (offers, machines))| Lane { domains, offers, machines: machines.into() })
            .collect();
        self.lanes.borrow_mut().insert(partitions.to_vec(), Rc::clone(&lanes));
        lanes
    }
}
