//! Works on many objects side by side, so that one that is stuck or failing holds up no other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::{Id, JoinError, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::{Context, Error};
use crate::{
    cluster::{self, ApiError},
    state::Store,
    telemetry::{Phase, Repeats},
};

/// How often `due` is asked when no machine changes, for what becomes due with time.
const TICK: Duration = Duration::from_secs(1);
/// In a large cluster it is asked less often: after this many times as long as it takes, up to [`LONGEST_TICK`].
const TICK_FACTOR: u32 = 2_000;
const LONGEST_TICK: Duration = Duration::from_secs(5);
const SHORTEST_SCAN_GAP: Duration = Duration::from_millis(10);
/// Scans hold the store's lock, so each is followed by a gap this many times as long.
const SCAN_GAP_FACTOR: u32 = 20;
/// Keeps an object that stays due from spinning.
const SHORTEST_REST: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// For ever runs `step` on the names that `due` lists, at most once at a time for each.
///
/// `due` is called with the store locked, after a change to a node, claim, pool or class, and at each tick. A step
/// returns how long its name is then left alone; after an error, that time grows.
pub(super) async fn each<D, S, F>(cx: &Arc<Context>, controller: &'static str, concurrency: usize, due: D, step: S)
where
    D: Fn(&Store) -> Vec<String>,
    S: Fn(Arc<Context>, String) -> F,
    F: Future<Output = Result<Duration, Error>> + Send + 'static,
{
    let mut changes = cx.cluster.changes();
    let mut tasks = JoinSet::new();
    let mut running: HashMap<Id, (String, Instant)> = HashMap::new();
    let (mut rests, mut failures) = (Rests::default(), Repeats::default());
    let mut finished = None::<Result<(Id, F::Output), JoinError>>;
    loop {
        while let Some(joined) = finished.take().or_else(|| tasks.try_join_next_with_id()) {
            let (id, outcome) = match joined {
                Ok((id, outcome)) => (id, outcome.map_err(Failure::from)),
                Err(error) => (error.id(), Err(Failure { cause: "Panic".to_owned(), error: error.to_string() })),
            };
            let Some((name, started)) = running.remove(&id) else { continue };
            if outcome.is_ok() {
                cx.metrics.reconciled(controller, started.elapsed(), true);
            }
            rests.begin(name, outcome, Instant::now());
        }

        let seen = changes.borrow_and_update().machines;
        let now = Instant::now();
        let mut names = due(&cx.cluster.store());
        let tick = if names.is_empty() { (now.elapsed() * TICK_FACTOR).clamp(TICK, LONGEST_TICK) } else { TICK };
        let gap = (now.elapsed() * SCAN_GAP_FACTOR).clamp(SHORTEST_SCAN_GAP, TICK);
        rests.keep(&names, now);
        report(cx, controller, &rests, &mut failures);

        let mut busy: HashSet<String> = running.values().map(|(name, _)| name.clone()).collect();
        names.retain(|name| rests.end_of(name).is_none_or(|end| end <= now) && busy.insert(name.clone()));
        // Those that have waited longest go first.
        names.sort_by_key(|name| rests.end_of(name));
        for name in names.into_iter().take(concurrency.saturating_sub(running.len())) {
            let id = tasks.spawn(step(cx.clone(), name.clone())).id();
            running.insert(id, (name, now));
        }

        sleep(gap).await;
        let changed = async { changes.wait_for(|changes| changes.machines != seen).await.is_ok() };
        tokio::select! {
            Some(joined) = tasks.join_next_with_id() => finished = Some(joined),
            true = changed => {}
            () = sleep_until(rests.next_end(now, tick)) => {}
        }
    }
}

/// What this error has in common with those that other objects meet for the same reason.
pub(super) fn cause_of(error: &ApiError) -> String {
    error.code().map_or_else(|| "NoAnswer".to_owned(), |code| format!("HTTP{code}"))
}

struct Failure {
    cause: String,
    error: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let cause = match &error {
            Error::Api(error) => cause_of(error),
            Error::Cloud(error) => error.code.clone(),
        };
        Self { cause, error: error.to_string() }
    }
}

struct Rest {
    end: Instant,
    /// The last failure, and how many there were in a row.
    failure: Option<(Failure, u32)>,
}

/// By name, when each object may be worked on again.
#[derive(Default)]
struct Rests(HashMap<String, Rest>);

impl Rests {
    fn begin(&mut self, name: String, outcome: Result<Duration, Failure>, now: Instant) {
        let earlier = self.0.get(&name).and_then(|rest| rest.failure.as_ref()).map_or(0, |(_, count)| *count);
        let (pause, failure) = match outcome {
            Ok(pause) => (pause.max(SHORTEST_REST), None),
            Err(failure) => {
                let pause = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(earlier)).min(LONGEST_RETRY);
                (pause, Some((failure, earlier.saturating_add(1))))
            }
        };
        self.0.insert(name, Rest { end: now.checked_add(pause).unwrap_or(now + LONGEST_RETRY), failure });
    }

    /// Forgets the objects that have rested and need nothing more.
    fn keep(&mut self, due: &[String], now: Instant) {
        let due: HashSet<_> = due.iter().collect();
        self.0.retain(|name, rest| rest.end > now || due.contains(name));
    }

    fn end_of(&self, name: &str) -> Option<Instant> {
        self.0.get(name).map(|rest| rest.end)
    }

    fn next_end(&self, now: Instant, tick: Duration) -> Instant {
        self.0.values().map(|rest| rest.end).filter(|end| *end > now).fold(now + tick, Instant::min)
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
fn report(cx: &Context, controller: &'static str, rests: &Rests, repeats: &mut Repeats) {
    let causes = rests.lasting_failures().map(|(_, failure)| failure.cause.clone()).collect();
    for (reason, phase) in repeats.observe(causes, cluster::now()) {
        if phase == Phase::Started {
            cx.metrics.error(controller);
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
