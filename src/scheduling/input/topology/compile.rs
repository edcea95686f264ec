//! Turns what pods say about each other into tallies and rules.

use std::{rc::Rc, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Bound, Counts, Objection, Rule, Tally, Ties, Topology, Wish,
    census::{Census, SelectorIndex, Subject, selects},
    domains::Partitions,
};
use crate::{
    model::{AffinityTerm, NodeTerms, PodShape, Preference, Requirement, Selector, Spread, Test, keys},
    scheduling::{
        TopologyRule,
        input::{
            eligibility::{Eligibilities, Filter},
            market::Market,
            sets::Set,
        },
    },
};

/// A pod, and the offers that its labels, taints and volumes allow.
pub struct Applicant<'a, 'n> {
    pub shape: &'a PodShape,
    pub allowed: Set,
    pub need: &'n [i64],
    pub shared_claims: &'n [&'a str],
    /// Each with the dimension of its driver.
    pub common_claims: Vec<(&'a str, usize)>,
}

/// Gives the ties of each pod, in order. `awaited` holds the DaemonSet pods that each machine has yet to get.
pub fn compile<'a>(
    market: &Market<'a>,
    eligibilities: &Eligibilities<'a>,
    awaited: Vec<Vec<&'a PodShape>>,
    pods: &[Applicant<'a, '_>],
) -> (Topology<'a>, Vec<Ties<'a>>) {
    let snapshot = market.offers.snapshot;
    let census = Census::new(snapshot, awaited);
    let topology =
        Topology { tallies: Vec::new(), partitions: Partitions::default(), census, counts: Counts::default() };
    let mut compiler = Compiler { market, eligibilities, topology, ids: FxHashMap::default() };

    let mut seen = FxHashSet::default();
    let bound = snapshot.machines.iter().flat_map(|machine| &machine.pods).map(|pod| &pod.shape);
    let others = bound.filter(|shape| !shape.anti_affinity.is_empty() && seen.insert(Arc::as_ptr(shape)));
    let shapes = others.chain(&snapshot.daemons).map(AsRef::as_ref).chain(pods.iter().map(|pod| pod.shape));
    let mut repelling: Vec<_> = shapes.flat_map(|shape| &shape.anti_affinity).collect();
    repelling.sort_unstable();
    repelling.dedup();
    let mut repelled = SelectorIndex::default();
    repelling.iter().enumerate().for_each(|(id, term)| repelled.insert(id, vec![&term.pods]));

    let mut all: Vec<_> = pods
        .iter()
        .map(|pod| compiler.ties(pod, repelled.matching(snapshot, pod.shape).into_iter().map(|id| repelling[id])))
        .collect();
    let mut topology = compiler.topology;
    all.iter_mut().zip(pods).for_each(|(ties, pod)| complete(&topology, market, ties, pod.shape));
    if !topology.tallies.is_empty() {
        let mut counts = Counts::default();
        (0..snapshot.machines.len()).for_each(|machine| topology.count_machine(&mut counts, machine, 1));
        topology.counts = counts;
    }
    (topology, all)
}

/// Fills in what is only known once every tally exists.
fn complete<'a>(topology: &Topology<'a>, market: &Market<'a>, ties: &mut Ties<'a>, shape: &'a PodShape) {
    let offers = &market.offers;
    let mut tallies = topology.census.tallies_of(shape).to_vec();
    tallies.extend_from_slice(&ties.counted_in);
    ties.counted_in = Rc::from(tallies.as_slice());
    let wished = ties.wishes.iter_mut().filter_map(|wish| match wish {
        Wish::Rule(rule) => Some(rule),
        Wish::Nodes(_) => None,
    });
    for rule in ties.rules.iter_mut().chain(wished) {
        tallies.push(rule.tally);
        for (daemon, runs_on) in offers.snapshot.daemons.iter().zip(&offers.daemons) {
            if topology.census.tallies_of(daemon).contains(&rule.tally) {
                rule.daemons = offers.sets.either(rule.daemons, *runs_on);
            }
        }
    }
    ties.partitions = tallies.into_iter().filter_map(|tally| topology.tallies[tally].partition).collect();
    ties.partitions.sort_unstable();
    ties.partitions.dedup();
}

