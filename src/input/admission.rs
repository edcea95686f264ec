//! Does to a pod from a file what the API server's admission would do.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    convert::{Identity, Kind, Record},
    model::PodShape,
    state::Store,
};

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// What admission has yet to look up for a pod.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Needs {
    /// The PriorityClass, which is empty for the default one.
    priority_class: Option<String>,
    runtime_class: Option<String>,
    has_overhead: bool,
    is_new: bool,
}

impl Needs {
    pub fn of(spec: &Value, id: &Identity) -> Self {
        if id.kind == Kind::Pod && !id.uid.is_empty() {
            return Self::default();
        }
        let text = |field: &str| spec[field].as_str().unwrap_or_default().to_owned();
        Self {
            priority_class: spec["priority"].is_null().then(|| text("priorityClassName")),
            runtime_class: Some(text("runtimeClassName")).filter(|name| !name.is_empty()),
            has_overhead: !spec["overhead"].is_null(),
            is_new: true,
        }
    }

    /// Adds what the classes in the store give. A class that does not exist makes the pod invalid.
    pub fn admit(&self, shape: &mut Arc<PodShape>, store: &Store) {
        if self.is_new && shape.requests.iter().any(|(name, _)| name.contains('/')) {
            Arc::make_mut(shape).tolerate_own_devices();
        }
        if let Some(class) = &self.priority_class {
            match priority(class, store) {
                Some(0) => {}
                Some(priority) => Arc::make_mut(shape).priority = priority,
                None => Arc::make_mut(shape).invalid = Some(format!("PriorityClass {class} does not exist")),
            }
        }
        let Some(name) = &self.runtime_class else { return };
        let shape = Arc::make_mut(shape);
        match store.record(Kind::RuntimeClass, "", name) {
            Some(Record::RuntimeClass(class)) => {
                if !self.has_overhead {
                    shape.requests.add(&class.overhead.iter().filter(|(_, amount)| amount.nanos() > 0).collect());
                }
                shape.node_terms.0.iter_mut().for_each(|term| term.0.extend_from_slice(&class.requirements));
                shape.tolerations.extend_from_slice(&class.tolerations);
            }
            _ if self.has_overhead => {}
            _ => shape.invalid = Some(format!("RuntimeClass {name} does not exist")),
        }
    }
}

fn priority(class: &str, store: &Store) -> Option<i32> {
    if class.is_empty() {
        let defaults = store.records(Kind::PriorityClass).filter_map(|record| match record {
            Record::PriorityClass(class) if class.global_default => Some(class.value),
            _ => None,
        });
        return Some(defaults.min().unwrap_or(0));
    }
    match store.record(Kind::PriorityClass, "", class) {
        Some(Record::PriorityClass(found)) => Some(found.value),
        _ => BUILT_IN_PRIORITIES.into_iter().find(|(name, _)| *name == class).map(|(_, value)| value),
    }
}
