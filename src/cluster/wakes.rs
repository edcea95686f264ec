//! Wakes each controller for the changes that it has asked for. No writer has to remember who is waiting.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::timeout};

use crate::state::{Store, Topics};

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Vec<Weak<Wakes>>>);

impl Subscribers {
    pub fn add(&self, topics: Topics) -> Arc<Wakes> {
        let wakes = Arc::new(Wakes { topics, news: Mutex::default(), bell: Notify::new() });
        self.0.lock().push(Arc::downgrade(&wakes));
        wakes
    }

    pub fn announce(&self, news: Topics) {
        self.0.lock().retain(|subscriber| {
            let Some(wakes) = subscriber.upgrade() else { return false };
            if wakes.topics.touch(news) {
                *wakes.news.lock() |= news;
                wakes.bell.notify_one();
            }
            true
        });
    }
}

/// One controller's subscription. News that comes while it works is kept for it.
pub struct Wakes {
    topics: Topics,
    news: Mutex<Topics>,
    bell: Notify,
}

impl Wakes {
    /// What has happened since the last call.
    pub fn take(&self) -> Topics {
        std::mem::take(&mut self.news.lock())
    }

    /// Returns once there is something to [take](Self::take).
    pub async fn news(&self) {
        while *self.news.lock() == Topics::NONE {
            self.bell.notified().await;
        }
    }

    pub async fn news_within(&self, longest: Duration) {
        timeout(longest, self.news()).await.ok();
    }
}

/// The locked store. What was changed through it is announced when it is dropped.
pub struct StoreGuard<'a> {
    pub(super) store: MutexGuard<'a, Store>,
    pub(super) subscribers: &'a Subscribers,
}

impl Deref for StoreGuard<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl DerefMut for StoreGuard<'_> {
    fn deref_mut(&mut self) -> &mut Store {
        &mut self.store
    }
}

impl Drop for StoreGuard<'_> {
    fn drop(&mut self) {
        let news = self.store.take_news();
        if news != Topics::NONE {
            self.subscribers.announce(news);
        }
    }
}
