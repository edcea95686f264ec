//! The client's own rate limit. As in Karpenter, each kind has its own, so that a burst of claims holds up no eviction.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{convert::Kind, token_bucket::TokenBucket};

tokio::task_local! {
    static EXEMPT: ();
}

pub struct Pace {
    burst: u32,
    /// 0 is no limit.
    per_second: u32,
    buckets: Mutex<BTreeMap<Option<Kind>, Arc<TokenBucket>>>,
}

impl Pace {
    pub fn new(burst: u32, per_second: u32) -> Self {
        Self { burst, per_second, buckets: Mutex::default() }
    }

    /// For work whose requests are of use only if they land together.
    pub async fn exempt<T>(work: impl Future<Output = T>) -> T {
        EXEMPT.scope((), work).await
    }

    /// `None` stands for the kinds that are not watched.
    pub(super) async fn wait_turn(&self, kind: Option<Kind>) {
        if self.per_second > 0 && EXEMPT.try_with(|()| ()).is_err() {
            let new = || Arc::new(TokenBucket::new(self.burst, self.per_second));
            let bucket = Arc::clone(self.buckets.lock().entry(kind).or_insert_with(new));
            bucket.take().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_kind_has_its_own_rate_unless_the_work_is_exempt() {
        let seconds = async |pace: &Pace, kind: Kind| {
            let start = Instant::now();
            for _ in 0..30 {
                pace.wait_turn(Some(kind)).await;
            }
            start.elapsed().as_secs()
        };
        let pace = Pace::new(10, 5);
        assert_eq!([seconds(&pace, Kind::Node).await, seconds(&pace, Kind::Pod).await], [4, 4]);
        assert_eq!([Pace::exempt(seconds(&pace, Kind::Pod)).await, seconds(&pace, Kind::Pod).await], [0, 6]);
        assert_eq!(seconds(&Pace::new(10, 0), Kind::Pod).await, 0);
    }
}
