//! Which unhealthy machines to give up on.

use super::blocker::Blocker;
use crate::disruption::policy::Gate;
use crate::model::{Ailment, MachineFacts, Snapshot};

/// With more than this share of a pool unhealthy, rounded up, new nodes would likely fall ill too.
const BRAKE_PERCENT: usize = 20;

/// The machine's ailment, once it has lasted too long.
pub fn overdue<'a>(snapshot: &Snapshot, facts: &'a MachineFacts) -> Option<&'a Ailment> {
    facts.ailment.as_ref().filter(|ailment| ailment.due <= snapshot.now)
}

/// What keeps a machine whose ailment is overdue from being repaired.
pub fn hold(snapshot: &Snapshot, facts: &MachineFacts) -> Option<Blocker> {
    overdue(snapshot, facts)?;
    let pause = || Gate::new(snapshot).pause(snapshot.pool_of(facts)?).err();
    snapshot.is_shifted(facts).then_some(Blocker::ZoneShifted).or_else(|| brake(snapshot, facts)).or_else(pause)
}

/// Whether a machine has been down for so long that its pods have gone elsewhere, so that it uses no budget.
pub fn is_written_off(snapshot: &Snapshot, facts: &MachineFacts) -> bool {
    overdue(snapshot, facts).is_some() && brake(snapshot, facts).is_none()
}

/// How many of a pool's machines the brake keeps from being repaired.
pub fn braked(snapshot: &Snapshot, pool: &str) -> usize {
    let all = snapshot.machines.iter().map(|machine| machine.facts.as_ref());
    let own = all.filter(|facts| facts.pool() == Some(pool) && !facts.is_deleted());
    let due: Vec<_> = own.filter(|facts| overdue(snapshot, facts).is_some()).collect();
    due.first().and_then(|facts| brake(snapshot, facts)).map_or(0, |_| due.len())
}

/// A machine of no pool is judged by the whole cluster.
fn brake(snapshot: &Snapshot, facts: &MachineFacts) -> Option<Blocker> {
    let all = snapshot.machines.iter().map(|machine| &machine.facts);
    let peers = all.filter(|other| facts.pool().is_none() || other.pool() == facts.pool());
    let (size, unhealthy) =
        peers.fold((0_usize, 0), |(size, sick), other| (size + 1, sick + usize::from(other.ailment.is_some())));
    (unhealthy > (size * BRAKE_PERCENT).div_ceil(100)).then_some(Blocker::TooManyUnhealthy(unhealthy, size))
}
