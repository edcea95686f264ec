//! A token bucket on tokio's clock.

use std::{num::NonZeroU32, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use tokio::time::{Instant, sleep};

pub struct TokenBucket {
    limiter: RateLimiter<NotKeyed, InMemoryState, Elapsed, NoOpMiddleware<Duration>>,
    /// Serves callers in the order in which they came.
    queue: tokio::sync::Mutex<()>,
}

struct Elapsed(Instant);

impl Clock for Elapsed {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

impl TokenBucket {
    /// It starts full.
    pub fn new(burst: u32, per_second: u32) -> Self {
        let [burst, per_second] = [burst, per_second].map(|count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN));
        let quota = Quota::per_second(per_second).allow_burst(burst);
        Self { limiter: RateLimiter::direct_with_clock(quota, Elapsed(Instant::now())), queue: Default::default() }
    }

    pub async fn take(&self) {
        let _turn = self.queue.lock().await;
        while let Err(empty) = self.limiter.check() {
            sleep(empty.wait_time_from(self.limiter.clock().now())).await;
        }
    }

    /// Takes as many of the `wanted` tokens as there are, and says how many.
    pub fn take_up_to(&self, wanted: usize) -> usize {
        (0..wanted).take_while(|_| self.limiter.check().is_ok()).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let (bucket, start) = (TokenBucket::new(50, 5), Instant::now());
        for taken in 1..=500_u32 {
            bucket.take().await;
            assert_eq!(start.elapsed(), Duration::from_millis(200) * taken.saturating_sub(50));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_rest_earns_no_more_than_one_burst() {
        let bucket = TokenBucket::new(50, 5);
        sleep(Duration::from_secs(3600)).await;
        assert_eq!([80, 1].map(|wanted| bucket.take_up_to(wanted)), [50, 0]);
    }
}
