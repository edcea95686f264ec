//! Leader election on a Lease, by the same rules as client-go, so that headroom and Karpenter never act at once.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::ObjectMeta};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::{ApiError, requests::post_params, within};
use crate::{
    model::Timestamp,
    seam::{Clock, Seam},
};

const LEASE_SECONDS: i32 = 15;
/// Shorter than the lease, so that a write which passed the check lands before anyone else can lead.
const ACTING_TIME: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether this replica may act. It is a deadline and not a flag, so it lapses even while the process is frozen.
#[derive(Debug, Default)]
pub struct Leadership {
    uncontested: bool,
    until: Mutex<Option<Instant>>,
}

impl Leadership {
    /// For a replica that runs without an election.
    pub fn uncontested() -> Self {
        Self { uncontested: true, ..Self::default() }
    }

    pub fn is_held(&self) -> bool {
        self.uncontested || self.deadline().is_some()
    }

    fn deadline(&self) -> Option<Instant> {
        self.until.lock().filter(|until| Instant::now() < *until)
    }
}

/// The lease as it was last seen, and since when it has looked so. Its own times are on another machine's clock.
struct Sighting {
    record: LeaseSpec,
    since: Instant,
}

impl Sighting {
    fn is_open_to(&self, identity: &str, now: Instant) -> bool {
        let holder = self.record.holder_identity.as_deref().unwrap_or_default();
        let seconds = self.record.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs();
        holder.is_empty() || holder == identity || now.duration_since(self.since) >= Duration::from_secs(seconds.into())
    }
}

pub struct Election {
    clock: Clock,
    leases: Api<Lease>,
    name: String,
    identity: String,
    leadership: Arc<Leadership>,
    seen: Sighting,
}

