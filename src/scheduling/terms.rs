//! The conditions of one attempt at placing pods.

use std::rc::Rc;

use super::market::{Charge, Deal, Frontier, share_of};
use crate::units::Quantity;

/// What is left of each of the ledger's caps. `None` is a cap that is not enforced.
pub(super) type Rooms = Vec<Option<Quantity>>;

/// When pods' preferences count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Wishes {
    Never,
    /// kube-scheduler binds a pending pod to any machine that has room, so they only shape new nodes.
    #[default]
    OnNewNodes,
    /// A running pod is not moved to where they are met less.
    Everywhere,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Terms {
    pub rooms: Rooms,
    pub wishes: Wishes,
    /// Take the least of the limits rather than the lowest price.
    pub frugal: bool,
    /// Fill spot nodes even where that leaves few types to choose from.
    pub tight: bool,
    pub machines_only: bool,
}

impl Terms {
    pub fn within(rooms: Rooms) -> Self {
        Self { rooms, ..Self::default() }
    }

    pub fn is_limited(&self) -> bool {
        self.rooms.iter().any(Option::is_some)
    }

    pub fn room(&self, cap: usize) -> Option<Quantity> {
        self.rooms.get(cap).copied().flatten()
    }

    /// Whether a node may swap the charge `old` for `new`, when `charged` is what all planned nodes take.
    pub fn admits(&self, charged: &[Quantity], old: &[(usize, Quantity)], new: &[(usize, Quantity)]) -> bool {
        new.iter()
            .all(|&(cap, amount)| self.room(cap).is_none_or(|room| charged[cap] - share_of(old, cap) + amount <= room))
    }

    /// The sum of a charge's shares of what is left.
    pub fn share(&self, charge: &Charge) -> f64 {
        let shares =
            charge.iter().filter_map(|&(cap, amount)| Some(amount.as_f64() / self.room(cap)?.as_f64().max(1e-9)));
        shares.sum()
    }

    /// The best deal for a node that holds `load` and is charged `old` so far.
    pub fn pick(
        &self,
        frontier: &Frontier,
        load: &[i64],
        charged: &[Quantity],
        old: &[(usize, Quantity)],
    ) -> Option<Rc<Deal>> {
        let mut deals = frontier.holding(load).filter(|deal| self.admits(charged, old, &deal.charge));
        let best = match self.frugal {
            true => deals.min_by(|a, b| self.share(&a.charge).total_cmp(&self.share(&b.charge))),
            false => deals.next(),
        };
        best.cloned()
    }
}
