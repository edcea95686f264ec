//! Takes each stored move to its end, one step at a time, whoever began it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    CONTROLLER, marks,
    records::{self, Strike},
    surge,
};
use crate::{
    controllers::{
        claims::drain::{nodes::TAINT_DELAY, roll_call::RollCall},
        classes::warm_up,
        runtime::{
            Env, Error,
            workers::{self, Alarm},
        },
    },
    disruption::{self, Blocker, Circumstances, Milestone, Step},
    explain,
    model::{MovePhase, MoveRecord, Snapshot},
    state::{Store, Topics},
};

const CONCURRENCY: usize = 50;
/// For a step that has to wait for the store.
const RETRY: Duration = Duration::from_millis(500);
/// Keeps a step that changed nothing, such as one on a claim that is only assumed, from spinning.
const REST: Duration = Duration::from_millis(200);

/// How far a move's roll call has come. Losing it only repeats lists.
#[derive(Default)]
struct Listing {
    roll_call: RollCall,
    complete: BTreeSet<String>,
}

type Listings = Mutex<BTreeMap<String, Listing>>;

pub async fn run(env: Arc<Env>) {
    // Without its catalog a pool is not ready, which would call its moves off.
    warm_up::wait_for_catalogs(&env).await;
    let listings = Arc::new(Listings::default());
    let due = |store: &Store, alarm: &mut Alarm| -> Vec<String> {
        let mut due = Vec::new();
        if !store.moves().is_empty() {
            let snapshot = store.snapshot(alarm.now);
            for (record, step) in
                snapshot.ongoing.moves.iter().zip(disruption::next_steps(&snapshot, &circumstances(&env, false)))
            {
                match step {
                    Step::Wait(until) => until.into_iter().for_each(|until| alarm.at(until)),
                    _ => due.push(record.id.clone()),
                }
            }
        }
        listings.lock().retain(|id, _| due.contains(id));
        due
    };
    let wakes = Topics::CLUSTER | Topics::VIEW;
    workers::each(&env, CONTROLLER, CONCURRENCY, wakes, due, |env, id| advance(env, listings.clone(), id)).await;
}

fn circumstances(env: &Env, knows_every_pod: bool) -> Circumstances {
    Circumstances {
        options: env.settings.consolidation(),
        patience: env.settings.launch_timeout + env.settings.registration_timeout,
        is_stopping: env.cluster.is_stopping(),
        knows_every_pod,
    }
}

/// `None` if the view is stale, or the move is over.
async fn decide(
    env: &Env,
    id: &str,
    knows_every_pod: bool,
) -> Result<Option<(Arc<MoveRecord>, Step, Snapshot)>, Error> {
    // A move that is being begun is stored before its replacements are assumed.
    let spending = env.cluster.spending().await;
    let Some(snapshot) = env.fresh_snapshot() else { return Ok(None) };
    drop(spending);
    let Some(record) = snapshot.ongoing.moves.iter().find(|record| record.id == id).cloned() else { return Ok(None) };
    let circumstances = circumstances(env, knows_every_pod);
    let decision = env.seam().compute(snapshot.size(), move || {
        let step = disruption::next_step(&snapshot, &record, &circumstances);
        (record, step, snapshot)
    });
    Ok(Some(decision.await?))
}

async fn advance(env: Arc<Env>, listings: Arc<Listings>, id: String) -> Result<Duration, Error> {
    let env = env.as_ref();
    let mut decision = decide(env, &id, false).await?;
    if let Some((record, Step::RollCall, _)) = &decision {
        let mut listing = listings.lock().remove(&id).unwrap_or_default();
        let is_complete = listing.take_roll(env, record).await;
        if !matches!(is_complete, Ok(true)) {
            listings.lock().insert(id, listing);
            return is_complete.map(|_| RETRY);
        }
        decision = decide(env, &id, true).await?;
    }
    let Some((record, step, snapshot)) = decision else { return Ok(RETRY) };
    let record = record.as_ref();
    match step {
        Step::Wait(_) | Step::RollCall => {}
        Step::Mark(names) => marks::mark(env, record, &names).await?,
        // The machines that have dropped out are in no record from here on, which has them unmarked.
        Step::Commit(claims) => {
            let committed = MoveRecord { phase: MovePhase::Committed, since: env.now(), claims, ..record.clone() };
            let milestone = (record.phase != MovePhase::Committed).then_some((&snapshot, Milestone::Committed));
            records::write(env, Some(record), Some(&committed), None, milestone).await?;
            return Ok(Duration::ZERO);
        }
        Step::BeginSurge => {
            let surging =
                MoveRecord { phase: MovePhase::Surging, since: env.now(), surged: Some(env.now()), ..record.clone() };
            records::write(env, Some(record), Some(&surging), None, None).await?;
            return Ok(Duration::ZERO);
        }
        Step::Release(pods) => surge::release(env, &pods).await?,
        Step::Remove(names) => marks::remove(env, record, &names).await?,
        Step::Open(names) => marks::open(env, &names).await?,
        Step::CallOff(blocker) => {
            let is_paused = matches!(blocker, Blocker::Paused(_) | Blocker::Halted(_));
            let backs_off = blocker.is_unforeseen() || (!record.replacements.is_empty() && !is_paused);
            let halts = disruption::is_halting(&snapshot, record, &blocker);
            records::call_off(env, record, &explain::blocker_message(&blocker), backs_off, halts, &snapshot).await?;
        }
        Step::Cancel(names) => marks::cancel(env, record, &names).await?,
        Step::Unmark(names) => marks::unmark(env, record, &names).await?,
        Step::Finish { was_undone } => {
            let cause = "the pods of its last move needed a new node";
            let strike = was_undone.then(|| Strike::of_pool(record, cause));
            let milestone = (record.phase == MovePhase::Committed).then_some((&snapshot, Milestone::Finished));
            if records::write(env, Some(record), None, strike, milestone).await? && was_undone {
                tracing::info!(controller = CONTROLLER, nodepool = record.pool, "pausing consolidation, since {cause}");
            }
        }
    }
    Ok(REST)
}

impl Listing {
    /// Whether the store has every pod that reached the move's machines before their taint. They are listed one at a
    /// time, so that a large move keeps no drain waiting for its own list.
    async fn take_roll(&mut self, env: &Env, record: &MoveRecord) -> Result<bool, Error> {
        sleep(TAINT_DELAY).await;
        for name in &record.claims {
            let node = {
                let store = env.store();
                store.claim(name).and_then(|claim| store.node_of(claim)).cloned()
            };
            if let Some(node) = node.filter(|_| !self.complete.contains(name)) {
                if !self.roll_call.is_complete(env, &node.name).await? {
                    return Ok(false);
                }
                self.complete.insert(name.clone());
            }
        }
        Ok(true)
    }
}
