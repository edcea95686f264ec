//! The Eviction API.

use super::{Denial, NOT_FOUND};
use crate::world::{World, agenda::Key};

impl World {
    pub(super) fn evict(&mut self, key: &Key) -> Result<(), Denial> {
        let pod = self.index.pods.get(key).ok_or(NOT_FOUND)?.clone();
        if pod.is_running && !pod.is_deleted {
            let budgets: Vec<_> = self.pod_budgets(&key.namespace).filter(|budget| pod.is_covered_by(budget)).collect();
            if budgets.len() > 1 {
                return Err(Denial { code: 500, reason: "InternalError" });
            }
            if let Some(budget) = budgets.first() {
                let (healthy, desired) = self.health(budget);
                let always = budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow";
                if !(healthy > desired || (!pod.is_ready && (always || (healthy >= desired && desired > 0)))) {
                    return Err(Denial { code: 429, reason: "TooManyRequests" });
                }
            }
        }
        if !pod.is_deleted {
            self.check_eviction(&pod);
            self.count_eviction(&pod);
        }
        self.delete(key, None)?;
        self.note_eviction(&pod);
        Ok(())
    }
}
