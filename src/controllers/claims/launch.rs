//! Gives each claim exactly one instance.
//!
//! A client token follows from the claim's uid and the number of its attempt. The number is stored on the claim before
//! the call, and rises only once the cloud has said that the token launched nothing. Whoever finds a claim in
//! mid-launch can therefore repeat the call without launching twice.

mod attempt;
mod choices;
mod failure;
mod outcome;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use self::{
    attempt::Attempt,
    choices::{Market, Unavailable},
    failure::Failure,
};
use super::{LIFECYCLE, outages, writes};
use crate::{
    api::{EC2NodeClass, NodeClaim},
    cloud::{CloudError, Instance, Launch, LaunchRequest, Refusal},
    controllers::{
        classes::shapes,
        runtime::{
            Env, Error,
            workers::{self, Alarm},
        },
    },
    convert::{
        Kind,
        lifecycle::{self, LAUNCHED},
    },
    model::{Timestamp, has_passed},
    state::{Store, Topics},
    telemetry::{Phase, Repeats},
    units::backoff::Backoff,
};

const CONCURRENCY: usize = 200;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CLASS_POLL: Duration = Duration::from_millis(250);
/// A claim that ran out of time while no controller was working on it still gets this long.
const FAIR_CHANCE: Duration = Duration::from_secs(30);

/// What is known of the token of a claim's current attempt.
#[derive(Clone)]
enum Token {
    Unsent,
    /// An earlier process may have sent it.
    Inherited,
    /// It may have launched an instance, so it must be sent again: with this request, if that is known.
    Unanswered(Option<Arc<LaunchRequest>>),
    /// It may have launched an instance, and only a listing can tell.
    Searching {
        since: Instant,
    },
    /// It launched nothing.
    Spent,
    /// With the class as it was at the launch, if that is known.
    Started(Instance, Option<Arc<EC2NodeClass>>),
}

/// This process's memory of one claim's launch.
#[derive(Clone)]
struct Launching {
    attempt: Option<Attempt>,
    token: Token,
    working_since: Instant,
    setbacks: u32,
    last_error: Option<CloudError>,
    lessons: Arc<shapes::Cache>,
}

/// The launches under way, by claim uid.
struct Launches {
    began: Timestamp,
    progress: Mutex<BTreeMap<String, Launching>>,
    errors: Mutex<Repeats>,
    lessons: Arc<shapes::Cache>,
}

pub async fn run(env: Arc<Env>) {
    let launches = Arc::new(Launches::inherit(&env.store(), env.now()));
    let due = |store: &Store, _: &mut Alarm| launches.due(&env, store);
    workers::each(&env, LIFECYCLE, CONCURRENCY, Topics::CLAIMS, due, |env, name| step(env, launches.clone(), name))
        .await;
}

fn awaits_launch(claim: &NodeClaim) -> bool {
    lifecycle::provider_id(claim).is_none() && !lifecycle::is_deleting(claim)
}

fn uid(claim: &NodeClaim) -> &str {
    claim.metadata.uid.as_deref().unwrap_or_default()
}

impl Launches {
    fn inherit(store: &Store, now: Timestamp) -> Self {
        let (waiting, lessons) = (store.claims().filter(|claim| awaits_launch(claim)), Arc::default());
        let progress =
            waiting.map(|claim| (uid(claim).to_owned(), Launching::new(claim, Token::Inherited, &lessons))).collect();
        Self { began: now, progress: Mutex::new(progress), errors: Mutex::default(), lessons }
    }

    fn launching(&self, claim: &NodeClaim) -> Launching {
        let known = self.progress.lock().get(uid(claim)).cloned();
        // The watch may deliver a predecessor's last claims late.
        let is_older = lifecycle::created(claim).as_second() < self.began.as_second();
        known.unwrap_or_else(|| {
            Launching::new(claim, if is_older { Token::Inherited } else { Token::Unsent }, &self.lessons)
        })
    }

    /// Lists the claims to work on, forgets the others, and logs each kind of error once for all claims.
    fn due(&self, env: &Env, store: &Store) -> Vec<String> {
        let waiting: BTreeMap<_, _> =
            store.claims().filter(|claim| awaits_launch(claim)).map(|claim| (uid(claim), claim.name_any())).collect();
        let mut progress = self.progress.lock();
        progress.retain(|uid, _| waiting.contains_key(uid.as_str()));

        let errors = || progress.values().filter_map(|progress| progress.last_error.as_ref());
        let codes: BTreeSet<_> = errors().map(|error| error.code.clone()).collect();
        for (reason, phase) in self.errors.lock().observe(codes, env.now()) {
            if phase == Phase::Started {
                env.metrics.error(LIFECYCLE);
            }
            match errors().find(|error| error.code == reason) {
                Some(error) => tracing::warn!(controller = LIFECYCLE, %reason, %error, "retrying launches"),
                None => tracing::info!(controller = LIFECYCLE, %reason, "no longer retrying launches"),
            }
        }

        let mut names: Vec<_> = waiting.into_values().collect();
        names.sort();
        names
    }
}

