//! Lookups that are shared between callers and keep their last good answer.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cloud::CloudError;

/// Long enough for classes with the same terms to share a call, short enough to leave the pace to the controller.
pub const BRIEFLY: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Cache<V> {
    lifetime: fn(&V) -> Duration,
    slots: Mutex<HashMap<String, Slot<V>>>,
}

struct Slot<V> {
    used: Instant,
    /// The entry's value, readable during a fetch.
    last: Option<Arc<V>>,
    /// Locked during a fetch, so that concurrent callers wait for its answer.
    entry: Arc<tokio::sync::Mutex<Option<Entry<V>>>>,
}

struct Entry<V> {
    value: Arc<V>,
    expires: Instant,
    failing: bool,
}

impl<V> Cache<V> {
    pub fn new(lifetime: fn(&V) -> Duration) -> Self {
        Self { lifetime, slots: Mutex::default() }
    }

    /// Runs `fetch` only if the answer held has expired. Fails only if there has never been one.
    pub async fn get(&self, key: &str, fetch: BoxFuture<'_, Result<V, CloudError>>) -> Result<Arc<V>, CloudError> {
        let slot = self.slot(key);
        let mut held = slot.lock().await;
        if let Some(entry) = held.as_ref().filter(|entry| Instant::now() < entry.expires) {
            return Ok(entry.value.clone());
        }
        match fetch.await {
            Ok(value) => {
                let expires = Instant::now() + (self.lifetime)(&value);
                let value = Arc::new(value);
                *held = Some(Entry { value: value.clone(), expires, failing: false });
                if let Some(slot) = self.slots.lock().get_mut(key) {
                    slot.last = Some(value.clone());
                }
                Ok(value)
            }
            Err(error) => {
                let Some(entry) = held.as_mut() else { return Err(error) };
                if !entry.failing {
                    tracing::warn!(error = %error, "could not refresh a lookup; keeping its last answer");
                }
                entry.failing = true;
                entry.expires = Instant::now() + BRIEFLY;
                Ok(entry.value.clone())
            }
        }
    }

    /// The last answer whatever its age, for a caller that must not wait for a refresh. Fetches only a first one.
    pub async fn at_hand(&self, key: &str, fetch: BoxFuture<'_, Result<V, CloudError>>) -> Result<Arc<V>, CloudError> {
        let last = self.slots.lock().get(key).and_then(|slot| slot.last.clone());
        match last {
            Some(value) => Ok(value),
            None => self.get(key, fetch).await,
        }
    }

    fn slot(&self, key: &str) -> Arc<tokio::sync::Mutex<Option<Entry<V>>>> {
        let now = Instant::now();
        let mut slots = self.slots.lock();
        slots.retain(|held, slot| held == key || now.duration_since(slot.used) < FORGET_AFTER);
        let slot = slots.entry(key.to_owned()).or_insert_with(|| Slot { used: now, last: None, entry: Arc::default() });
        slot.used = now;
        slot.entry.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::{
        FutureExt,
        future::{pending, ready},
    };

    use super::*;
    use crate::cloud::aws::error::incomplete;

    async fn ask(cache: &Cache<u32>, key: &str, answer: Option<u32>) -> Option<u32> {
        let answer = answer.ok_or_else(|| incomplete("Describe", "answer"));
        cache.get(key, ready(answer).boxed()).await.ok().map(|value| *value)
    }

    #[tokio::test]
    async fn a_fresh_answer_is_shared_by_key() {
        let cache = Cache::new(|_| FORGET_AFTER);
        assert_eq!(ask(&cache, "a", Some(1)).await, Some(1));
        assert_eq!(ask(&cache, "a", Some(2)).await, Some(1));
        assert_eq!(ask(&cache, "b", Some(2)).await, Some(2));
    }

    #[tokio::test]
    async fn a_failed_refresh_keeps_the_last_answer() {
        let cache = Cache::new(|_| Duration::ZERO);
        assert_eq!(ask(&cache, "a", None).await, None);
        assert_eq!(ask(&cache, "a", Some(1)).await, Some(1));
        assert_eq!(ask(&cache, "a", Some(2)).await, Some(2));
        assert_eq!(ask(&cache, "a", None).await, Some(2));
    }

    #[tokio::test]
    async fn the_last_answer_is_at_hand_while_a_refresh_hangs() {
        let cache: Cache<u32> = Cache::new(|_| Duration::ZERO);
        assert_eq!(*cache.at_hand("a", ready(Ok(1)).boxed()).await.unwrap(), 1);
        let mut refresh = Box::pin(cache.get("a", pending().boxed()));
        assert!(refresh.as_mut().now_or_never().is_none());
        let answer = cache.at_hand("a", pending().boxed()).now_or_never();
        assert_eq!(*answer.unwrap().unwrap(), 1);
    }
}