impl Election {
    pub fn new(seam: &Seam, namespace: &str, name: &str, leadership: Arc<Leadership>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "headroom".to_owned());
        Self {
            clock: seam.clock,
            leases: Api::namespaced(seam.client.clone(), namespace),
            name: name.to_owned(),
            identity: format!("{host}_{:016x}", seam.random.lock().u64(..)),
            leadership,
            seen: Sighting { record: LeaseSpec::default(), since: Instant::now() },
        }
    }

    /// Returns once this replica leads.
    pub async fn acquire(&mut self) {
        let mut failing = false;
        while !self.leadership.is_held() {
            let error = match self.try_to_hold().await {
                Ok(true) => break,
                // A 409 means that another replica was quicker.
                outcome => outcome.err().filter(|error| error.code() != Some(409)),
            };
            if let (Some(error), false) = (&error, failing) {
                tracing::error!(controller = "leader", lease = self.name, %error, "could not acquire the lease");
            }
            failing = error.is_some();
            sleep(POLL_INTERVAL).await;
        }
        tracing::info!(controller = "leader", lease = self.name, identity = self.identity, "became the leader");
    }

    /// Renews the lease, and returns once this replica no longer leads.
    pub async fn hold(&mut self) {
        if self.leadership.uncontested {
            return std::future::pending().await;
        }
        let mut failure = None;
        while let Some(deadline) = self.leadership.deadline() {
            let pause = if failure.is_some() { POLL_INTERVAL } else { RENEW_INTERVAL };
            let renewal = async {
                sleep(pause).await;
                self.try_to_hold().await
            };
            let renewed = timeout_at(deadline, renewal).await;
            // A term that lapsed is over even if the lease is still ours, since writes were refused meanwhile.
            match renewed {
                Ok(Ok(true)) if Instant::now() < deadline => failure = None,
                Ok(Err(error)) => failure = Some(error.to_string()),
                _ => break,
            }
        }
        self.stand_down();
        tracing::warn!(controller = "leader", lease = self.name, error = failure, "stopped leading");
    }

    /// Refuses every write from now on.
    pub fn stand_down(&self) {
        *self.leadership.until.lock() = None;
    }

    /// Gives the lease up if it is ours, so that a standby need not wait for it to run out.
    pub async fn release(&self) {
        self.stand_down();
        if self.leadership.uncontested {
            return;
        }
        // A renewal that was cut short may still land, between our read and our write.
        let released = match self.try_to_release().await {
            Err(error) if error.is_conflict() => self.try_to_release().await,
            released => released,
        };
        if let Err(error) = released {
            tracing::warn!(controller = "leader", lease = self.name, %error, "could not release the lease");
        }
    }

    async fn try_to_release(&self) -> Result<(), ApiError> {
        let Some(mut lease) = within(REQUEST_TIMEOUT, self.leases.get_opt(&self.name)).await? else { return Ok(()) };
        if let Some(record) = &mut lease.spec
            && record.holder_identity.as_ref() == Some(&self.identity)
        {
            record.holder_identity = Some(String::new());
            record.lease_duration_seconds = Some(1);
            within(REQUEST_TIMEOUT, self.leases.replace(&self.name, &post_params(), &lease)).await?;
        }
        Ok(())
    }

    /// Takes or renews the lease. `false` when somebody else holds it.
    async fn try_to_hold(&mut self) -> Result<bool, ApiError> {
        let started = Instant::now();
        let found = within(REQUEST_TIMEOUT, self.leases.get_opt(&self.name)).await?;
        // A lease that was deleted keeps its last sighting, since its holder may not have noticed yet.
        if let Some(record) = found.as_ref().map(|lease| lease.spec.clone().unwrap_or_default())
            && record != self.seen.record
        {
            self.seen = Sighting { record, since: Instant::now() };
        }
        if !self.seen.is_open_to(&self.identity, Instant::now()) {
            return Ok(false);
        }
        let spec = Some(held_by(&self.identity, &self.seen.record, self.clock.now()));
        let params = post_params();
        match found {
            // The metadata carries the resource version, so of two replicas only one succeeds.
            Some(lease) => {
                within(REQUEST_TIMEOUT, self.leases.replace(&self.name, &params, &Lease { spec, ..lease })).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                within(REQUEST_TIMEOUT, self.leases.create(&params, &Lease { metadata, spec })).await?
            }
        };
        *self.leadership.until.lock() = Some(started + ACTING_TIME);
        Ok(true)
    }
}

fn held_by(identity: &str, before: &LeaseSpec, now: Timestamp) -> LeaseSpec {
    let mut record = before.clone();
    if record.holder_identity.as_deref() != Some(identity) {
        record.holder_identity = Some(identity.to_owned());
        record.acquire_time = Some(MicroTime(now));
        record.lease_transitions = Some(before.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    record.lease_duration_seconds = Some(LEASE_SECONDS);
    record.renew_time = Some(MicroTime(now));
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anothers_lease_opens_by_our_own_clock_however_old_it_claims_to_be() {
        let since = Instant::now();
        let seen = Sighting { record: held_by("other", &LeaseSpec::default(), Timestamp::UNIX_EPOCH), since };
        assert!(!seen.is_open_to("us", since + Duration::from_secs(14)));
        assert!(seen.is_open_to("us", since + Duration::from_secs(15)));
        assert!(seen.is_open_to("other", since));
    }

    #[test]
    fn only_a_change_of_holder_is_a_transition() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = held_by("a", &LeaseSpec::default(), at(1));
        let renewed = held_by("a", &first, at(2));
        assert_eq!((renewed.lease_transitions, &renewed.acquire_time), (Some(0), &first.acquire_time));
        assert_eq!(held_by("b", &renewed, at(3)).lease_transitions, Some(1));
    }

    #[test]
    fn leadership_lapses_without_anyone_ending_it() {
        let until = |deadline| Leadership { uncontested: false, until: Mutex::new(Some(deadline)) };
        assert!(until(Instant::now() + Duration::from_secs(3600)).is_held());
        assert!(!until(Instant::now()).is_held());
    }
}
