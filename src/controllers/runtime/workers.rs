//! Works on many objects side by side, so that one that is stuck or failing holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::{Id, JoinError, JoinSet},
    time::{Instant, sleep},
};

use super::{Env, Error};
use crate::{
    model::Timestamp,
    state::{Store, Topics},
    telemetry::{Phase, Repeats},
    units::backoff::Backoff,
};

/// The longest that a controller sleeps, so that a wall clock which has jumped is noticed.
pub const RESYNC: Duration = Duration::from_secs(300);
/// Scans hold the store's lock, so each is followed by a gap that grows with the cluster and with the time it took.
const SHORTEST_SCAN_GAP: Duration = Duration::from_millis(10);
const LONGEST_SCAN_GAP: Duration = Duration::from_secs(1);
const SCAN_GAP_PER_CLAIM: Duration = Duration::from_micros(100);
const SCAN_GAP_FACTOR: u32 = 20;
/// Keeps an object that stays due from spinning.
const SHORTEST_REST: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// When a controller has to look again though nothing changed.
pub struct Alarm {
    pub now: Timestamp,
    pub rings_in: Duration,
}

impl Alarm {
    pub fn new(now: Timestamp) -> Self {
        Self { now, rings_in: RESYNC }
    }

    /// A time that has passed sets no alarm.
    pub fn at(&mut self, time: Timestamp) {
        if time > self.now {
            self.rings_in = self.rings_in.min(time.duration_since(self.now).unsigned_abs());
        }
    }

    /// Whether `span` has gone by since `start`. If it has not, the alarm rings when it has.
    pub fn has_passed(&mut self, start: Timestamp, span: Duration) -> bool {
        let end = start.checked_add(span).unwrap_or(Timestamp::MAX);
        self.at(end);
        end <= self.now
    }
}

/// For ever runs `step` on the names that `due` lists, at most once at a time for each.
///
/// `due` is called with the store locked, after news of the `topics` and when its alarm rings. A step returns how long
/// its name is then left alone; after an error, that time grows.
pub async fn each<D, S, F>(
    env: &Arc<Env>,
    controller: &'static str,
    concurrency: usize,
    topics: Topics,
    due: D,
    step: S,
) where
    D: Fn(&Store, &mut Alarm) -> Vec<String>,
    S: Fn(Arc<Env>, String) -> F,
    F: Future<Output = Result<Duration, Error>> + Send + 'static,
{
    let wakes = env.cluster.wakes(topics);
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<Id, (String, Instant)> = BTreeMap::new();
    let (mut rests, mut failures) = (Rests::default(), Repeats::default());
    let mut finished = None::<Result<(Id, F::Output), JoinError>>;
    let mut queued = 0;
    loop {
        while let Some(joined) = finished.take().or_else(|| tasks.try_join_next_with_id()) {
            let (id, outcome) = joined.unwrap_or_else(|error| (error.id(), Err(error.into())));
            let Some((name, started)) = running.remove(&id) else { continue };
            match &outcome {
                Ok(_) => env.metrics.reconciled(controller, started.elapsed(), true),
                Err(Error::Panic(error)) => {
                    tracing::error!(controller, %name, reason = "Panic", %error, "a step panicked")
                }
                Err(_) => {}
            }
            rests.begin(name, outcome.map_err(Failure::from), Instant::now());
        }

        wakes.take();
        let (now, mut alarm) = (Instant::now(), Alarm::new(env.now()));
        let (mut names, claims) = {
            let store = env.store();
            (due(&store, &mut alarm), store.claim_count())
        };
        let gap = SCAN_GAP_PER_CLAIM
            .saturating_mul(claims.try_into().unwrap_or(u32::MAX))
            .max(now.elapsed() * SCAN_GAP_FACTOR);
        rests.keep(&names, now);
        report(env, controller, &rests, &mut failures);
        let wake = names
            .iter()
            .filter_map(|name| rests.end_of(name))
            .filter(|end| *end > now)
            .fold(now + alarm.rings_in, Instant::min);

        let mut busy: BTreeSet<String> = running.values().map(|(name, _)| name.clone()).collect();
        names.retain(|name| rests.end_of(name).is_none_or(|end| end <= now) && busy.insert(name.clone()));
        // Those that have waited longest go first.
        names.sort_by_key(|name| rests.end_of(name));
        let idle = concurrency.saturating_sub(running.len());
        let depth = names.len().saturating_sub(idle);
        env.metrics.queue_changed(controller, std::mem::replace(&mut queued, depth), depth);
        for name in names.into_iter().take(idle) {
            let id = tasks.spawn(step(env.clone(), name.clone())).id();
            running.insert(id, (name, now));
        }

        sleep(gap.clamp(SHORTEST_SCAN_GAP, LONGEST_SCAN_GAP)).await;
        tokio::select! {
            biased;
            Some(joined) = tasks.join_next_with_id() => finished = Some(joined),
            () = wakes.news_within(wake.saturating_duration_since(Instant::now())) => {}
        }
    }
}

