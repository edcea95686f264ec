//! Which tallies each pod counts in.

use std::{cell::RefCell, ptr, rc::Rc, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{AffinityTerm, HostPort, Labels, Pod, PodSelector, PodShape, Snapshot, Test};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// Who counts in a tally.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject<'a> {
    /// Pods that match all the selectors.
    Matching(Vec<&'a PodSelector>),
    /// Pods that match and are not being deleted, as a spread counts them.
    Living(&'a PodSelector),
    /// Pods that have this anti-affinity.
    Repelling(&'a AffinityTerm),
    Clashing(&'a HostPort),
    /// The pending pods that mount this claim, by namespace and name. Their shapes do not tell, so their ties list it.
    Mounting(&'a str, &'a str),
    /// The same, and the bound pods too.
    Attaching(&'a str, &'a str),
    Machines,
}

/// Finds the selectors that match a pod without trying them all.
#[derive(Default)]
pub(super) struct SelectorIndex<'a> {
    by_label: FxHashMap<(&'a str, &'a str), Vec<usize>>,
    others: Vec<usize>,
    selectors: Vec<(usize, Vec<&'a PodSelector>)>,
}

impl<'a> SelectorIndex<'a> {
    pub fn insert(&mut self, id: usize, selectors: Vec<&'a PodSelector>) {
        let listed = selectors.iter().flat_map(|selector| &selector.labels.0).filter_map(|one| match &one.test {
            Test::In(values) => Some((one.key.as_str(), values)),
            _ => None,
        });
        // Workloads often share one label, such as their release's name, so the rarest so far is taken.
        let crowd = |key, values: &'a [String]| -> usize {
            values.iter().filter_map(|value| self.by_label.get(&(key, value.as_str()))).map(Vec::len).sum()
        };
        match listed.min_by_key(|(key, values)| crowd(*key, values)) {
            Some((key, values)) => {
                values
                    .iter()
                    .for_each(|value| self.by_label.entry((key, value)).or_default().push(self.selectors.len()));
            }
            None => self.others.push(self.selectors.len()),
        }
        self.selectors.push((id, selectors));
    }

    /// The ids whose selectors all match, in the order of their insertion.
    pub fn matching(&self, snapshot: &Snapshot, shape: &'a PodShape) -> Vec<usize> {
        let labels = shape.labels.iter().filter_map(|(key, value)| self.by_label.get(&(key.as_str(), value.as_str())));
        let mut found: Vec<_> = labels.flatten().chain(&self.others).copied().collect();
        found.sort_unstable();
        found.dedup();
        let candidates = found.into_iter().map(|position| &self.selectors[position]);
        candidates.filter(|(_, all)| all.iter().all(|one| selects(snapshot, one, shape))).map(|(id, _)| *id).collect()
    }
}

pub(super) fn selects(snapshot: &Snapshot, selector: &PodSelector, shape: &PodShape) -> bool {
    let namespace = &shape.namespace;
    let selected = || {
        selector.namespace_selector.as_ref().is_some_and(|wanted| match snapshot.namespaces.get(namespace) {
            Some(labels) => wanted.matches(labels),
            None => wanted.matches(&Labels::from([(NAMESPACE_NAME.to_owned(), namespace.clone())])),
        })
    };
    selector.labels.matches(&shape.labels) && (selector.namespaces.contains(namespace) || selected())
}

pub(super) struct Census<'a> {
    snapshot: &'a Snapshot,
    /// By machine, the DaemonSet pods that it has yet to get.
    awaited: Vec<Vec<&'a PodShape>>,
    /// Bound pods that the plan places anew.
    displaced: FxHashSet<*const Pod>,
    selectors: SelectorIndex<'a>,
    living: FxHashSet<usize>,
    repelling: FxHashMap<&'a AffinityTerm, usize>,
    ports: Vec<(&'a HostPort, usize)>,
    machines: Vec<usize>,
    claims: FxHashMap<(&'a str, &'a str), usize>,
    known: RefCell<FxHashMap<*const PodShape, Rc<[usize]>>>,
}

impl<'a> Census<'a> {
    pub fn new(snapshot: &'a Snapshot, awaited: Vec<Vec<&'a PodShape>>) -> Self {
        Self {
            snapshot,
            awaited,
            displaced: snapshot.pending.iter().filter(|pod| pod.node_name.is_some()).map(Arc::as_ptr).collect(),
            selectors: SelectorIndex::default(),
            living: FxHashSet::default(),
            repelling: FxHashMap::default(),
            ports: Vec::new(),
            machines: Vec::new(),
            claims: FxHashMap::default(),
            known: RefCell::default(),
        }
    }

    /// Every tally must be enrolled before the first question.
    pub fn enrol(&mut self, tally: usize, subject: &Subject<'a>) {
        match subject {
            Subject::Matching(selectors) => self.selectors.insert(tally, selectors.clone()),
            Subject::Living(selector) => {
                self.selectors.insert(tally, vec![selector]);
                self.living.insert(tally);
            }
            Subject::Repelling(term) => drop(self.repelling.insert(term, tally)),
            Subject::Clashing(port) => self.ports.push((port, tally)),
            Subject::Mounting(..) => {}
            Subject::Attaching(namespace, claim) => drop(self.claims.insert((namespace, claim), tally)),
            Subject::Machines => self.machines.push(tally),
        }
    }

    pub fn tallies_of(&self, shape: &'a PodShape) -> Rc<[usize]> {
        Rc::clone(self.known.borrow_mut().entry(ptr::from_ref(shape)).or_insert_with(|| {
            let mut tallies = self.selectors.matching(self.snapshot, shape);
            tallies.extend(shape.anti_affinity.iter().filter_map(|term| self.repelling.get(term)));
            for own in &shape.host_ports {
                tallies.extend(self.ports.iter().filter(|(port, _)| port.clashes_with(own)).map(|(_, tally)| *tally));
            }
            tallies.sort_unstable();
            tallies.dedup();
            tallies.into()
        }))
    }

    /// Calls `count` with each tally of the machine, and of each pod on it.
    pub fn on_machine(&self, index: usize, mut count: impl FnMut(usize)) {
        let machine = &self.snapshot.machines[index];
        let leaving = machine.facts.leaving.is_some();
        if !leaving {
            self.machines.iter().copied().for_each(&mut count);
            self.awaited[index].iter().for_each(|daemon| self.tallies_of(daemon).iter().copied().for_each(&mut count));
        }
        for pod in &machine.pods {
            let deleted = pod.deletion.is_some();
            if !(leaving && deleted || self.displaced.contains(&Arc::as_ptr(pod))) {
                let tallies = self.tallies_of(&pod.shape);
                tallies.iter().copied().filter(|tally| !(deleted && self.living.contains(tally))).for_each(&mut count);
                let claims = pod.volumes.iter().map(|volume| (pod.shape.namespace.as_str(), volume.claim()));
                claims.filter_map(|claim| self.claims.get(&claim)).copied().for_each(&mut count);
            }
        }
    }
}