async fn step(env: Arc<Env>, launches: Arc<Launches>, name: String) -> Result<Duration, Error> {
    let claim = env.store().claim(&name).cloned();
    let Some(claim) = claim else { return Ok(Duration::ZERO) };
    let mut progress = launches.launching(&claim);
    let result = progress.advance(&env, &claim).instrument(writes::span(LIFECYCLE, &claim)).await;
    launches.progress.lock().insert(uid(&claim).to_owned(), progress);
    result
}

/// `None` asks for the next transition at once, and `Some` for a pause.
type Transition = Result<Option<Duration>, Error>;

impl Launching {
    fn new(claim: &NodeClaim, token: Token, lessons: &Arc<shapes::Cache>) -> Self {
        Self {
            attempt: Attempt::of(claim),
            token,
            working_since: Instant::now(),
            setbacks: 0,
            last_error: None,
            lessons: lessons.clone(),
        }
    }

    async fn advance(&mut self, env: &Env, seen: &NodeClaim) -> Result<Duration, Error> {
        let name = seen.name_any();
        loop {
            if let Token::Started(instance, class) = &self.token {
                // Also for a claim that is being deleted: its termination needs the provider id.
                let may_wait = self.working_since.elapsed() < FAIR_CHANCE;
                let recorded = outcome::record_launch(env, seen, instance, class.clone(), may_wait).await?;
                return Ok(if recorded { Duration::ZERO } else { CLASS_POLL });
            }
            // The live read refreshes the store, whose copy could name a token that has been left behind.
            if matches!(self.token, Token::Inherited) && env.cluster.get(Kind::NodeClaim, "", &name).await?.is_none() {
                return Ok(FIRST_PAUSE);
            }
            let latest = env.store().claim(&name).cloned();
            let Some(claim) = latest.filter(|claim| uid(claim) == uid(seen) && awaits_launch(claim)) else {
                return Ok(Duration::ZERO);
            };
            if let Some(pause) = self.transition(env, &claim).await? {
                return Ok(pause);
            }
        }
    }

    async fn transition(&mut self, env: &Env, claim: &NodeClaim) -> Transition {
        if self.attempt != Attempt::of(claim) {
            self.attempt = Attempt::of(claim);
            self.token = Token::Inherited;
        }
        match self.token.clone() {
            Token::Started(..) => Ok(None),
            Token::Inherited => {
                self.token = if self.attempt.is_some() { Token::Unanswered(None) } else { Token::Unsent };
                self.adopt_if_listed(env, claim).await;
                Ok(None)
            }
            Token::Searching { since } => self.search(env, claim, since).await,
            _ if self.is_overdue(env, claim) => self.time_out(env, claim).await,
            Token::Unanswered(Some(request)) => self.send(env, claim, request).await,
            Token::Unanswered(None) => self.rebuild_and_send(env, claim).await,
            Token::Unsent | Token::Spent => self.choose_and_send(env, claim).await,
        }
    }

    fn is_overdue(&self, env: &Env, claim: &NodeClaim) -> bool {
        let timeout = env.settings.launch_timeout;
        has_passed(lifecycle::created(claim), timeout, env.now())
            && self.working_since.elapsed() >= FAIR_CHANCE.min(timeout)
    }

    async fn choose_and_send(&mut self, env: &Env, claim: &NodeClaim) -> Transition {
        let market = match Market::of(env, &self.lessons, claim) {
            Ok(market) => market,
            Err(Unavailable::NotYet) => return Ok(Some(CLASS_POLL)),
            Err(Unavailable::Broken(failure)) => return give_up(env, claim, &failure).await,
        };
        let Some((capacity_type, choices)) = market.open_choices(self.attempt.map(|last| last.capacity_type)) else {
            let (failure, refusal) = market.why_none();
            outages::record(env, lifecycle::pool(claim), refusal.as_slice());
            return give_up(env, claim, &failure).await;
        };
        let is_spent = matches!(self.token, Token::Spent);
        let number = self.attempt.map_or(0, |last| last.number.wrapping_add(u32::from(is_spent)));
        let attempt = Attempt { number, capacity_type };
        attempt.store_on(env, claim).await?;
        self.attempt = Some(attempt);
        self.send(env, claim, Arc::new(market.request(claim, attempt, choices))).await
    }

