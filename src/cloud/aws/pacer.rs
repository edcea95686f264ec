//! A token bucket that keeps one action within EC2's request rate.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub struct Pacer {
    /// The time in which one token comes back.
    interval: Duration,
    /// The time in which an empty bucket fills.
    depth: Duration,
    full_at: Mutex<Instant>,
    /// Serves callers in the order in which they came.
    queue: tokio::sync::Mutex<()>,
}

impl Pacer {
    /// EC2's default bucket for an action that changes something.
    pub fn for_writes() -> Self {
        Self::new(50, 5)
    }

    /// EC2's default bucket for a Describe action.
    pub fn for_reads() -> Self {
        Self::new(100, 20)
    }

    fn new(burst: u32, per_second: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, depth: interval * burst, full_at: Mutex::new(Instant::now()), queue: Default::default() }
    }

    pub async fn take(&self) {
        let _turn = self.queue.lock().await;
        while let Err(wait) = self.try_take(Instant::now()) {
            sleep(wait).await;
        }
    }

    /// After being throttled: other clients of the account draw on the same bucket, and it is empty.
    pub fn drain(&self) {
        *self.full_at.lock() = Instant::now() + self.depth;
    }

    fn try_take(&self, now: Instant) -> Result<(), Duration> {
        let mut full_at = self.full_at.lock();
        let owed = full_at.saturating_duration_since(now) + self.interval;
        if owed > self.depth {
            return Err(owed - self.depth);
        }
        *full_at = now + owed;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_at_once_and_the_rest_at_the_refill_rate() {
        let pacer = Pacer::for_writes();
        let start = Instant::now();
        let mut now = start;
        for launch in 1..=500_u32 {
            while let Err(wait) = pacer.try_take(now) {
                now += wait;
            }
            assert_eq!(now - start, Duration::from_millis(200) * launch.saturating_sub(50));
        }
    }

    #[test]
    fn throttling_ends_the_burst() {
        let pacer = Pacer::for_writes();
        let now = Instant::now();
        pacer.drain();
        assert!(pacer.try_take(now).is_err());
    }
}
