//! Plans for pending pods, creates their claims, and has the outcome reported. When observing, it only reports.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    task::JoinError,
    time::{Instant, sleep_until},
};

use super::{
    CONTROLLER,
    batch::{LastPass, Outlook, Schedule},
    report::{Causes, Judged, POD_EVENT_BURST, Reporter},
    unbound::Unbound,
};
use crate::{
    cluster::{ApiError, Subject},
    controllers::{
        claims::{
            spec,
            writes::{self, Assumed},
        },
        classes::warm_up,
        runtime::{Env, cause_of},
    },
    model::{Snapshot, Stage},
    scheduling::{self, NewNode, Plan},
    state::{Placements, Topics},
};

const CONCURRENT_CREATIONS: usize = 64;
/// A flood of changes is looked at this often.
const COALESCE: Duration = Duration::from_millis(20);
/// An alert watches the time of the last pass, which is renewed this often while that pass still holds.
const HEARTBEAT: Duration = Duration::from_secs(60);
const FAILURE_RETRY: Duration = Duration::from_secs(1);

pub async fn run(env: Arc<Env>) {
    env.store().set_placements(Placements::default());
    let wakes = env.cluster.wakes(Topics::CLUSTER);
    if !env.settings.observe {
        warm_up::wait_for_catalogs(&env).await;
    }
    let mut schedule = Schedule::new(env.settings.batch_idle_duration, env.settings.batch_max_duration, Instant::now());
    let mut provisioner = Provisioner::default();
    loop {
        schedule.note(wakes.take(), Instant::now());
        let due = schedule.due();
        if Instant::now() < due {
            if schedule.is_idle() && env.cluster.can_provision() {
                env.metrics.confirm_provisioning(env.now());
            }
            wakes.news_within(HEARTBEAT.min(due - Instant::now())).await;
            sleep_until(due.min(Instant::now() + COALESCE)).await;
        } else if env.cluster.can_provision() {
            provisioner.pass(&env, &mut schedule).await;
        } else {
            env.cluster.until(Topics::VIEW, || env.cluster.can_provision()).await;
        }
    }
}

#[derive(Default)]
struct Provisioner {
    reporter: Reporter,
    planning_failures: Causes,
    creation_failures: Causes,
    unbound: Unbound,
    /// The uids of the last pass's unschedulable pods.
    unschedulable: BTreeSet<String>,
}

impl Provisioner {
    async fn pass(&mut self, env: &Env, schedule: &mut Schedule) {
        let spending = env.cluster.spending().await;
        env.store().expire_assumed(writes::ASSUMPTION_LIFE, env.now());
        let started = Instant::now();
        let planned = plan(env).await;
        let cost = started.elapsed();
        let failure = planned.as_ref().err().map(|error| ("Panic".to_owned(), error.to_string()));
        self.planning_failures.report(env, "could not plan", failure.into_iter().collect());
        let Ok((judged, snapshot, plan)) = planned else {
            return schedule.retry_at(Instant::now() + FAILURE_RETRY);
        };
        env.metrics.scheduled(CONTROLLER, cost);

        let assumed = if env.settings.observe {
            Vec::new()
        } else {
            self.unbound.report(env, &snapshot, &plan);
            assume(env, &judged, &snapshot, &plan, &self.unbound)
        };
        drop(spending);
        let failures = create_all(env, assumed).await;
        let all_created = failures.is_empty();
        // A refusal is an outage of its pool, and is logged as one.
        let others = failures.iter().filter(|error| !writes::is_refusal(error));
        let others = others.map(|error| (cause_of(error), error.to_string())).collect();
        self.creation_failures.report(env, "could not create nodeclaims", others);

        let are_paused = env.settings.observe || self.unbound.store_pauses(env, &snapshot).await;
        let all_written = self.reporter.report(env, &judged, &snapshot, &plan).await && are_paused;
        let outlook = self.outlook(&snapshot, &plan);
        env.metrics.reconciled(CONTROLLER, started.elapsed(), true);
        schedule.passed(LastPass {
            ended: Instant::now(),
            cost,
            outlook: if all_written { outlook } else { Outlook::Moving },
        });
        if !all_created {
            schedule.retry_at(Instant::now() + FAILURE_RETRY);
        }
    }

