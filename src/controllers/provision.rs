//! Plans for pending pods, creates their claims, and has the outcome reported. When observing, it only reports.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::{
    task::{JoinError, spawn_blocking},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Context,
    batch::{LastPass, Outlook, Schedule},
    claims::{self, Assumed},
    node_class,
    report::{Causes, Judged, Reporter},
    unbound::Unbound,
    workers,
};
use crate::{
    cluster::{self, ApiError, Subject},
    model::{Pod, Snapshot, Stage, Timestamp},
    scheduling::{self, NewNode, Plan},
    state::Store,
};

pub const CONTROLLER: &str = "provisioner";

const CONCURRENT_CREATIONS: usize = 64;
/// A flood of changes is looked at this often.
const COALESCE: Duration = Duration::from_millis(20);
const STALE_VIEW_RETRY: Duration = Duration::from_millis(250);
const FAILURE_RETRY: Duration = Duration::from_secs(1);

pub async fn run(cx: Arc<Context>) {
    if !cx.settings.observe {
        node_class::warm_up::wait_for_catalogs(&cx).await;
    }
    let (mut changes, mut requests) = (cx.cluster.changes(), cx.pass_requests());
    let (idle, max) = (cx.settings.batch_idle_duration, cx.settings.batch_max_duration);
    let mut schedule = Schedule::new(idle, max, *changes.borrow(), Instant::now());
    let mut provisioner = Provisioner::default();
    let (mut seen, mut last_deletion) = (*changes.borrow(), None);
    loop {
        let before = std::mem::replace(&mut seen, *changes.borrow_and_update());
        // The pods of a deleted machine are all known at once, so no batch need gather them.
        if seen.new_pending != before.new_pending && seen.machines != before.machines {
            let deletion = latest_deletion(&cx.cluster.store());
            if deletion > last_deletion {
                last_deletion = deletion;
                cx.wake_provisioner();
            }
        }
        let requested = *requests.borrow_and_update();
        schedule.note(seen, requested, Instant::now());
        let due = schedule.due();
        if Instant::now() < due {
            tokio::select! {
                Ok(()) = changes.changed() => sleep_until(due.min(Instant::now() + COALESCE)).await,
                Ok(()) = requests.changed() => {}
                () = sleep_until(due) => {}
            }
        } else if cx.cluster.can_provision() {
            provisioner.pass(&cx, &mut schedule, requested).await;
        } else {
            sleep(STALE_VIEW_RETRY).await;
        }
    }
}

fn latest_deletion(store: &Store) -> Option<Timestamp> {
    let claims = store.claims().filter_map(|claim| claim.metadata.deletion_timestamp.as_ref()).map(|time| time.0);
    claims.chain(store.nodes().filter_map(|node| node.deletion)).max()
}

#[derive(Default)]
struct Provisioner {
    reporter: Reporter,
    planning_failures: Causes,
    creation_failures: Causes,
    unbound: Unbound,
    /// The uids of the last pass's unschedulable pods.
    unschedulable: HashSet<String>,
}

impl Provisioner {
    async fn pass(&mut self, cx: &Context, schedule: &mut Schedule, requests: u64) {
        let planning = cx.planning.lock().await;
        let started = Instant::now();
        let planned = plan(cx).await;
        let cost = started.elapsed();
        let failure = planned.as_ref().err().map(|error| ("Panic".to_owned(), error.to_string()));
        self.planning_failures.report(cx, "could not plan", failure.into_iter().collect());
        let Ok((judged, snapshot, plan)) = planned else {
            return schedule.retry_at(Instant::now() + FAILURE_RETRY);
        };
        cx.metrics.scheduled(CONTROLLER, cost);

        let assumed = if cx.settings.observe {
            Vec::new()
        } else {
            self.unbound.report(cx, &snapshot, &plan);
            assume(cx, &judged, &snapshot, &plan, &self.unbound)
        };
        drop(planning);
        cx.serve_requests(requests);
        let failures = create_all(cx, assumed).await;
        let all_created = failures.is_empty();
        // A refusal is an outage of its pool, and is logged as one.
        let others = failures.iter().filter(|error| !claims::is_refusal(error));
        let others = others.map(|error| (workers::cause_of(error), error.to_string())).collect();
        self.creation_failures.report(cx, "could not create nodeclaims", others);

        let all_written = self.reporter.report(cx, &judged, &snapshot, &plan).await;
        let outlook = self.outlook(&snapshot, &plan);
        cx.metrics.reconciled(CONTROLLER, started.elapsed(), true);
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
            Outlook::Stuck
        } else {
            Outlook::Moving
        }
    }
}

async fn plan(cx: &Context) -> Result<(Judged, Snapshot, Plan), JoinError> {
    let cluster = cx.cluster.clone();
    let planning = move || {
        let store = cluster.store();
        let (judged, snapshot) = (Judged::of(&store), store.snapshot(cluster::now()));
        drop(store);
        let plan = scheduling::plan(&snapshot);
        (judged, snapshot, plan)
    };
    spawn_blocking(planning).await
}

/// Counts the plan's claims against the limits, and keeps disruption off the machines that the plan relies on.
fn assume<'a>(
    cx: &'a Context,
    judged: &Judged,
    snapshot: &Snapshot,
    plan: &'a Plan,
    unbound: &Unbound,
) -> Vec<(&'a NewNode, Assumed<'a>)> {
    claims::expire_assumed(cx, snapshot);
    let mut placed: HashMap<String, Vec<Arc<Pod>>> = HashMap::new();
    for placement in &plan.existing {
        let Some(machine) = snapshot.machines.get(placement.machine) else { continue };
        if placement.pods.iter().all(|pod| unbound.is_refused(pod)) {
            continue;
        }
        let claim = machine.facts.claim.as_ref().map(|claim| &claim.name).filter(|name| **name != machine.facts.name);
        for name in claim.into_iter().chain([&machine.facts.name]) {
            placed.entry(name.clone()).or_default().extend(placement.pods.iter().cloned());
        }
    }
    let mut assumed = Vec::new();
    for node in &plan.nodes {
        let Some(pool) = judged.pools.get(&node.pool) else { continue };
        let claim = Assumed::new(cx, pool, node, &[]);
        placed.insert(claim.name(), node.pods.clone());
        assumed.push((node, claim));
    }
    cx.nominate(placed);
    assumed
}

/// Returns the errors of those that failed.
async fn create_all(cx: &Context, assumed: Vec<(&NewNode, Assumed<'_>)>) -> Vec<ApiError> {
    let (nodes, claims): (Vec<_>, Vec<_>) = assumed.into_iter().unzip();
    let creations: Vec<_> = claims.into_iter().map(Assumed::create).collect();
    let outcomes: Vec<_> = stream::iter(creations).buffered(CONCURRENT_CREATIONS).collect().await;
    let mut failures = Vec::new();
    // Events come last, so that they do not compete with the claims for the API server.
    for (node, outcome) in nodes.into_iter().zip(outcomes) {
        match outcome {
            Ok(claim) => announce(cx, node, &claim),
            Err(error) => failures.push(error),
        }
    }
    failures
}

fn announce(cx: &Context, node: &NewNode, claim: &str) {
    for (pool, _) in &node.spills {
        cx.metrics.pods_spilled(pool, 1);
    }
    for pod in node.pods.iter().filter(|pod| pod.node_name.is_none()) {
        cx.cluster.event(Subject::pod(pod), false, "Nominated", format!("Pod should schedule on: nodeclaim/{claim}"));
    }
}
