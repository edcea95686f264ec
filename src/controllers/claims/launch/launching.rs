//! One batch's way from its first attempt to an instance for each of its claims.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::attempt::Attempt;
use super::choices::{self, Market, Unavailable};
use super::failure::Failure;
use super::listing::Listing;
use super::{batch, outcome};
use crate::api::NodeClaim;
use crate::cloud::{CloudError, Fleet, FleetRequest, Instance};
use crate::controllers::claims::{LIFECYCLE, outages, writes};
use crate::controllers::classes::shapes;
use crate::controllers::runtime::{Env, Error};
use crate::convert::Kind;
use crate::convert::lifecycle::{self, LAUNCHED};
use crate::model::{Timestamp, has_passed};
use crate::units::backoff::Backoff;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CLASS_POLL: Duration = Duration::from_millis(250);
/// A claim that ran out of time while no controller was working on it still gets this long.
const FAIR_CHANCE: Duration = Duration::from_secs(30);

/// What is known of the token of the current attempt.
#[derive(Clone)]
pub enum Token {
    Unsent,
    /// An earlier process may have sent it.
    Inherited,
    /// It may have launched instances, so it must be sent again: with this request, if that is known.
    Unanswered(Option<Arc<FleetRequest>>),
    /// It may have launched instances, and only a listing can tell.
    Searching {
        since: Instant,
    },
    /// It launched no more than is known.
    Spent,
}

/// An instance that has yet to be recorded on its claim, with its request if that is known.
#[derive(Clone)]
struct Started(Arc<NodeClaim>, Instance, Option<Arc<FleetRequest>>);

/// This process's memory of one batch.
#[derive(Clone)]
pub struct Launching {
    attempt: Option<Attempt>,
    token: Token,
    started: Vec<Started>,
    working_since: Instant,
    setbacks: u32,
    pub last_error: Option<CloudError>,
    lessons: Arc<shapes::Cache>,
}

/// `None` asks for the next transition at once, and `Some` for a pause.
type Transition = Result<Option<Duration>, Error>;

/// The batch's waiting claims. Never empty, and the first speaks for all.
type Claims<'a> = &'a [Arc<NodeClaim>];

impl Launching {
    pub fn new(token: Token, lessons: &Arc<shapes::Cache>) -> Self {
        let (working_since, lessons) = (Instant::now(), lessons.clone());
        Self { attempt: None, token, started: Vec::new(), working_since, setbacks: 0, last_error: None, lessons }
    }