struct Failure {
    cause: String,
    error: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { cause: error.cause(), error: error.to_string() }
    }
}

struct Rest {
    end: Instant,
    /// The last failure, and how many there were in a row.
    failure: Option<(Failure, u32)>,
}

/// By name, when each object may be worked on again.
#[derive(Default)]
struct Rests(BTreeMap<String, Rest>);

impl Rests {
    fn begin(&mut self, name: String, outcome: Result<Duration, Failure>, now: Instant) {
        let earlier = self.0.get(&name).and_then(|rest| rest.failure.as_ref()).map_or(0, |(_, count)| *count);
        let (pause, failure) = match outcome {
            Ok(pause) => (pause.max(SHORTEST_REST), None),
            Err(failure) => {
                let failures = earlier.saturating_add(1);
                (Backoff::new(FIRST_RETRY, LONGEST_RETRY).pause(failures), Some((failure, failures)))
            }
        };
        self.0.insert(name, Rest { end: now.checked_add(pause).unwrap_or(now + LONGEST_RETRY), failure });
    }

    /// Forgets the objects that have rested and need nothing more.
    fn keep(&mut self, due: &[String], now: Instant) {
        let due: BTreeSet<_> = due.iter().collect();
        self.0.retain(|name, rest| rest.end > now || due.contains(name));
    }

    fn end_of(&self, name: &str) -> Option<Instant> {
        self.0.get(name).map(|rest| rest.end)
    }

    /// A failure that one retry mends, as it does a lost race, is not worth a word.
    fn lasting_failures(&self) -> impl Iterator<Item = (&String, &Failure)> {
        self.0.iter().filter_map(|(name, rest)| match &rest.failure {
            Some((failure, 2..)) => Some((name, failure)),
            _ => None,
        })
    }
}

/// One line and one count for each cause, however many objects and retries it touches.
fn report(env: &Env, controller: &'static str, rests: &Rests, repeats: &mut Repeats) {
    let causes = rests.lasting_failures().map(|(_, failure)| failure.cause.clone()).collect();
    for (reason, phase) in repeats.observe(causes, env.now()) {
        if phase == Phase::Started {
            env.metrics.error(controller);
        }
        let affected: Vec<_> = rests.lasting_failures().filter(|(_, failure)| failure.cause == reason).collect();
        match affected.first() {
            Some((name, Failure { error, .. })) => {
                tracing::error!(controller, %name, count = affected.len(), %reason, %error, "a step keeps failing");
            }
            None => tracing::info!(controller, %reason, "the step no longer fails"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_slow_down_until_a_step_succeeds() {
        let (mut rests, now) = (Rests::default(), Instant::now());
        let mut after = |succeeds: bool| {
            let failure = Failure { cause: "HTTP403".into(), error: "forbidden".into() };
            rests.begin("a".into(), if succeeds { Ok(Duration::ZERO) } else { Err(failure) }, now);
            (rests.end_of("a").unwrap() - now, rests.lasting_failures().count())
        };
        assert_eq!(after(false), (FIRST_RETRY, 0));
        assert_eq!(after(false), (FIRST_RETRY * 2, 1));
        for _ in 0..100 {
            after(false);
        }
        assert_eq!(after(false), (LONGEST_RETRY, 1));
        assert_eq!(after(true), (SHORTEST_REST, 0));
        assert_eq!(after(false), (FIRST_RETRY, 0));
    }
}