struct Compiler<'a, 'm> {
    market: &'m Market<'a>,
    eligibilities: &'m Eligibilities<'a>,
    topology: Topology<'a>,
    ids: FxHashMap<(Subject<'a>, Option<usize>), usize>,
}

impl<'a> Compiler<'a, '_> {
    fn ties(&mut self, pod: &Applicant<'a, '_>, repelling: impl Iterator<Item = &'a AffinityTerm>) -> Ties<'a> {
        let shape = pod.shape;
        let mut rules: Vec<Rule<'a>> =
            pod.shared_claims.iter().copied().map(|claim| self.shared_claim(&shape.namespace, claim)).collect();
        let attachments: Vec<_> = pod
            .common_claims
            .iter()
            .map(|(claim, dimension)| (self.tally(Subject::Attaching(&shape.namespace, claim), None), *dimension))
            .collect();
        let counted_in =
            rules.iter().map(|rule| rule.tally).chain(attachments.iter().map(|(tally, _)| *tally)).collect();
        for port in &shape.host_ports {
            rules.push(self.rule(Subject::Clashing(port), None, Bound::AtMost(0), Objection::Port));
        }
        rules.extend(shape.affinity.iter().map(|term| self.affinity(shape, term, &shape.affinity)));
        rules.extend(shape.anti_affinity.iter().map(|term| self.anti_affinity(term)));
        rules.extend(repelling.map(|term| self.exclusion(Subject::Repelling(term), term, TopologyRule::Repelled)));
        rules.extend(shape.spreads.iter().map(|spread| self.spread(pod, spread, &shape.spreads)));

        let ignored = self.market.offers.snapshot.policies.ignore_preferences;
        // Evening out new nodes costs little, and is what the author of such a spread meant.
        let meant =
            shape.spreads.iter().filter(|spread| counts_nothing(spread) && spread.topology_key != keys::HOSTNAME);
        let mut wishes: Vec<_> =
            meant.filter(|_| !ignored).map(|spread| Wish::Rule(self.spread(pod, spread, &[]))).collect();
        let is_void =
            |preference: &Preference| matches!(preference, Preference::Spread(spread) if counts_nothing(spread));
        let preferences = shape.preferences.iter().filter(|preference| !ignored && !is_void(preference));
        wishes.extend(preferences.map(|preference| match preference {
            Preference::Spread(spread) => Wish::Rule(self.spread(pod, spread, &[])),
            Preference::AntiAffinity(term) => Wish::Rule(self.anti_affinity(term)),
            Preference::Affinity(term) => Wish::Rule(self.affinity(shape, term, std::slice::from_ref(term))),
            Preference::Node(term) => {
                let filter = Filter { terms: vec![NodeTerms(vec![term.clone()])], ..Filter::default() };
                Wish::Nodes(self.eligibilities.of(&self.market.offers, filter))
            }
        }));
        Ties { rules, wishes, counted_in, attachments, partitions: Vec::new() }
    }

    fn tally(&mut self, subject: Subject<'a>, partition: Option<usize>) -> usize {
        let Topology { tallies, census, .. } = &mut self.topology;
        *self.ids.entry((subject, partition)).or_insert_with_key(|(subject, _)| {
            census.enrol(tallies.len(), subject);
            tallies.push(Tally { partition, attracts: false });
            tallies.len() - 1
        })
    }

    fn rule(
        &mut self,
        subject: Subject<'a>,
        partition: Option<usize>,
        bound: Bound,
        objection: Objection<'a>,
    ) -> Rule<'a> {
        Rule { tally: self.tally(subject, partition), bound, objection, daemons: Set::EMPTY }
    }

    fn partition(&mut self, key: &'a str, filter: Filter<'a>) -> Option<usize> {
        let eligible = self.eligibilities.of(&self.market.offers, filter);
        (key != keys::HOSTNAME).then(|| self.topology.partitions.id(self.market, key, eligible))
    }

    fn whole_partition(&mut self, key: &'a str) -> Option<usize> {
        self.partition(key, Filter::default())
    }

