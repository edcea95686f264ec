//! All that the controllers get from outside: time, randomness, the API server and the cloud.
//!
//! Timers are tokio's, whose clock the simulated world pauses and moves on.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{
    task::{JoinError, spawn_blocking},
    time::{Instant, sleep},
};

use crate::{cloud::Cloud, model::Timestamp};

/// What a decision takes in virtual time for each object that it weighs, so that whatever is paced by its cost is too.
const SIMULATED_COST: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows tokio's clock from this moment on.
    Simulated(Timestamp, Instant),
}

impl Clock {
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Simulated(start, instant) => start.checked_add(instant.elapsed()).unwrap_or(Timestamp::MAX),
        }
    }

    /// Zero for a time that has passed.
    pub fn until(self, time: Timestamp) -> Duration {
        time.duration_since(self.now()).try_into().unwrap_or_default()
    }

    /// Zero for a time that, by another clock, is still to come.
    pub fn since(self, time: Timestamp) -> Duration {
        self.now().duration_since(time).try_into().unwrap_or_default()
    }
}

pub struct Seam {
    pub clock: Clock,
    pub random: Mutex<Rng>,
    /// It must not retry: every caller has a back-off of its own, and a retry could carry a write past the lease's end.
    pub client: kube::Client,
    pub cloud: Arc<dyn Cloud>,
}

impl Seam {
    /// The pause less a random part of up to half, so that a burst of retries spreads out.
    pub fn jitter(&self, pause: Duration) -> Duration {
        pause.mul_f64(0.5 + self.random.lock().f64() / 2.0)
    }

    /// Makes a decision about so many `objects`, off the threads that keep the lease. It fails if `decide` panics.
    pub async fn compute<T: Send + 'static>(
        &self,
        objects: usize,
        decide: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        if let Clock::System = self.clock {
            return spawn_blocking(decide).await;
        }
        // Another thread would finish at a moment that no seed fixes.
        let decision = tokio::spawn(async move { decide() }).await;
        sleep(SIMULATED_COST.saturating_mul(objects.try_into().unwrap_or(u32::MAX))).await;
        decision
    }
}
