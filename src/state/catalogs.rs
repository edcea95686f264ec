//! The one pipeline behind every catalog: the cloud's figures, then what real nodes taught, then overlays.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::access::only;
use super::{Mode, Store, Topics};
use crate::convert::{Kind, OverlayRecord, Record, lifecycle};
use crate::model::{Catalog, Labels, LearnedShapes, Machine, Overlaid, Overlay, Pick, Pool, Stage, keys};

/// A class's catalog as the cloud gave it, and as real nodes have corrected it.
pub(super) struct ClassCatalog {
    resolved: Arc<Catalog>,
    learned: LearnedShapes,
    corrected: Arc<Catalog>,
    /// By reservation, the places that this cluster had in it when the cloud said how many were left.
    held: BTreeMap<String, u32>,
}

impl ClassCatalog {
    pub fn learn(&mut self, learned: &LearnedShapes) {
        if self.learned != *learned {
            self.learned.clone_from(learned);
            self.corrected = Arc::new(self.resolved.corrected(learned));
        }
    }
}

/// The overlays laid over each pool's catalog. It is kept while its inputs stay, since users cache by address.
#[derive(Default)]
pub(super) struct PoolCatalogs {
    overlays: Vec<Arc<Overlay>>,
    inputs: Vec<(Arc<Catalog>, Labels)>,
    overlaid: Overlaid,
    pub by_pool: BTreeMap<String, Arc<Catalog>>,
}

impl Store {
    /// Sets the instance types that a class can launch. `None` says that it cannot launch at present.
    pub fn set_class_catalog(&mut self, class: &str, mut catalog: Option<Arc<Catalog>>) {
        for gated in catalog.iter_mut().filter(|one| !self.features.reservations && !one.reservations.is_empty()) {
            *gated = Arc::new(gated.with_reservations(|_| false));
        }
        if self.catalogs.get(class).map(|held| &held.resolved) == catalog.as_ref() {
            return;
        }
        self.touch(Topics::CLASSES);
        let Some(resolved) = catalog else {
            self.catalogs.remove(class);
            return;
        };
        let mut held = BTreeMap::new();
        let launched = self.claims().filter(|claim| lifecycle::provider_id(claim).is_some());
        for id in launched.filter_map(|claim| lifecycle::label(claim, keys::RESERVATION_ID)) {
            *held.entry(id.to_owned()).or_default() += 1;
        }
        let mut catalog =
            ClassCatalog { corrected: Arc::clone(&resolved), resolved, learned: LearnedShapes::new(), held };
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

    /// What a claim of this pool and class launches from. `None` while the class cannot launch.
    pub(crate) fn launch_catalog(&self, pool: &str, class: &str) -> Option<Arc<Catalog>> {
        self.catalogs.contains_key(class).then(|| self.pool_catalog(pool, class))
    }

    /// The same, or a default class's.
    pub(crate) fn pool_catalog(&self, pool: &str, class: &str) -> Arc<Catalog> {
        self.catalog_for(&self.pool_catalogs(), pool, class)
    }

    pub(super) fn catalog_for(&self, catalogs: &PoolCatalogs, pool: &str, class: &str) -> Arc<Catalog> {
        let is_own = |_: &&Arc<Catalog>| self.pool_record(pool).is_some_and(|record| record.pool.class == class);
        catalogs.by_pool.get(pool).filter(is_own).cloned().unwrap_or_else(|| self.catalog_or_default(class))
    }

    pub(crate) fn overlay_records(&self) -> impl Iterator<Item = &Arc<OverlayRecord>> {
        self.records(Kind::NodeOverlay).filter_map(only!(Overlay))
    }

    /// The overlay of the same weight that keeps this one from applying.
    pub(crate) fn overlay_rival(&self, name: &str) -> Option<String> {
        self.pool_catalogs().overlaid.conflicts.get(name).cloned()
    }

    /// Whether there are pools, and the overlay selects no offering in the catalog of any.
    pub(crate) fn overlay_selects_nothing(&self, overlay: &Overlay) -> bool {
        let catalogs = self.pool_catalogs();
        let is_selected = catalogs.inputs.iter().any(|(catalog, labels)| {
            catalog.instance_types.iter().any(|one| {
                let mut picks = one.offerings.iter().flat_map(|offering| Pick::of(catalog, one, offering));
                picks.any(|pick| pick.matches(&overlay.selector, labels))
            })
        });
        !catalogs.inputs.is_empty() && !is_selected
    }

    pub(super) fn pool_catalogs(&self) -> Arc<PoolCatalogs> {
        let overlays: Vec<_> = self.overlay_records().filter_map(|record| record.overlay.clone().ok()).collect();
        let pools = || self.pool_records().map(|record| &record.pool).filter(|_| !overlays.is_empty());
        let inputs: Vec<_> = pools().map(|pool| (self.catalog_or_default(&pool.class), overlay_labels(pool))).collect();
        let mut kept = self.pool_catalogs.lock();
        let is_same = |((old, was), (new, is)): (&(Arc<Catalog>, Labels), &(_, _))| Arc::ptr_eq(old, new) && was == is;
        if kept.overlays != overlays
            || kept.inputs.len() != inputs.len()
            || !kept.inputs.iter().zip(&inputs).all(is_same)
        {
            let overlaid = Overlaid::new(overlays.clone(), &inputs);
            let by_pool = pools().zip(&inputs).map(|(pool, (catalog, labels))| {
                let uncorrected = self.catalogs.get(&pool.class).map_or(catalog, |own| &own.resolved);
                (pool.name.clone(), overlaid.over(catalog, uncorrected, labels))
            });
            *kept = Arc::new(PoolCatalogs { by_pool: by_pool.collect(), overlays: overlays.clone(), inputs, overlaid });
        }
        Arc::clone(&kept)
    }

    /// By reservation, the most nodes that this cluster can have in it: those that it had, and as many as were left.
    pub(super) fn stocks(&self, machines: &[Machine]) -> BTreeMap<String, u32> {
        let mut stocks = BTreeMap::<String, u32>::new();
        for pool in self.pool_records().map(|record| &record.pool) {
            let own = self.catalogs.get(&pool.class).filter(|_| self.options.mode == Mode::Controller);
            for reservation in &self.catalog_or_default(&pool.class).reservations {
                let launched =
                    machines.iter().map(|machine| &machine.facts).filter(|facts| facts.stage > Stage::Planned);
                let present =
                    || launched.filter(|facts| facts.label(keys::RESERVATION_ID) == Some(&reservation.id)).count();
                let held =
                    own.map_or_else(|| present() as u32, |own| own.held.get(&reservation.id).copied().unwrap_or(0));
                let stock = reservation.available.saturating_add(held).min(reservation.total.unwrap_or(u32::MAX));
                stocks.entry(reservation.id.clone()).and_modify(|known| *known = stock.min(*known)).or_insert(stock);
            }
        }
        stocks
    }
}

/// What an overlay can select a pool by.
fn overlay_labels(pool: &Pool) -> Labels {
    let mut labels = pool.labels.clone();
    labels.insert(keys::NODE_POOL.to_owned(), pool.name.clone());
    // A pool has one catalog. If it allows both tenancies it counts as default, which it launches unless a pod objects.
    let tenancies = [keys::DEFAULT_TENANCY, keys::DEDICATED_TENANCY];
    if let Some(tenancy) = tenancies.into_iter().find(|one| pool.requirements.admits(keys::TENANCY, Some(*one))) {
        labels.entry(keys::TENANCY.to_owned()).or_insert_with(|| tenancy.to_owned());
    }
    labels
}
