//! The instance types that a pool's requirements leave of a catalog.
//!
//! Sifting a catalog is most of the work of a small plan, and gives the same pass after pass, so results are kept.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::dimensions::Dimensions;
use crate::{
    model::{CapacityType, Catalog, Requirement},
    units::Price,
};

const MOST_KEPT: usize = 64;

/// A catalog's address, the requirements, and the resources.
type Key = (usize, Vec<Requirement>, Vec<String>);

static KEPT: LazyLock<Mutex<FxHashMap<Key, Arc<Shelf>>>> = LazyLock::new(Mutex::default);

/// A kind is a type's place in the catalog.
pub struct Shelf {
    /// Keeps the catalog's address from being reused.
    catalog: Weak<Catalog>,
    /// By zone and capacity type, the kinds in order, with their prices.
    pub places: BTreeMap<(String, CapacityType), Vec<(usize, Price)>>,
    width: usize,
    allocatable: Vec<i64>,
}

impl Shelf {
    pub fn of(catalog: &Arc<Catalog>, wanted: Vec<Requirement>, dimensions: &Dimensions<'_>) -> Arc<Self> {
        let resources = dimensions.resources.iter().map(|name| (*name).to_owned()).collect();
        let key = (Arc::as_ptr(catalog).addr(), wanted, resources);
        if let Some(known) = KEPT.lock().get(&key) {
            return Arc::clone(known);
        }
        let shelf = Arc::new(Self::new(catalog, &key.1, dimensions));
        let mut kept = KEPT.lock();
        let is_full = kept.len() >= MOST_KEPT;
        kept.retain(|_, shelf| !is_full && shelf.catalog.strong_count() > 0);
        kept.insert(key, Arc::clone(&shelf));
        shelf
    }

    fn new(catalog: &Arc<Catalog>, wanted: &[Requirement], dimensions: &Dimensions<'_>) -> Self {
        let width = dimensions.resources.len();
        let mut allocatable = vec![0; catalog.instance_types.len() * width];
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (kind, instance_type) in catalog.instance_types.iter().enumerate() {
            if wanted.iter().all(|one| one.test.admits(instance_type.label(&one.key))) {
                let room = dimensions.room(&instance_type.allocatable, |_| 0, |_| None);
                allocatable[kind * width..][..width].copy_from_slice(&room[..width]);
                for offering in &instance_type.offerings {
                    let place = (offering.zone.as_str(), offering.capacity_type);
                    places.entry(place).or_default().push((kind, offering.price));
                }
            }
        }
        let places = places.into_iter().map(|((zone, bought), kinds)| ((zone.to_owned(), bought), kinds)).collect();
        Self { catalog: Arc::downgrade(catalog), places, width, allocatable }
    }

    /// In the dimensions that are resources.
    pub fn allocatable(&self, kind: usize) -> &[i64] {
        &self.allocatable[kind * self.width..][..self.width]
    }
}
