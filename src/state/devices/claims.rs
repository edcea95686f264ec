//! Works a pod's resource claims into its shape.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::expected::{self, Devices};
use super::selectors::lacking_name;
use super::{Verdicts, lacks_driver, lacks_plugin, reach};
use crate::convert::devices::Request;
use crate::convert::{Kind, Record};
use crate::expression::ExpressionError;
use crate::model::devices::Driver;
use crate::model::{
    AffinityTerm, DeviceClaim, Machine, Pod, PodSelector, PodShape, Pool, Requirement, Selector, Test, keys,
};
use crate::state::Store;
use crate::state::access::only;
use crate::units::{Quantity, Resources};

/// Why a pod's claims cannot be planned.
#[derive(Clone)]
enum Fault {
    Missing(String),
    Unsupported(String),
}

/// The driver that serves a request, and the instance types that have such devices. `None` needs nothing of a node.
type Served = Result<Option<(Driver, Rc<Vec<String>>)>, Fault>;

/// For one snapshot.
pub struct Resolver<'a> {
    store: &'a Store,
    verdicts: MutexGuard<'a, Verdicts>,
    pools: Vec<Arc<Pool>>,
    devices: Devices,
    served: BTreeMap<(String, Vec<String>), Served>,
    /// The labels that mark some machine as lacking a driver or a plugin.
    marks: BTreeSet<String>,
    /// By namespace and name, the claims that pods share whose devices one of them already counts.
    counted: BTreeSet<(String, String)>,
}

impl<'a> Resolver<'a> {
    pub fn new(store: &'a Store, machines: &mut [Machine]) -> Self {
        let devices = expected::devices(store, store.count_devices(machines));
        let all_marks = Driver::ALL.into_iter().flat_map(|driver| [lacks_driver(driver), lacks_plugin(driver)]);
        let marks =
            all_marks.filter(|mark| machines.iter().any(|machine| machine.facts.labels.contains_key(mark))).collect();
        let mut verdicts = store.device_verdicts.lock();
        verdicts.trim();
        let pools = store.planning_pools();
        Self { store, verdicts, pools, devices, served: BTreeMap::new(), marks, counted: BTreeSet::new() }
    }

    /// `None` if devices change nothing about the pod. `running_on` is the instance type of its node.
    pub fn shape_of(&mut self, pod: &Pod, running_on: Option<&str>) -> Option<PodShape> {
        if pod.device_claims.is_empty() && !pod.shape.requests.iter().any(|(name, _)| keys::is_extended(name)) {
            return None;
        }
        let mut shape = PodShape::clone(&pod.shape);
        let outcome = self
            .extended_resources(&mut shape)
            .and_then(|()| pod.device_claims.iter().try_for_each(|claim| self.claim(&mut shape, claim, running_on)));
        match outcome {
            Ok(()) => {}
            Err(Fault::Missing(object)) => shape.invalid = Some(format!("{object}{}", PodShape::AWAITED)),
            Err(Fault::Unsupported(what)) => shape.unsupported = Some(what),
        }
        (shape != *pod.shape).then_some(shape)
    }

    fn extended_resources(&mut self, shape: &mut PodShape) -> Result<(), Fault> {
        for driver in
            Driver::ALL.into_iter().filter(|driver| shape.requests.contains(driver.resource())).collect::<Vec<_>>()
        {
            self.keep_off(shape, lacks_plugin(driver));
        }
        let written = shape.requests.clone();
        for (name, amount) in written.iter() {
            let Some(class) = self.store.class_behind(name) else { continue };
            let request = Request { name: String::new(), class: class.to_owned(), selectors: Vec::new(), count: None };
            let served = self.serve(&request)?;
            shape.requests = shape.requests.iter().filter(|(other, _)| *other != name).collect();
            if let Some((driver, types)) = served {
                self.add(shape, driver, &types, amount.units());
            }
        }
        Ok(())
    }

    fn claim(&mut self, shape: &mut PodShape, claim: &DeviceClaim, running_on: Option<&str>) -> Result<(), Fault> {
        let store = self.store;
        let requests = store.requests_of(&shape.namespace, claim).map_err(Fault::Missing)?;
        if let Some(what) = &requests.unsupported {
            return Err(Fault::Unsupported(what.clone()));
        }
        let shared = claim.claim.as_ref().filter(|_| claim.template.is_none());
        let is_counted = shared.is_some_and(|name| !self.counted.insert((shape.namespace.clone(), name.clone())));
        for alternatives in &requests.requests {
            let allocated = |request: &Request| requests.allocated.iter().filter(|name| **name == request.name).count();
            let usable: Vec<_> =
                alternatives.iter().filter(|one| requests.allocated.is_empty() || allocated(one) > 0).collect();
            let request = self.choose(shape, &usable).unwrap_or(&alternatives[0]);
            let Some((driver, types)) = self.serve(request)? else { continue };
            let count = request.count.map_or(allocated(request).max(1) as i64, i64::from);
            self.add(shape, driver, &types, if is_counted { 0 } else { count });
            // Which devices are free is not known, so a pod that is particular about them moves only to a like node of its own.
            let pinned = running_on.filter(|_| requests.is_constrained);
            require(shape, pinned.map(|name| Requirement::equals(keys::INSTANCE_TYPE, name)));
            if (request.count.is_none() || pinned.is_some()) && shared.is_none() {
                shape.anti_affinity.push(on_same_node(user_label(driver), None));
            }
            if let Some(name) = shared {
                let label = format!("devices:claim:{name}");
                shape.labels.insert(label.clone(), String::new());
                shape.affinity.push(on_same_node(label, Some(&shape.namespace)));
            }
        }
        shape.affinity.dedup();
        Ok(())
    }

