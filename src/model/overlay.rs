//! NodeOverlays: other prices and further resources for some instance types, in some pools.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Catalog, InstanceType, Labels, Pick, Selector, keys};
use crate::units::{Price, Quantity, Resources};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Overlay {
    pub name: String,
    pub weight: i32,
    pub selector: Selector,
    pub price: Option<PriceChange>,
    pub capacity: Resources,
}

/// In dollars, or in percent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PriceChange {
    To(f64),
    By(f64),
    ByPercent(f64),
}

impl PriceChange {
    fn of(self, price: Price) -> Price {
        Price::from_dollars(match self {
            Self::To(dollars) => dollars,
            Self::By(dollars) => price.dollars() + dollars,
            Self::ByPercent(percent) => price.dollars() * (1.0 + percent / 100.0),
        })
    }
}

/// The overlays in force, and those that are not.
#[derive(Debug, Default)]
pub(crate) struct Overlaid {
    /// Heaviest first.
    accepted: Vec<Arc<Overlay>>,
    /// By name, the overlay of the same weight that already sets what it sets.
    pub conflicts: BTreeMap<String, String>,
}

impl Overlay {
    /// The places in `offerings` of those that it selects, in a pool whose nodes have `labels`.
    fn selects(&self, catalog: &Catalog, instance_type: &Arc<InstanceType>, labels: &Labels) -> Vec<usize> {
        let offerings = instance_type.offerings.iter().enumerate();
        let selected = offerings.filter(|(_, offering)| {
            Pick::of(catalog, instance_type, offering).any(|pick| pick.matches(&self.selector, labels))
        });
        selected.map(|(index, _)| index).collect()
    }

    fn clashes_with(&self, other: &Self, pools: &[(Arc<Catalog>, Labels)]) -> bool {
        let share_price = self.price.is_some() && other.price.is_some();
        let share_resource = self.capacity.iter().any(|(name, _)| other.capacity.contains(name));
        let meet = |catalog: &Catalog, instance_type, labels| {
            let (own, others) =
                (self.selects(catalog, instance_type, labels), other.selects(catalog, instance_type, labels));
            (share_resource && !own.is_empty() && !others.is_empty())
                || (share_price && own.iter().any(|index| others.contains(index)))
        };
        self.weight == other.weight
            && (share_price || share_resource)
            && pools.iter().any(|(catalog, labels)| catalog.instance_types.iter().any(|one| meet(catalog, one, labels)))
    }
}

impl Overlaid {
    /// Each pool is its catalog and its nodes' labels. Of two overlays that clash, the later by name stays.
    pub fn new(mut overlays: Vec<Arc<Overlay>>, pools: &[(Arc<Catalog>, Labels)]) -> Self {
        overlays.sort_by_cached_key(|overlay| Reverse((overlay.weight, overlay.name.clone())));
        let mut outcome = Self::default();
        for overlay in overlays {
            match outcome.accepted.iter().find(|other| overlay.clashes_with(other, pools)) {
                Some(other) => drop(outcome.conflicts.insert(overlay.name.clone(), other.name.clone())),
                None => outcome.accepted.push(overlay),
            }
        }
        outcome
    }

    /// The catalog for a pool whose nodes have `labels`. `uncorrected` is `catalog` before nodes taught it anything.
    pub fn over(&self, catalog: &Arc<Catalog>, uncorrected: &Catalog, labels: &Labels) -> Arc<Catalog> {
        let mut overlaid = Catalog::clone(catalog);
        for (original, instance_type) in catalog.instance_types.iter().zip(&mut overlaid.instance_types) {
            let mut added = BTreeSet::new();
            // The heaviest comes last, and each starts from the cloud's figures, so that none stack.
            for overlay in self.accepted.iter().rev() {
                let selected = overlay.selects(catalog, original, labels);
                if selected.is_empty() {
                    continue;
                }
                let edited = Arc::make_mut(instance_type);
                for (index, change) in selected.into_iter().filter_map(|index| Some((index, overlay.price?))) {
                    edited.offerings[index].price = change.of(original.offerings[index].price);
                    overlaid.overlaid_prices.insert(original.name.clone());
                }
                for (name, amount) in overlay.capacity.iter() {
                    edited.capacity.set(name, amount);
                    edited.allocatable.set(name, amount);
                    added.insert(name);
                }
            }
            if !added.is_empty() {
                overlaid.overlaid_capacities.insert(original.name.clone());
                overlaid.overlaid_gpus.extend(added.contains(keys::NVIDIA_GPU).then(|| original.name.clone()));
                set_huge_pages_aside(Arc::make_mut(instance_type), uncorrected.get(&original.name).unwrap_or(original));
            }
        }
        if overlaid == **catalog { Arc::clone(catalog) } else { Arc::new(overlaid) }
    }
}

/// The kubelet takes huge pages out of the memory that pods can request. A real node's figure has that done already.
fn set_huge_pages_aside(instance_type: &mut InstanceType, uncorrected: &InstanceType) {
    let pages = instance_type.capacity.iter().filter(|(name, _)| name.starts_with("hugepages-"));
    let pages = pages.fold(Quantity::ZERO, |sum, (name, amount)| sum + amount - uncorrected.capacity.get(name));
    if pages > Quantity::ZERO {
        let left = (uncorrected.allocatable.get(keys::MEMORY) - pages).max(Quantity::ZERO);
        instance_type.allocatable.set(keys::MEMORY, left.min(instance_type.allocatable.get(keys::MEMORY)));
    }
}