    pub async fn advance(&mut self, env: &Env, member: &NodeClaim, listing: &Listing) -> Result<Duration, Error> {
        let tag = batch::tag(member);
        loop {
            if !self.record_started(env).await? {
                return Ok(CLASS_POLL);
            }
            let mut claims = batch::tagged(&env.store(), &tag);
            if matches!(self.token, Token::Inherited) {
                // Live reads refresh the store, whose copies could name a token that has been left behind.
                let reads =
                    claims.iter().map(|claim| async { env.cluster.get(Kind::NodeClaim, "", &claim.name_any()).await });
                let live: Vec<_> =
                    stream::iter(reads.collect::<Vec<_>>()).buffered(batch::CONCURRENT_WRITES).collect().await;
                if live.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&None) {
                    return Ok(FIRST_PAUSE);
                }
                claims = batch::tagged(&env.store(), &tag);
            }
            claims.retain(|claim| batch::id(claim) == batch::id(member));
            if claims.is_empty() {
                return Ok(Duration::ZERO);
            }
            if let Some(pause) = self.transition(env, &claims, listing).await? {
                return Ok(pause);
            }
        }
    }

    /// Says whether all are recorded. A claim that is being deleted gets its instance too, in order to terminate it.
    async fn record_started(&mut self, env: &Env) -> Result<bool, Error> {
        let may_wait = self.working_since.elapsed() < FAIR_CHANCE;
        let records = self.started.iter().map(|Started(claim, instance, request)| {
            let request = request.as_ref().map(|request| &request.each);
            outcome::record_launch(env, claim, instance, request, may_wait).instrument(writes::span(LIFECYCLE, claim))
        });
        let outcomes: Vec<_> =
            stream::iter(records.collect::<Vec<_>>()).buffered(batch::CONCURRENT_WRITES).collect().await;
        let mut are_recorded = outcomes.iter().map(|outcome| matches!(outcome, Ok(true)));
        self.started.retain(|_| are_recorded.next() != Some(true));
        outcomes.into_iter().try_fold(true, |all, recorded| Ok(recorded? && all))
    }

    /// Gives out the instances that no claim has, and says whether there was one.
    fn hand_out(
        &mut self,
        env: &Env,
        claims: Claims<'_>,
        mut instances: Vec<Instance>,
        request: Option<&Arc<FleetRequest>>,
    ) -> bool {
        let store = env.store();
        instances.retain(|instance| !instance.going && store.claim_by_provider_id(&instance.provider_id).is_none());
        instances.sort_by_key(|instance| instance.launched);
        let mut claims = claims.to_vec();
        claims.sort_by_key(|claim| store.claim(&claim.name_any()).is_none_or(|latest| lifecycle::is_deleting(latest)));
        let before = self.started.len();
        let pairs = claims.into_iter().zip(instances);
        self.started.extend(pairs.map(|(claim, instance)| Started(claim, instance, request.cloned())));
        self.started.len() > before
    }

    async fn transition(&mut self, env: &Env, claims: Claims<'_>, listing: &Listing) -> Transition {
        let stored = claims.iter().filter_map(|claim| Attempt::of(claim)).max();
        let is_own_enrolment =
            matches!(self.token, Token::Unsent) && self.attempt.is_none() && batch::shared_id(&claims[0]).is_some();
        if std::mem::replace(&mut self.attempt, stored) != stored && !is_own_enrolment {
            self.token = Token::Inherited;
        }
        match self.token.clone() {
            Token::Inherited => {
                self.token = if self.attempt.is_some() { Token::Unanswered(None) } else { Token::Unsent };
                self.adopt_inherited(env, claims, listing).await;
                Ok(None)
            }
            Token::Searching { since } => self.search(env, claims, since).await,
            _ if self.is_overdue(env, claims) => self.time_out(env, claims).await,
            Token::Unanswered(Some(request)) => self.send(env, claims, request).await,
            Token::Unanswered(None) => self.rebuild_and_send(env, claims).await,
            Token::Unsent | Token::Spent => self.choose_and_send(env, claims).await,
        }
    }

    fn is_overdue(&self, env: &Env, claims: Claims<'_>) -> bool {
        let timeout = env.settings.launch_timeout;
        have_all_waited(claims, timeout, env.now()) && self.working_since.elapsed() >= FAIR_CHANCE.min(timeout)
    }

    async fn choose_and_send(&mut self, env: &Env, claims: Claims<'_>) -> Transition {
        let market = match Market::of(env, &self.lessons, &claims[0]) {
            Ok(market) => market,
            Err(Unavailable::NotYet) => return Ok(Some(CLASS_POLL)),
            Err(Unavailable::Broken(failure)) => return give_up(env, claims, &failure).await,
        };
        let Some((capacity_type, choices)) = market.open_choices(self.attempt.map(|last| last.capacity_type)) else {
            let (failure, refusal) = market.why_none();
            outages::record(env, lifecycle::pool(&claims[0]), refusal.as_slice());
            return give_up(env, claims, &failure).await;
        };
        let is_spent = matches!(self.token, Token::Spent);
        let number = self.attempt.map_or(0, |last| last.number.wrapping_add(u32::from(is_spent)));
        let attempt = Attempt { number, capacity_type };
        self.store(env, claims, attempt).await?;
        self.send(env, claims, Arc::new(market.request(claims, attempt, choices))).await
    }

    async fn store(&mut self, env: &Env, claims: Claims<'_>, attempt: Attempt) -> Result<(), Error> {
        batch::all(claims.iter().map(|claim| attempt.store_on(env, claim)).collect()).await?;
        self.attempt = Some(attempt);
        Ok(())
    }

    /// Repeats an attempt whose request is lost. Outages must not stop that: only the cloud knows if it launched.
    async fn rebuild_and_send(&mut self, env: &Env, claims: Claims<'_>) -> Transition {
        let market = match Market::of(env, &self.lessons, &claims[0]) {
            Ok(market) => Some(market),
            Err(Unavailable::NotYet) => return Ok(Some(CLASS_POLL)),
            Err(Unavailable::Broken(_)) => None,
        };
        if let Some((market, attempt)) = market.zip(self.attempt) {
            let choices = market.choices_despite_outages(attempt.capacity_type);
            if !choices.is_empty() {
                self.store(env, claims, attempt).await?;
                let mut request = market.request(claims, attempt, choices);
                request.each.in_doubt = true;
                return self.send(env, claims, Arc::new(request)).await;
            }
        }
        self.token = Token::Searching { since: Instant::now() };
        Ok(None)
    }

    async fn send(&mut self, env: &Env, claims: Claims<'_>, request: Arc<FleetRequest>) -> Transition {
        let is_repeat = matches!(self.token, Token::Unanswered(_));
        self.token = Token::Unanswered(Some(request.clone()));
        let fleet = match env.cloud.launch_fleet(&request).await {
            Ok(fleet) => fleet,
            Err(error) => return self.note_error(env, claims, error).await,
        };
        self.last_error = None;
        let Fleet::Answered { instances, refusals } = fleet else {
            self.token = Token::Searching { since: Instant::now() };
            return Ok(None);
        };
        refusals.iter().for_each(|refusal| env.metrics.launch_refused(refusal, request.each.capacity_type));
        outages::record(env, &request.each.pool, &refusals);
        self.token = Token::Spent;
        // A repeat can be refused, for a permission say, before the cloud has looked at its token.
        let has_any = self.hand_out(env, claims, instances, Some(&request))
            || (is_repeat && self.adopt_if_listed(env, claims).await);
        Ok((!has_any && !choices::narrows(&refusals, &request.each)).then(|| self.next_pause(env)))
    }

    async fn search(&mut self, env: &Env, claims: Claims<'_>, since: Instant) -> Transition {
        let is_conclusive = since.elapsed() >= env.settings.cloud_visibility_window;
        match env
            .cloud
            .instances(Some(&batch::tag(&claims[0])))
            .await
            .map(|listed| self.hand_out(env, claims, listed, None))
        {
            Ok(true) => {}
            Ok(false) if is_conclusive => {
                self.token = Token::Spent;
                self.working_since = Instant::now();
            }
            Ok(false) => return Ok(Some(self.next_pause(env))),
            Err(_) if is_conclusive && self.last_error.is_some() && self.is_overdue(env, claims) => {
                return self.time_out(env, claims).await;
            }
            Err(error) => return self.note_error(env, claims, error).await,
        }
        self.last_error = None;
        Ok(None)
    }

    /// A claim that comes from a backup has an instance under its own name, even if it was launched in a batch.
    async fn adopt_inherited(&mut self, env: &Env, claims: Claims<'_>, listing: &Listing) {
        let Some(tags) = listing.tags(|| env.cloud.instances(None)).await else { return };
        let tagged = |tag: &str| tags.get(tag).cloned().unwrap_or_default();
        let mut others = claims.to_vec();
        others.retain(|claim| !self.hand_out(env, std::slice::from_ref(claim), tagged(&claim.name_any()), None));
        self.hand_out(env, &others, tagged(&batch::tag(&claims[0])), None);
    }

    /// An extra look that proves nothing when it finds nothing, so its failure does not matter either.
    async fn adopt_if_listed(&mut self, env: &Env, claims: Claims<'_>) -> bool {
        let listed = env.cloud.instances(Some(&batch::tag(&claims[0]))).await;
        self.hand_out(env, claims, listed.unwrap_or_default(), None)
    }

    async fn time_out(&mut self, env: &Env, claims: Claims<'_>) -> Transition {
        if matches!(self.token, Token::Unanswered(_)) && self.adopt_if_listed(env, claims).await {
            return Ok(None);
        }
        let failure = match &self.last_error {
            Some(error) => Failure::from(error),
            None => Failure::new("LaunchTimeout", "no instance was launched in time"),
        };
        outages::record_unless_dud(env, &claims[0], LAUNCHED, failure.for_whole_pool());
        give_up(env, claims, &failure).await
    }

    async fn note_error(&mut self, env: &Env, claims: Claims<'_>, error: CloudError) -> Transition {
        let failure = Failure::from(&error);
        // Messages carry request ids, so only a new code is worth a write.
        if self.last_error.replace(error).is_none_or(|last| last.code != failure.code) {
            batch::all(claims.iter().map(|claim| outcome::record_setback(env, claim, &failure)).collect()).await?;
        }
        Ok(Some(self.next_pause(env)))
    }

    fn next_pause(&mut self, env: &Env) -> Duration {
        let longest = (env.settings.launch_timeout / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.setbacks = self.setbacks.saturating_add(1);
        env.seam().jitter(Backoff::new(FIRST_PAUSE, longest).pause(self.setbacks))
    }
}

/// A batch is given up as a whole, and a fresh claim may share it with one that was inherited.
fn have_all_waited(claims: Claims<'_>, span: Duration, now: Timestamp) -> bool {
    claims.iter().all(|claim| has_passed(lifecycle::created(claim), span, now))
}

async fn give_up(env: &Env, claims: Claims<'_>, failure: &Failure) -> Transition {
    let records = claims
        .iter()
        .map(|claim| outcome::record_failure(env, claim, failure).instrument(writes::span(LIFECYCLE, claim)));
    batch::all(records.collect()).await?;
    Ok(Some(FIRST_PAUSE))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn a_batch_has_as_long_as_its_newest_claim() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        let claims = [0, 1000].map(|second| {
            let mut claim = NodeClaim::default();
            claim.metadata.creation_timestamp = Some(Time(at(second)));
            Arc::new(claim)
        });
        let is_overdue = |second| have_all_waited(&claims, Duration::from_secs(300), at(second));
        assert_eq!([1299, 1300].map(is_overdue), [false, true]);
    }
}
