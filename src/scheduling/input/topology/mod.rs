//! Spread, affinity, anti-affinity, host ports and shared claims, all as rules on counts of pods per domain.

mod census;
mod compile;
mod domains;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::{census::Census, domains::Partitions};
pub use self::{
    compile::{Applicant, compile},
    domains::{Lane, Lanes},
};
use super::{eligibility::Eligibility, market::Market, sets::Set};
use crate::scheduling::TopologyRule;

/// The domain under which a tally keeps its sum.
const EVERYWHERE: u32 = u32::MAX;

/// Some pods, counted per domain.
pub struct Tally {
    /// `None` counts per node.
    pub partition: Option<usize>,
    /// Whether an affinity keeps other pods on the nodes of these.
    pub attracts: bool,
}

/// What a rule objects to, for the diagnosis.
#[derive(Clone, Copy)]
pub enum Objection<'a> {
    Topology(&'a str, TopologyRule),
    Port,
    /// Another pod takes this claim's volume to another zone.
    Claim(&'a str),
}

pub enum Bound {
    AtMost(i32),
    /// `starts`: the pod matches its own terms, so the first of its kind may go anywhere.
    AtLeastOne {
        starts: bool,
    },
    /// `slack` is how far the domain may be ahead before the pod joins it.
    /// `machines` is the tally of the machines, and `launchable` holds the domains that a new node could add.
    Skew {
        slack: i32,
        min_domains: u32,
        machines: usize,
        launchable: Vec<u32>,
    },
}

pub struct Rule<'a> {
    pub tally: usize,
    pub bound: Bound,
    pub objection: Objection<'a>,
    /// The offers on which a DaemonSet's pod would count.
    pub daemons: Set,
}

impl Rule<'_> {
    /// Whether a DaemonSet's pod meets the rule on every new node that it is [narrowed](Self::narrow) to.
    pub fn is_met_by_daemons(&self) -> bool {
        matches!(self.bound, Bound::AtLeastOne { .. }) && self.daemons != Set::EMPTY
    }

    /// The offers of the set whose DaemonSets suit the rule.
    pub fn narrow(&self, market: &Market<'_>, set: Set) -> Set {
        match self.bound {
            Bound::AtMost(0) => market.offers.sets.except(set, self.daemons),
            _ if self.is_met_by_daemons() => market.offers.sets.both(set, self.daemons),
            _ => set,
        }
    }
}

/// A preference, which is kept as a requirement for as long as it can be.
pub enum Wish<'a> {
    Nodes(Rc<Eligibility<'a>>),
    Rule(Rule<'a>),
}

impl<'a> Wish<'a> {
    pub fn rule(&self) -> Option<&Rule<'a>> {
        match self {
            Self::Rule(rule) => Some(rule),
            Self::Nodes(_) => None,
        }
    }
}

/// How one batch of pods relates to the others.
pub struct Ties<'a> {
    pub rules: Vec<Rule<'a>>,
    /// Most important first.
    pub wishes: Vec<Wish<'a>>,
    pub counted_in: Rc<[usize]>,
    /// For each claim that other pods mount too: the tally of such pods on a node, and the dimension of its driver.
    pub attachments: Vec<(usize, usize)>,
    /// Those of its rules, wishes and tallies. Its node must be pinned to one domain of each.
    pub partitions: Vec<usize>,
}

impl<'a> Ties<'a> {
    /// Those that are required, then those that are wished for.
    pub fn all_rules(&self) -> impl Iterator<Item = &Rule<'a>> {
        self.rules.iter().chain(self.wishes.iter().filter_map(Wish::rule))
    }
}

/// By tally and domain.
#[derive(Clone, Default)]
pub struct Counts(FxHashMap<(u32, u32), i32>);

impl Counts {
    fn get(&self, tally: usize, domain: u32) -> i32 {
        self.0.get(&(tally as u32, domain)).copied().unwrap_or(0)
    }

    pub fn add(&mut self, tally: usize, domain: u32, count: i32) {
        self.add_to_sum(tally, count);
        *self.0.entry((tally as u32, domain)).or_default() += count;
    }

    /// For a pod on a planned node, which keeps its own counts.
    pub fn add_to_sum(&mut self, tally: usize, count: i32) {
        *self.0.entry((tally as u32, EVERYWHERE)).or_default() += count;
    }
}

/// The counts of one domain that a rule accepts just now.
#[derive(Clone, Copy)]
pub struct Accepted {
    least: i32,
    most: i32,
    needs_key: bool,
}

impl Accepted {
    pub fn loosened(self, leeway: i32) -> Self {
        Self { most: self.most.saturating_add(leeway), ..self }
    }

    /// By how much a count is too high. `None` if it falls short.
    pub fn excess(self, count: Option<i32>) -> Option<i32> {
        match count {
            Some(count) => (count >= self.least).then(|| count.saturating_sub(self.most).max(0)),
            None => (!self.needs_key).then_some(0),
        }
    }

