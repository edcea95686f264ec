//! One listing of the cluster's instances for all the launches that want one at the same time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::cloud::{CloudError, Instance};
use crate::controllers::claims::LIFECYCLE;
use crate::units::backoff::Backoff;

const TRIES: u32 = 4;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));

/// The instances by the claim or batch that they are tagged with. `None` if the cloud would not say.
type Tags = Option<Arc<BTreeMap<String, Vec<Instance>>>>;

#[derive(Default)]
pub struct Listing {
    /// With the time at which it ended. Locked while the next is made.
    last: tokio::sync::Mutex<Option<(Instant, Tags)>>,
}

impl Listing {
    /// Waits for the listing that is under way, or else makes one.
    pub async fn tags<'a>(&self, list: impl Fn() -> BoxFuture<'a, Result<Vec<Instance>, CloudError>>) -> Tags {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if let Some((_, tags)) = last.as_ref().filter(|(ended, _)| *ended >= asked) {
            return tags.clone();
        }
        let mut failures = 0;
        let tags: Tags = loop {
            let error = match list().await {
                Ok(listed) => break Some(Arc::new(by_tag(listed))),
                Err(error) => error,
            };
            failures += 1;
            if failures == TRIES {
                tracing::warn!(controller = LIFECYCLE, %error, "could not look for the instances of inherited nodeclaims");
                break None;
            }
            sleep(RETRIES.pause(failures)).await;
        };
        *last = Some((Instant::now(), tags.clone()));
        tags
    }
}

fn by_tag(listed: Vec<Instance>) -> BTreeMap<String, Vec<Instance>> {
    let mut tags = BTreeMap::<_, Vec<_>>::new();
    for instance in listed {
        tags.entry(instance.claim.clone().unwrap_or_default()).or_default().push(instance);
    }
    tags
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::FutureExt;
    use futures::future::{join_all, ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_together_share_one_listing_and_its_retries() {
        let (listing, calls) = (Listing::default(), AtomicU32::new(0));
        // The first round fails throughout, and the second once.
        let list = || {
            let error = CloudError { action: "List", code: "Unavailable".into(), message: String::new() };
            let fails = calls.fetch_add(1, Ordering::Relaxed) <= TRIES;
            ready(if fails { Err(error) } else { Ok(Vec::<Instance>::new()) }).boxed()
        };
        for (is_answered, total) in [(false, TRIES), (true, TRIES + 2)] {
            let answers = join_all((0..50).map(|_| listing.tags(list))).await;
            assert!(answers.iter().all(|tags| tags.is_some() == is_answered));
            assert_eq!(calls.load(Ordering::Relaxed), total);
            sleep(Duration::from_secs(1)).await;
        }
    }
}
