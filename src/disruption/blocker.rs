//! Why a machine stays.

use super::{BudgetUse, PodBlock};
use crate::{
    model::{NotReady, Timestamp},
    units::Price,
};

/// What keeps a move from being made, or calls one off.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Unmanaged,
    NoClaim,
    PoolMissing(String),
    PoolNotReady(String, NotReady),
    Starting,
    /// Another move or a deletion has taken it.
    Leaving,
    /// Pending pods are expected on it.
    Nominated,
    /// It was launched for the pods of this machine, which are still to come.
    Replacing(String),
    NodeProtected,
    Pod(PodBlock),
    /// `consolidateAfter` is `Never`.
    Never,
    /// `consolidateAfter` runs until then.
    Waiting(Timestamp),
    /// It has pods, and its pool or the move takes only empty machines.
    NotEmpty,
    /// It has no pods, so the rules for empty machines apply.
    Empty,
    NotDrifted,
    Unpriced,
    /// Its pool has only estimates for now, whose error could pass for a saving.
    PricesAwaited,
    NodeBudget(BudgetUse),
    /// A pod would have no place.
    NoRoom,
    /// No way to place its pods saves more than this.
    NoSaving(Price),
    SpotToSpotOff,
    /// Too few instance types are cheap enough, for spot or for `minValues`.
    TooFewTypes,
    /// This replacement's claim was deleted, or its node did not start in time.
    ReplacementFailed(String),
    ReplacementsTooDear {
        price: Price,
        ceiling: Price,
    },
}

impl Blocker {
    /// Whether planning cannot see it coming, so that the same move would be tried again and again.
    pub fn is_unforeseen(&self) -> bool {
        matches!(self, Self::NoRoom | Self::ReplacementFailed(_) | Self::ReplacementsTooDear { .. })
    }
}
