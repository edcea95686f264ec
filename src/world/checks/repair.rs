//! Only a node that has been unhealthy for its time is repaired, and none during a pause.

use std::time::Duration;

use serde_json::Value;

use crate::{
    model::{Timestamp, keys},
    world::{
        World,
        cloud::Machine,
        json::{holds, label, name},
    },
};

const NOT_READY_FOR: Duration = Duration::from_secs(30 * 60);
/// A second less than the two minutes, for times that are written in whole seconds.
const IMPAIRED_FOR: Duration = Duration::from_secs(119);

/// Whether it is impaired past its time, or has been silent past its time since `silent`.
fn is_past_its_time(machine: &Machine, silent: Option<Timestamp>, now: Timestamp) -> bool {
    silent.is_some_and(|since| since + NOT_READY_FOR <= now)
        || machine.impaired.is_some_and(|since| since + IMPAIRED_FOR <= now)
}

/// Such a machine uses no disruption budget.
pub fn is_written_off(machine: &Machine, now: Timestamp) -> bool {
    is_past_its_time(machine, machine.silent_since(now), now)
}

impl World {
    /// Called before the controller's deletion of a claim as unhealthy takes effect.
    pub(super) fn check_repair(&mut self, claim: &Value) {
        let Some(machine) = self.machine_of(claim) else { return };
        let now = self.now();
        // The controller may not have heard yet that a silence is over.
        let silent = machine.silence.filter(|(_, until)| now - self.lag() < *until).map(|(since, _)| since);
        // One that has not initialised may lack its devices.
        let starting =
            Some(machine.instance.launched - Duration::from_secs(1)).filter(|_| !holds(claim, "Initialized"));
        if !is_past_its_time(machine, starting.or(silent), now) {
            self.violate(format!("nodeclaim {} is repaired, though it is not unhealthy past its time", name(claim)));
        } else if self.is_pool_paused(label(claim, keys::NODE_POOL)) {
            self.violate(format!("nodeclaim {} is repaired during a pause", name(claim)));
        }
    }
}