    /// `None` is a node without the topology key.
    pub fn holds(self, count: Option<i32>) -> bool {
        count.map_or(!self.needs_key, |count| (self.least..=self.most).contains(&count))
    }
}

pub struct Topology<'a> {
    pub tallies: Vec<Tally>,
    partitions: Partitions<'a>,
    census: Census<'a>,
    /// The snapshot's. A plan keeps its changes apart, so that trying one out copies little.
    counts: Counts,
}

impl<'a> Topology<'a> {
    pub fn count(&self, changes: &Counts, tally: usize, domain: u32) -> i32 {
        self.counts.get(tally, domain) + changes.get(tally, domain)
    }

    pub fn domain_of(&self, tally: usize, machine: usize) -> Option<u32> {
        self.tallies[tally]
            .partition
            .map_or(Some(machine as u32), |partition| self.partitions.domain(partition, machine))
    }

    pub fn accepted(&self, changes: &Counts, rule: &Rule<'_>) -> Accepted {
        match &rule.bound {
            Bound::AtMost(most) => Accepted { least: 0, most: *most, needs_key: false },
            Bound::AtLeastOne { starts } => {
                let first = *starts && self.count(changes, rule.tally, EVERYWHERE) == 0;
                Accepted { least: (!first).into(), most: i32::MAX, needs_key: true }
            }
            Bound::Skew { slack, min_domains, .. } => {
                let (found, emptiest) = self.domains(changes, rule);
                let emptiest = if found < *min_domains { 0 } else { emptiest };
                Accepted { least: 0, most: emptiest.saturating_add(*slack), needs_key: true }
            }
        }
    }

    /// How many domains a spread has, and the count of the emptiest.
    pub fn domains(&self, changes: &Counts, rule: &Rule<'_>) -> (u32, i32) {
        let Some(partition) = self.tallies[rule.tally].partition else { return (0, 0) };
        let found = self.partitions.domains(partition).filter(|domain| self.exists(changes, rule, *domain));
        let counts = found.map(|domain| self.count(changes, rule.tally, domain));
        counts.fold((0, i32::MAX), |(found, emptiest), count| (found + 1, count.min(emptiest)))
    }

    /// The domains that a spread would count once a node is there, though its pods can get none, each with its offers.
    pub fn unforeseen(&self, market: &Market<'_>, changes: &Counts, rule: &Rule<'_>) -> Vec<(u32, Set)> {
        let Some(partition) = self.tallies[rule.tally].partition.filter(|_| matches!(rule.bound, Bound::Skew { .. }))
        else {
            return Vec::new();
        };
        let absent = self.partitions.domains(partition).filter(|domain| !self.exists(changes, rule, *domain));
        absent.map(|domain| (domain, self.partitions.offers(market, partition, domain))).collect()
    }

    fn exists(&self, changes: &Counts, rule: &Rule<'_>, domain: u32) -> bool {
        let Bound::Skew { machines, launchable, .. } = &rule.bound else { return false };
        launchable.contains(&domain)
            || [rule.tally, *machines].iter().any(|tally| self.count(changes, *tally, domain) > 0)
    }

    /// The count in a lane's domain, for a rule that is not per node.
    pub fn count_in(&self, changes: &Counts, rule: &Rule<'_>, lane: &Lane) -> Option<i32> {
        Some(self.count(changes, rule.tally, lane.domain(self.tallies[rule.tally].partition?)?))
    }

    /// The offers in each of a tally's domains. `None` for a tally per node.
    pub fn domain_offers(&self, market: &Market<'_>, tally: usize) -> Option<Vec<Set>> {
        let partition = self.tallies[tally].partition?;
        Some(
            self.partitions
                .domains(partition)
                .map(|domain| self.partitions.offers(market, partition, domain))
                .collect(),
        )
    }

    pub fn is_per_node(&self, rule: &Rule<'_>) -> bool {
        self.tallies[rule.tally].partition.is_none()
    }

    pub fn lanes(&self, market: &Market<'a>, order: &[usize], ties: &Ties<'_>) -> Lanes {
        self.partitions.lanes(market, order, &ties.partitions)
    }

    /// Adds one pod on the machine to the counts of its own spreads over zones and the like.
    pub fn count_for_spreads(&self, counts: &mut Counts, ties: &Ties<'_>, machine: usize) {
        let spreads = ties.rules.iter().filter(|rule| matches!(rule.bound, Bound::Skew { .. }));
        for tally in ties.counted_in.iter().filter(|tally| spreads.clone().any(|rule| rule.tally == **tally)) {
            self.domain_of(*tally, machine).into_iter().for_each(|domain| counts.add(*tally, domain, 1));
        }
    }

    /// Adds a machine and its pods to the counts, or with -1 takes them out.
    pub fn count_machine(&self, counts: &mut Counts, machine: usize, times: i32) {
        self.census.on_machine(machine, |tally| {
            if let Some(domain) = self.domain_of(tally, machine) {
                counts.add(tally, domain, times);
            }
        });
    }
}