    /// The first alternative that a pool could launch a node for, or else the first that some instance type has.
    fn choose<'r>(&mut self, shape: &PodShape, alternatives: &[&'r Request]) -> Option<&'r Request> {
        if alternatives.len() < 2 {
            return alternatives.first().copied();
        }
        let mut known = None;
        for &request in alternatives {
            let Ok(served) = self.serve(request) else { continue };
            let Some((driver, types)) = served else { return Some(request) };
            let count = Quantity::whole(request.count.unwrap_or(1).into());
            if self.pools.iter().any(|pool| reach::can_launch(pool, shape, &types, driver.resource(), count)) {
                return Some(request);
            }
            known = known.or(Some(request));
        }
        known.or(alternatives.first().copied())
    }

    fn add(&self, shape: &mut PodShape, driver: Driver, types: &[String], count: i64) {
        if count > 0 {
            shape.requests.add(&Resources::from_iter([(driver.resource(), Quantity::whole(count))]));
        }
        if !shape.drivers.iter().any(|name| name == driver.name()) {
            shape.drivers.push(driver.name().to_owned());
            shape.labels.insert(user_label(driver), String::new());
            self.keep_off(shape, lacks_driver(driver));
        }
        let picks_all = types.len() == self.devices.keys().filter(|(own, _)| *own == driver).count();
        require(
            shape,
            (!picks_all).then(|| Requirement { key: keys::INSTANCE_TYPE.to_owned(), test: Test::In(types.to_vec()) }),
        );
    }

    fn keep_off(&self, shape: &mut PodShape, mark: String) {
        require(shape, self.marks.contains(&mark).then_some(Requirement { key: mark, test: Test::DoesNotExist }));
    }

    fn serve(&mut self, request: &Request) -> Served {
        let key = (request.class.clone(), request.selectors.clone());
        if !self.served.contains_key(&key) {
            let served = self.work_out(request);
            self.served.insert(key.clone(), served);
        }
        self.served[&key].clone()
    }

    fn work_out(&mut self, Request { class: name, selectors, .. }: &Request) -> Served {
        let class = self.store.record(Kind::DeviceClass, "", name).and_then(only!(DeviceClass));
        let class = class.ok_or_else(|| Fault::Missing(format!("DeviceClass {name}")))?;
        let mut picked = BTreeMap::<_, Vec<_>>::new();
        let mut failures = BTreeSet::new();
        'devices: for ((driver, instance_type), device) in &self.devices {
            for selector in class.selectors.iter().chain(selectors) {
                match self.verdicts.picks(selector, device) {
                    Ok(true) => {}
                    Ok(false) => continue 'devices,
                    Err(ExpressionError::Evaluation(cause)) => {
                        failures.insert((selector, cause));
                        continue 'devices;
                    }
                    Err(error) => return Err(Fault::Unsupported(faulty_selector(name, &error))),
                }
            }
            picked.entry(*driver).or_default().push(instance_type.clone());
        }
        if let Some((driver, types)) = picked.pop_first() {
            return Ok(Some((driver, Rc::new(types))));
        }
        let driver = class
            .selectors
            .iter()
            .find_map(|selector| selector.split_once("device.driver")?.1.split(['"', '\'']).nth(1));
        let mut slices = self.store.records(Kind::ResourceSlice).filter_map(only!(Slice));
        match driver {
            Some(driver) if slices.any(|slice| slice.driver == driver && slice.node.is_none()) => Ok(None),
            Some(driver) if Driver::named(driver).is_none() => {
                Err(Fault::Unsupported(format!("the DRA driver {driver}")))
            }
            _ => {
                let blamed = failures.into_iter().find_map(|(selector, cause)| self.blame(name, selector, cause));
                let none = || format!("devices of class {name} that no known instance type has");
                Err(Fault::Unsupported(blamed.unwrap_or_else(none)))
            }
        }
    }

    /// `None` if the selector failed only on an attribute that other devices have.
    fn blame(&self, class: &str, selector: &str, cause: String) -> Option<String> {
        let Some(name) = lacking_name(selector, &cause) else {
            return Some(faulty_selector(class, &ExpressionError::Evaluation(cause)));
        };
        let is_known = self.devices.values().any(|device| device.has(&name));
        (!is_known).then(|| format!("a selector on the unknown device attribute {name}"))
    }
}

fn faulty_selector(class: &str, error: &ExpressionError) -> String {
    format!("a selector for DeviceClass {class} that {error}")
}

/// Stands among the labels of the pods that use the driver. It is no valid key.
fn user_label(driver: Driver) -> String {
    format!("devices:user:{}", driver.name())
}

fn require(shape: &mut PodShape, requirement: Option<Requirement>) {
    shape.node_terms.0.iter_mut().for_each(|term| term.0.extend(requirement.clone()));
}

/// About the pods with this label on the same node, in one namespace or in all.
fn on_same_node(label: String, namespace: Option<&str>) -> AffinityTerm {
    let pods = PodSelector {
        namespaces: namespace.map(str::to_owned).into_iter().collect(),
        namespace_selector: namespace.is_none().then(Selector::default),
        labels: Selector(vec![Requirement { key: label, test: Test::Exists }]),
    };
    AffinityTerm { topology_key: keys::HOSTNAME.to_owned(), pods }
}
