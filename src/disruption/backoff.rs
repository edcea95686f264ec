//! Pauses that double with each failure.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::model::{Timestamp, has_passed};

const MOST_DOUBLINGS: u32 = 6;

#[derive(Clone, Copy, Debug)]
struct Strike {
    at: Timestamp,
    doublings: u32,
}

#[derive(Clone, Debug)]
pub struct Backoff {
    first_pause: Duration,
    strikes: BTreeMap<String, Strike>,
}

impl Backoff {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, strikes: BTreeMap::new() }
    }

    /// Records a failure and returns the pause that follows. Failures are forgotten after twice the longest pause.
    pub fn strike(&mut self, key: &str, now: Timestamp) -> Duration {
        let memory = self.pause(MOST_DOUBLINGS + 1);
        self.strikes.retain(|_, strike| !has_passed(strike.at, memory, now));
        let doublings = self.strikes.get(key).map_or(0, |last| (last.doublings + 1).min(MOST_DOUBLINGS));
        self.strikes.insert(key.to_owned(), Strike { at: now, doublings });
        self.pause(doublings)
    }

    pub fn resting(&self, now: Timestamp) -> BTreeSet<String> {
        let paused =
            self.strikes.iter().filter(|(_, strike)| !has_passed(strike.at, self.pause(strike.doublings), now));
        paused.map(|(key, _)| key.clone()).collect()
    }

    fn pause(&self, doublings: u32) -> Duration {
        self.first_pause.saturating_mul(1 << doublings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disruption::fixtures::at;

    #[test]
    fn pauses_double_up_to_a_cap_and_are_forgotten() {
        let mut backoff = Backoff::new(Duration::from_secs(1));
        let pauses: Vec<_> = (0..8).map(|_| backoff.strike("a", at(0)).as_secs()).collect();
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 64]);
        assert!(backoff.resting(at(63)).contains("a"));
        assert!(backoff.resting(at(64)).is_empty());
        assert_eq!(backoff.strike("a", at(128)).as_secs(), 1);
    }
}