    /// The first pod may go to any zone, and the others follow it there.
    fn shared_claim(&mut self, namespace: &'a str, claim: &'a str) -> Rule<'a> {
        let partition = self.whole_partition(keys::ZONE);
        let bound = Bound::AtLeastOne { starts: true };
        self.rule(Subject::Mounting(namespace, claim), partition, bound, Objection::Claim(claim))
    }

    /// As in kube-scheduler, only a pod that matches `all` the terms counts for any of them.
    fn affinity(&mut self, shape: &PodShape, term: &'a AffinityTerm, all: &'a [AffinityTerm]) -> Rule<'a> {
        let starts = all.iter().all(|term| selects(self.market.offers.snapshot, &term.pods, shape));
        let subject = Subject::Matching(all.iter().map(|term| &term.pods).collect());
        let partition = self.whole_partition(&term.topology_key);
        let objection = Objection::Topology(&term.topology_key, TopologyRule::Affinity);
        let rule = self.rule(subject, partition, Bound::AtLeastOne { starts }, objection);
        self.topology.tallies[rule.tally].attracts |= partition.is_none();
        rule
    }

    fn anti_affinity(&mut self, term: &'a AffinityTerm) -> Rule<'a> {
        self.exclusion(Subject::Matching(vec![&term.pods]), term, TopologyRule::AntiAffinity)
    }

    fn exclusion(&mut self, subject: Subject<'a>, term: &'a AffinityTerm, broken: TopologyRule) -> Rule<'a> {
        let partition = self.whole_partition(&term.topology_key);
        self.rule(subject, partition, Bound::AtMost(0), Objection::Topology(&term.topology_key, broken))
    }

    /// As in kube-scheduler, only nodes that have the keys of `all` the pod's spreads count.
    fn spread(&mut self, pod: &Applicant<'a, '_>, spread: &'a Spread, all: &[Spread]) -> Rule<'a> {
        let (market, shape, key) = (self.market, pod.shape, spread.topology_key.as_str());
        let other_keys =
            all.iter().map(|other| &other.topology_key).filter(|other| *other != key && *other != keys::HOSTNAME);
        let has_keys = Selector(other_keys.map(|key| Requirement { key: key.clone(), test: Test::Exists }).collect());
        let mut terms = vec![NodeTerms(vec![has_keys])];
        terms.extend(spread.honor_affinity.then(|| shape.node_terms.clone()));
        terms.retain(|terms| *terms != NodeTerms::default());
        let partition = self.partition(
            key,
            Filter { terms, tolerations: spread.honor_taints.then_some(&shape.tolerations), ..Filter::default() },
        );

        let counts_itself = selects(market.offers.snapshot, &spread.pods, shape);
        let is_boundless = counts_nothing(spread) && !all.is_empty();
        let max_skew = if is_boundless { i32::MAX } else { i32::try_from(spread.max_skew).unwrap_or(i32::MAX) };
        let slack = max_skew - i32::from(counts_itself);
        let bound = match partition {
            // A new node is always an empty domain.
            None => Bound::AtMost(slack),
            Some(id) => {
                let (partitions, sets) = (&self.topology.partitions, &market.offers.sets);
                let eligible = sets.except(sets.both(pod.allowed, market.ready), market.of_static_pools);
                let can_launch = |domain: &u32| {
                    market.has_room(sets.both(eligible, partitions.offers(market, id, *domain)), pod.need)
                };
                let launchable = partitions.domains(id).filter(can_launch).collect();
                Bound::Skew {
                    slack,
                    min_domains: spread.min_domains,
                    machines: self.tally(Subject::Machines, partition),
                    launchable,
                }
            }
        };
        let objection = Objection::Topology(key, TopologyRule::Spread { max_skew: spread.max_skew });
        self.rule(Subject::Living(&spread.pods), partition, bound, objection)
    }
}

/// With an empty selector kube-scheduler counts no pods, so the spread only asks for a node that has its key.
fn counts_nothing(spread: &Spread) -> bool {
    spread.pods.labels.0.is_empty()
}
