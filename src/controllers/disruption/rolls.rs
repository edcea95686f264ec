//! Judges each roll at the end of its soak, and drops its state once it is over.

use std::{sync::Arc, time::Duration};

use super::records::{self, Stored};
use crate::{
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    disruption::{self, Review},
    explain,
    state::{Store, Topics},
};

const CONTROLLER: &str = "disruption.roll";
const CONCURRENCY: usize = 4;
const REST: Duration = Duration::from_secs(1);

pub async fn run(env: Arc<Env>) {
    let due = |store: &Store, alarm: &mut Alarm| -> Vec<String> {
        let has_roll = store.pool_records().any(|record| record.history.roll.is_some());
        let Some(snapshot) = has_roll.then(|| store.snapshot(alarm.now)) else { return Vec::new() };
        let mut due = Vec::new();
        for pool in &snapshot.pools {
            match disruption::review(&snapshot, pool) {
                Review::Wait(until) => until.into_iter().for_each(|until| alarm.at(until)),
                _ => due.push(pool.name.clone()),
            }
        }
        due
    };
    let topics = Topics::POOLS | Topics::CLASSES | Topics::CLAIMS | Topics::VIEW;
    workers::each(&env, CONTROLLER, CONCURRENCY, topics, due, judge).await;
}

async fn judge(env: Arc<Env>, name: String) -> Result<Duration, Error> {
    let Some(snapshot) = env.fresh_snapshot() else { return Ok(REST) };
    let Some((pool, judged)) = snapshot.pool(&name).zip(snapshot.ongoing.histories.get(&name)) else { return Ok(REST) };
    let review = disruption::review(&snapshot, pool);
    let edit = |stored: &mut Stored<'_>| {
        let roll = &mut stored.history.roll;
        let is_as_judged = *roll == judged.roll;
        match (&review, roll.as_mut()) {
            (Review::Wait(_), _) | (_, None) => return false,
            (Review::Forget, _) => *roll = None,
            (Review::Halt(setback), Some(roll)) => roll.halt = Some(explain::setback_message(setback)),
            (Review::AwaitDrain, Some(roll)) => roll.is_draining = true,
            (Review::SoakUntil(end), Some(roll)) => (roll.is_draining, roll.soak_until) = (false, Some(*end)),
            (Review::Soaked, Some(roll)) => {
                (roll.soaked, roll.is_draining, roll.soak_until, roll.halt) = (roll.done, false, None, None);
                roll.watched.clear();
            }
        }
        is_as_judged
    };
    if records::edit_pool(&env, &name, edit).await? && review == Review::Soaked {
        tracing::info!(controller = CONTROLLER, nodepool = name, "a soak has ended well");
    }
    Ok(REST)
}