    fn outlook(&mut self, snapshot: &Snapshot, plan: &Plan) -> Outlook {
        let pods = plan.unschedulable.iter().flat_map(|group| &group.pods);
        let before = std::mem::replace(&mut self.unschedulable, pods.map(|pod| pod.uid.clone()).collect());
        if snapshot.machines.iter().any(|machine| machine.facts.stage == Stage::Planned) {
            Outlook::Moving
        } else if snapshot.pending.is_empty() {
            Outlook::Settled
        } else if snapshot.pending.len() == before.len() && self.unschedulable == before {
            Outlook::Stuck { is_crowded: before.len() > POD_EVENT_BURST as usize }
        } else {
            Outlook::Moving
        }
    }
}

async fn plan(env: &Env) -> Result<(Judged, Snapshot, Plan), JoinError> {
    let (judged, snapshot) = {
        let store = env.store();
        (Judged::of(&store), store.snapshot(env.now()))
    };
    env.metrics.set_planning(snapshot.pending.len());
    let planning = env.seam().compute(snapshot.size(), move || {
        let plan = scheduling::detailed_plan(&snapshot);
        (judged, snapshot, plan)
    });
    let planned = planning.await;
    env.metrics.set_planning(0);
    planned
}

/// Counts the plan's claims against the limits, and keeps disruption off the machines that the plan relies on.
fn assume<'a>(
    env: &'a Env,
    judged: &Judged,
    snapshot: &Snapshot,
    plan: &'a Plan,
    unbound: &Unbound,
) -> Vec<(&'a NewNode, Assumed<'a>)> {
    let mut placements = Placements { revision: judged.revision, ..Placements::default() };
    for placement in &plan.existing {
        let Some(facts) = snapshot.machines.get(placement.machine).map(|machine| &machine.facts) else { continue };
        let pods: Vec<_> = placement.pods.iter().filter(|pod| !unbound.is_refused(pod)).cloned().collect();
        if !pods.is_empty() {
            placements.pods.insert(facts.claim.as_ref().map_or(&facts.name, |claim| &claim.name).clone(), pods);
            let expecting = facts.claim.iter().filter(|claim| !claim.planned_pods.is_empty());
            placements.expecting.extend(expecting.map(|claim| claim.name.clone()));
        }
    }
    let mut assumed = Vec::new();
    for node in &plan.nodes {
        let Some(pool) = judged.pools.get(&node.pool) else { continue };
        let claim = Assumed::new(env, spec::claim_for(pool, node, &[], &spec::random_suffix(env)), node);
        placements.pods.insert(claim.name(), node.pods.clone());
        placements.expecting.insert(claim.name());
        assumed.push((node, claim));
    }
    env.store().set_placements(placements);
    assumed
}

/// Returns the errors of those that failed.
async fn create_all(env: &Env, assumed: Vec<(&NewNode, Assumed<'_>)>) -> Vec<ApiError> {
    let (nodes, claims): (Vec<_>, Vec<_>) = assumed.into_iter().unzip();
    let creations: Vec<_> = claims.into_iter().map(Assumed::create).collect();
    let outcomes: Vec<_> = stream::iter(creations).buffered(CONCURRENT_CREATIONS).collect().await;
    let mut failures = Vec::new();
    // Events come last, so that they do not compete with the claims for the API server.
    for (node, outcome) in nodes.into_iter().zip(outcomes) {
        match outcome {
            Ok(claim) => announce(env, node, &claim),
            Err(error) => failures.push(error),
        }
    }
    failures
}

fn announce(env: &Env, node: &NewNode, claim: &str) {
    for (pool, _) in &node.spills {
        env.metrics.pods_spilled(pool, 1);
    }
    for pod in node.pods.iter().filter(|pod| pod.node_name.is_none()) {
        env.cluster.event(Subject::pod(pod), false, "Nominated", format!("Pod should schedule on: nodeclaim/{claim}"));
    }
}