    /// Repeats an attempt whose request is lost. Outages must not stop that: only the cloud knows if it launched.
    async fn rebuild_and_send(&mut self, env: &Env, claim: &NodeClaim) -> Transition {
        let market = match Market::of(env, &self.lessons, claim) {
            Ok(market) => Some(market),
            Err(Unavailable::NotYet) => return Ok(Some(CLASS_POLL)),
            Err(Unavailable::Broken(_)) => None,
        };
        if let Some((market, attempt)) = market.zip(self.attempt) {
            let choices = market.choices_despite_outages(attempt.capacity_type);
            if !choices.is_empty() {
                attempt.store_on(env, claim).await?;
                let request = LaunchRequest { in_doubt: true, ..market.request(claim, attempt, choices) };
                return self.send(env, claim, Arc::new(request)).await;
            }
        }
        self.token = Token::Searching { since: Instant::now() };
        Ok(None)
    }

    async fn send(&mut self, env: &Env, claim: &NodeClaim, request: Arc<LaunchRequest>) -> Transition {
        let is_repeat = matches!(self.token, Token::Unanswered(_));
        self.token = Token::Unanswered(Some(request.clone()));
        let launch = match env.cloud.launch(&request).await {
            Ok(launch) => launch,
            Err(error) => return self.note_error(env, claim, error).await,
        };
        self.last_error = None;
        match launch {
            Launch::Started { instance, refusals } => {
                note_refusals(env, &request, &refusals);
                self.token = Token::Started(instance, Some(request.class.clone()));
            }
            Launch::TokenInUse => self.token = Token::Searching { since: Instant::now() },
            Launch::Refused(refusals) => {
                note_refusals(env, &request, &refusals);
                self.token = Token::Spent;
                // A repeat can be refused, for a permission say, before the cloud has looked at its token.
                let adopted = is_repeat && self.adopt_if_listed(env, claim).await;
                if !adopted && !choices::narrows(&refusals, &request) {
                    return Ok(Some(self.next_pause(env)));
                }
            }
        }
        Ok(None)
    }

    async fn search(&mut self, env: &Env, claim: &NodeClaim, since: Instant) -> Transition {
        let is_conclusive = since.elapsed() >= env.settings.cloud_visibility_window;
        match tagged_instance(env, claim).await {
            Ok(Some(instance)) => self.token = Token::Started(instance, None),
            Ok(None) if is_conclusive => {
                self.token = Token::Spent;
                self.working_since = Instant::now();
            }
            Ok(None) => return Ok(Some(self.next_pause(env))),
            Err(_) if is_conclusive && self.last_error.is_some() && self.is_overdue(env, claim) => {
                return self.time_out(env, claim).await;
            }
            Err(error) => return self.note_error(env, claim, error).await,
        }
        self.last_error = None;
        Ok(None)
    }

    /// An extra look that proves nothing when it finds nothing, so its failure does not matter either.
    async fn adopt_if_listed(&mut self, env: &Env, claim: &NodeClaim) -> bool {
        let Ok(Some(instance)) = tagged_instance(env, claim).await else { return false };
        self.token = Token::Started(instance, None);
        true
    }

    async fn time_out(&mut self, env: &Env, claim: &NodeClaim) -> Transition {
        if matches!(self.token, Token::Unanswered(_)) && self.adopt_if_listed(env, claim).await {
            return Ok(None);
        }
        let failure = match &self.last_error {
            Some(error) => Failure::from(error),
            None => Failure::new("LaunchTimeout", "no instance was launched in time"),
        };
        outages::record_unless_dud(env, claim, LAUNCHED, failure.for_whole_pool());
        give_up(env, claim, &failure).await
    }

    async fn note_error(&mut self, env: &Env, claim: &NodeClaim, error: CloudError) -> Transition {
        let failure = Failure::from(&error);
        // Messages carry request ids, so only a new code is worth a write.
        if self.last_error.replace(error).is_none_or(|last| last.code != failure.code) {
            outcome::record_setback(env, claim, &failure).await?;
        }
        Ok(Some(self.next_pause(env)))
    }

    fn next_pause(&mut self, env: &Env) -> Duration {
        let longest = (env.settings.launch_timeout / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.setbacks = self.setbacks.saturating_add(1);
        env.seam().jitter(Backoff::new(FIRST_PAUSE, longest).pause(self.setbacks))
    }
}

fn note_refusals(env: &Env, request: &LaunchRequest, refusals: &[Refusal]) {
    refusals.iter().for_each(|refusal| env.metrics.launch_refused(refusal, request.capacity_type));
    outages::record(env, &request.pool, refusals);
}

async fn give_up(env: &Env, claim: &NodeClaim, failure: &Failure) -> Transition {
    outcome::record_failure(env, claim, failure).await?;
    Ok(Some(FIRST_PAUSE))
}

/// The oldest running instance that carries the claim's tag.
async fn tagged_instance(env: &Env, claim: &NodeClaim) -> Result<Option<Instance>, CloudError> {
    let name = claim.name_any();
    let listed = env.cloud.instances(Some(&name)).await?;
    Ok(listed.into_iter().filter(|instance| !instance.going).min_by_key(|instance| instance.launched))
}
