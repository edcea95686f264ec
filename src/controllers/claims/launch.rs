//! Gives each claim exactly one instance.
//!
//! Like claims are launched as a batch, in one call, and any other claim is a batch of one. A client token follows from
//! the batch's id and the number of its attempt. Both are stored on its claims before the call, and the number rises
//! only once all that the token launched is recorded. Whoever finds claims in mid-launch can therefore repeat the call
//! without launching twice, and can put any claim that has no attempt in a new batch.

mod attempt;
pub mod batch;
mod choices;
mod failure;
mod launching;
mod listing;
mod outcome;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use parking_lot::Mutex;
use tracing::Instrument;

use self::launching::{Launching, Token};
use self::listing::Listing;
use super::{LIFECYCLE, writes};
use crate::api::NodeClaim;
use crate::controllers::classes::shapes;
use crate::controllers::runtime::workers::{self, Alarm};
use crate::controllers::runtime::{Env, Error};
use crate::convert::lifecycle;
use crate::model::Timestamp;
use crate::state::{Store, Topics};
use crate::telemetry::{Phase, Repeats};

const CONCURRENCY: usize = 200;
/// Starts the name of the step that gathers some like claims. No object's name has a slash.
const LIKE: &str = "like/";

/// The launches under way.
struct Launches {
    began: Timestamp,
    /// The ids of the claims and batches that were waiting then.
    found: BTreeSet<String>,
    /// By the batch's id. `None` while its claims are being told of it.
    progress: Mutex<BTreeMap<String, Option<Launching>>>,
    errors: Mutex<Repeats>,
    lessons: Arc<shapes::Cache>,
    listing: Listing,
}

pub async fn run(env: Arc<Env>) {
    let launches = Arc::new(Launches::inherit(&env.store(), env.now()));
    let due = |store: &Store, _: &mut Alarm| launches.due(&env, store);
    workers::each(&env, LIFECYCLE, CONCURRENCY, Topics::CLAIMS, due, |env, name| step(env, launches.clone(), name))
        .await;
}

impl Launches {
    fn inherit(store: &Store, now: Timestamp) -> Self {
        let found = batch::waiting(store).map(|claim| batch::id(claim).to_owned()).collect();
        Self {
            began: now,
            found,
            progress: Mutex::default(),
            errors: Mutex::default(),
            lessons: Arc::default(),
            listing: Listing::default(),
        }
    }

    fn is_inherited(&self, claim: &NodeClaim) -> bool {
        // The watch may deliver a predecessor's last claims late.
        lifecycle::created(claim).as_second() < self.began.as_second() || self.found.contains(batch::id(claim))
    }

    /// For a claim whose launch this process has not begun.
    fn first_token(&self, claim: &NodeClaim) -> Token {
        if self.is_inherited(claim) || attempt::Attempt::of(claim).is_some() { Token::Inherited } else { Token::Unsent }
    }

    /// Lists the steps to take, forgets the batches that are done, and logs each kind of error once for all of them.
    fn due(&self, env: &Env, store: &Store) -> Vec<String> {
        let ids: BTreeSet<_> = batch::waiting(store).map(|claim| batch::id(claim)).collect();
        let mut progress = self.progress.lock();
        progress.retain(|id, launching| launching.is_none() || ids.contains(id.as_str()));

        let errors = || progress.values().flatten().filter_map(|launching| launching.last_error.as_ref());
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

        let steps = batch::waiting(store).filter_map(|claim| {
            if is_free(claim, &progress) && env.cloud.largest_fleet() > 1 {
                return Some(format!("{LIKE}{}", batch::likeness(claim)));
            }
            (!matches!(progress.get(batch::id(claim)), Some(None))).then(|| batch::tag(claim))
        });
        steps.collect::<BTreeSet<_>>().into_iter().collect()
    }

    async fn gather(&self, env: &Env, likeness: &str) -> Result<(), Error> {
        batch::await_creations(env).await;
        let mut claims: Vec<_> = {
            let (store, progress) = (env.store(), self.progress.lock());
            let like =
                batch::waiting(&store).filter(|claim| is_free(claim, &progress) && batch::likeness(claim) == likeness);
            like.take(env.cloud.largest_fleet()).cloned().collect()
        };
        if claims.len() > 1 && claims.iter().any(|claim| self.is_inherited(claim)) {
            self.set_aside_tagged(env, &mut claims).await;
        }
        let (id, token) = match claims.as_slice() {
            [] => return Ok(()),
            [only] => (batch::id(only).to_owned(), self.first_token(only)),
            _ => (batch::new_id(env), Token::Unsent),
        };
        self.progress.lock().insert(id.clone(), None);
        let told = if claims.len() > 1 { batch::enrol(env, &claims, &id).await } else { Ok(()) };
        self.progress.lock().insert(id, Some(Launching::new(token, &self.lessons)));
        Ok(told?)
    }

    /// A claim that comes from a backup may have an instance and no attempt. It goes alone, so as to adopt that.
    async fn set_aside_tagged(&self, env: &Env, claims: &mut Vec<Arc<NodeClaim>>) {
        let tags = self.listing.tags(|| env.cloud.instances(None)).await;
        // Launches go on without a listing, and each claim that could have an instance then looks once more.
        let may_have_one = |claim: &NodeClaim| match &tags {
            Some(tags) => tags.contains_key(&claim.name_any()),
            None => self.is_inherited(claim),
        };
        let mut progress = self.progress.lock();
        for claim in claims.iter().filter(|claim| may_have_one(claim)) {
            progress.insert(batch::id(claim).to_owned(), Some(Launching::new(Token::Inherited, &self.lessons)));
        }
        claims.retain(|claim| is_free(claim, &progress));
    }
}

/// Whether nothing has been sent for the claim, so that it may join a batch. If the store's copy is too old to show
/// another process's attempt, its enrolment meets a conflict.
fn is_free(claim: &NodeClaim, progress: &BTreeMap<String, Option<Launching>>) -> bool {
    attempt::Attempt::of(claim).is_none() && !progress.contains_key(batch::id(claim))
}

async fn step(env: Arc<Env>, launches: Arc<Launches>, name: String) -> Result<Duration, Error> {
    if let Some(likeness) = name.strip_prefix(LIKE) {
        return launches.gather(&env, likeness).await.map(|()| Duration::ZERO);
    }
    let first = batch::tagged(&env.store(), &name).into_iter().next();
    let Some(first) = first else { return Ok(Duration::ZERO) };
    let id = batch::id(&first).to_owned();
    let begun = launches.progress.lock().get(&id).cloned().flatten();
    let mut launching = begun.unwrap_or_else(|| Launching::new(launches.first_token(&first), &launches.lessons));
    let span = if name == first.name_any() { writes::span(LIFECYCLE, &first) } else { batch::span(&first) };
    let result = launching.advance(&env, &first, &launches.listing).instrument(span).await;
    launches.progress.lock().insert(id, Some(launching));
    result
}
