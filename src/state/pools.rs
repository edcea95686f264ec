//! Pools as planning sees them: with their class's catalog, their outages, and a verdict on their readiness.

use std::sync::Arc;

use super::{Mode, OutageLog, Store, Topics};
use crate::{
    api::{Condition, ConditionStatus, condition},
    convert::{ClassRecord, PoolRecord},
    model::{Catalog, LearnedShapes, NotReady, Outage, Pool},
};

/// A class's catalog as the cloud gave it, and as real nodes have corrected it.
pub(super) struct ClassCatalog {
    resolved: Arc<Catalog>,
    learned: LearnedShapes,
    corrected: Arc<Catalog>,
}

impl ClassCatalog {
    pub fn learn(&mut self, learned: &LearnedShapes) {
        if self.learned != *learned {
            self.learned.clone_from(learned);
            self.corrected = Arc::new(self.resolved.corrected(learned));
        }
    }
}

impl Store {
    /// Sets the instance types that a class can launch. `None` says that it cannot launch at present.
    pub fn set_class_catalog(&mut self, class: &str, catalog: Option<Arc<Catalog>>) {
        if self.catalogs.get(class).map(|held| &held.resolved) == catalog.as_ref() {
            return;
        }
        self.touch(Topics::CLASSES);
        let Some(resolved) = catalog else {
            self.catalogs.remove(class);
            return;
        };
        let mut catalog = ClassCatalog { corrected: Arc::clone(&resolved), resolved, learned: LearnedShapes::new() };
        if let Some(record) = self.class_record(class) {
            catalog.learn(&record.learned);
        }
        self.catalogs.insert(class.to_owned(), catalog);
    }

    /// A class's own catalog, corrected by what its nodes reported.
    pub fn catalog_of(&self, class: &str) -> Option<Arc<Catalog>> {
        self.catalogs.get(class).map(|catalog| Arc::clone(&catalog.corrected))
    }

    pub(super) fn catalog_or_default(&self, class: &str) -> Arc<Catalog> {
        self.catalog_of(class).unwrap_or_else(|| Arc::clone(&self.default_catalog))
    }

    /// Sets the outages that the controller plans around.
    pub fn set_outages(&mut self, outages: Vec<Outage>) {
        if self.outages != outages {
            self.outages = outages;
            self.touch(Topics::OUTAGES);
        }
    }

    pub(crate) fn outage_log(&self) -> &OutageLog {
        &self.outage_log
    }

    /// `edit` says whether planning needs to hear of it.
    pub(crate) fn edit_outage_log(&mut self, edit: impl FnOnce(&mut OutageLog) -> bool) {
        if edit(&mut self.outage_log) {
            self.outages = self.outage_log.all().cloned().collect();
            self.touch(Topics::OUTAGES);
        }
    }

    /// The outages that a controller has recorded on the pools.
    pub fn stored_outages(&self) -> Vec<Outage> {
        self.pool_records().flat_map(|record| &record.outages).cloned().collect()
    }

    pub(super) fn current_outages(&self) -> Vec<Outage> {
        match self.options.mode {
            Mode::Controller | Mode::Observer => self.outages.clone(),
            Mode::Reader | Mode::Files => self.stored_outages(),
        }
    }

    pub(super) fn planning_pools(&self) -> Vec<Arc<Pool>> {
        let observing = self.options.mode == Mode::Observer;
        self.pool_records()
            // The observed controller launches nothing for pods in a static pool, and that is no fault.
            .filter(|record| !observing || record.object.spec.replicas.is_none())
            .map(|record| {
                let mut pool = record.pool.clone();
                pool.catalog = self.catalog_or_default(&pool.class);
                pool.policies = self.policies_of(&pool.name);
                if observing && record.readable {
                    pool.not_ready = reported_fault(record);
                } else if pool.not_ready.is_none() {
                    pool.not_ready = self.class_fault(&pool.class);
                }
                Arc::new(pool)
            })
            .collect()
    }

    fn class_fault(&self, class: &str) -> Option<NotReady> {
        let Some(record) = self.class_record(class) else {
            let assumed = self.options.mode == Mode::Files && self.classes().next().is_none();
            return (!assumed).then(|| NotReady::ClassMissing { class: class.to_owned() });
        };
        let (reason, message) = class_verdict(record, self.options.mode, self.catalogs.contains_key(class))?;
        Some(NotReady::ClassNotReady {
            class: class.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
        })
    }
}

/// The reason and message for a class that is not ready.
fn class_verdict(record: &ClassRecord, mode: Mode, has_catalog: bool) -> Option<(&str, &str)> {
    const UNSETTLED: (&str, &str) = ("NodeClassReadinessUnknown", "its settings have not been checked yet");
    let metadata = &record.object.metadata;
    let conditions = record.object.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default();
    let refusal = record.refusal.as_ref().map(|(reason, message)| (*reason, message.as_str()));
    if metadata.deletion_timestamp.is_some() {
        return Some(("NodeClassTerminating", "it is being deleted"));
    }
    let Some(ready) = condition::find(conditions, condition::READY) else {
        return if mode == Mode::Controller { Some(UNSETTLED) } else { refusal };
    };
    let current = metadata.generation.is_none() || ready.observed_generation == metadata.generation;
    match ready.status {
        ConditionStatus::False => {
            let cause = root_cause(conditions, ready);
            Some((cause.reason.as_str(), cause.message.as_str()))
        }
        ConditionStatus::True if current => match mode {
            Mode::Controller => (!has_catalog).then_some(UNSETTLED),
            // The status may be another controller's, or in a file older than an edit.
            Mode::Files | Mode::Reader => refusal,
            Mode::Observer => None,
        },
        _ => Some(UNSETTLED),
    }
}

fn reported_fault(record: &PoolRecord) -> Option<NotReady> {
    let conditions = &record.object.status.as_ref()?.conditions;
    let ready = condition::find(conditions, condition::READY).filter(|ready| ready.status == ConditionStatus::False)?;
    let cause = root_cause(conditions, ready);
    Some(NotReady::Reported { reason: cause.reason.clone(), message: cause.message.clone() })
}

/// A Ready that is False only lists its failed inputs. The first of them has the reason that helps.
fn root_cause<'a>(conditions: &'a [Condition], ready: &'a Condition) -> &'a Condition {
    let mut inputs = ready.message.split(", ").filter_map(|input| input.strip_suffix("=False"));
    inputs.find_map(|input| condition::find(conditions, input)).unwrap_or(ready)
}
