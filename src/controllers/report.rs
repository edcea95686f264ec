//! Tells the outside what a provisioning pass found: gauges, log lines, pods' events, and the status of pools and limits.

mod standing;
mod status;

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use tokio::time::Instant;

use self::status::Statuses;
use super::{Context, provision::CONTROLLER, waiting::Waiting};
use crate::{
    api::{CapacityLimit, NodePool},
    cluster::{self, Subject},
    explain,
    model::{NotReady, Snapshot},
    scheduling::Plan,
    state::Store,
    telemetry::{Phase, ProvisioningGauges, Repeats},
};

/// As fast as events are sent, so that a changed explanation never queues behind many outdated ones.
const POD_EVENTS_A_SECOND: f64 = 100.0;
const POD_EVENT_BURST: f64 = 1_500.0;

/// The objects behind a snapshot, by name.
pub struct Judged {
    pub pools: BTreeMap<String, Arc<NodePool>>,
    limits: BTreeMap<String, Arc<CapacityLimit>>,
}

impl Judged {
    pub fn of(store: &Store) -> Self {
        Self {
            pools: store.pools().map(|pool| (pool.name_any(), pool.clone())).collect(),
            limits: store.capacity_limits().map(|limit| (limit.name_any(), limit.clone())).collect(),
        }
    }
}

/// Failures of one kind. Each cause gives one error line and one count, reminders, and a line when it ends.
#[derive(Default)]
pub struct Causes(Repeats);

impl Causes {
    /// Takes every cause that holds now, with an error that shows it.
    pub fn report(&mut self, cx: &Context, message: &str, errors: BTreeMap<String, String>) {
        for (reason, phase) in self.0.observe(errors.keys().cloned().collect(), cluster::now()) {
            if phase == Phase::Started {
                cx.metrics.error(CONTROLLER);
            }
            match errors.get(&reason) {
                Some(error) => tracing::error!(controller = CONTROLLER, %reason, %error, "{message}"),
                None => tracing::info!(controller = CONTROLLER, %reason, "resolved: {message}"),
            }
        }
    }
}

#[derive(Default)]
pub struct Reporter {
    waiting: Waiting,
    groups: Repeats,
    faults: Repeats,
    /// How many pod events could still be queued, and when.
    allowance: Option<(f64, Instant)>,
    statuses: Statuses,
}

impl Reporter {
    /// Returns whether every status is now as it should be.
    pub async fn report(&mut self, cx: &Context, judged: &Judged, snapshot: &Snapshot, plan: &Plan) -> bool {
        let claim_grace = cx.settings.observe.then_some(cx.settings.observe_claim_grace);
        self.waiting.update(snapshot, plan, claim_grace, |pool| cx.outages.is_retrying(pool));
        let (reports, last_pass) = (plan.reports.clone(), cluster::now());
        cx.metrics.set_provisioning(ProvisioningGauges { reports, last_pass, ..self.waiting.gauges() });
        self.log_pool_faults(cx, snapshot);
        self.log_groups();
        self.tell_pods(cx);
        self.statuses.write(cx, judged, snapshot, &plan.reports).await
    }

    /// Pools that share a broken class share one line.
    fn log_pool_faults(&mut self, cx: &Context, snapshot: &Snapshot) {
        let mut faults: BTreeMap<String, (&str, &str, &NotReady)> = BTreeMap::new();
        for pool in &snapshot.pools {
            let Some(fault) = pool.not_ready.as_ref().filter(|fault| standing::is_fault(fault)) else { continue };
            let cause = match fault {
                NotReady::ClassMissing { class } | NotReady::ClassNotReady { class, .. } => format!("class/{class}"),
                _ => format!("pool/{}", pool.name),
            };
            faults.entry(cause).or_insert((pool.name.as_str(), pool.class.as_str(), fault));
        }
        for (cause, phase) in self.faults.observe(faults.keys().cloned().collect(), snapshot.now) {
            if phase == Phase::Started {
                cx.metrics.error(CONTROLLER);
            }
            if let Some(&(nodepool, nodeclass, fault)) = faults.get(&cause) {
                let (reason, error) = (standing::fault_reason(fault), explain::not_ready_message(fault));
                tracing::error!(controller = CONTROLLER, nodepool, nodeclass, reason, %error, "nodepool is not ready");
            } else {
                let (nodepool, nodeclass) = (cause.strip_prefix("pool/"), cause.strip_prefix("class/"));
                tracing::info!(controller = CONTROLLER, nodepool, nodeclass, "the nodepool's fault has ended");
            }
        }
    }

    /// These are consequences, and so not errors: the root cause has its own line.
    fn log_groups(&mut self) {
        let groups = self.waiting.groups();
        let topics = groups.keys().map(|topic| (*topic).to_owned()).collect();
        let mut ended = 0_usize;
        for (topic, _) in self.groups.observe(topics, cluster::now()) {
            let Some(&(verdict, pod, count)) = groups.get(topic.as_str()) else {
                ended += 1;
                continue;
            };
            tracing::warn!(
                controller = CONTROLLER,
                %pod,
                count,
                nodepool = verdict.pool.as_deref(),
                reason = verdict.reason.as_str(),
                owner = verdict.reason.owner().as_str(),
                error = verdict.message.as_str(),
                rejections = verdict.rejections.as_str(),
                "could not schedule pod"
            );
        }
        if ended > 0 {
            tracing::info!(controller = CONTROLLER, groups = ended, "pods no longer wait for the reason given");
        }
    }

    fn tell_pods(&mut self, cx: &Context) {
        let refilled = |(left, then): (f64, Instant)| left + then.elapsed().as_secs_f64() * POD_EVENTS_A_SECOND;
        let allowed = self.allowance.map_or(POD_EVENT_BURST, refilled).min(POD_EVENT_BURST);
        let untold = self.waiting.take_untold(allowed as usize, cluster::now());
        self.allowance = Some((allowed - untold.len() as f64, Instant::now()));
        for (pod, message) in untold {
            cx.cluster.event(Subject::pod(&pod), true, "FailedScheduling", message);
        }
    }
}
