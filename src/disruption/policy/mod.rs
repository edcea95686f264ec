//! What DisruptionPolicies and a pool's past moves say of a step.

pub mod history;
pub mod renewal;
pub mod roll;
pub mod surge;

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use crate::{
    disruption::Blocker,
    model::{
        DisruptionReason, Machine, Pod, PodShape, Pool, Renewal, ReplicaCounts, Replicas, Snapshot, Timestamp,
        WindowReason, digest,
    },
};

/// A machine that took in moved pods is not consolidated for this long, unless it loses pods.
pub const HOST_REST: Duration = Duration::from_secs(6 * 3600);

/// One snapshot, with the answers that hold for many of its machines.
pub struct Gate<'a> {
    pub snapshot: &'a Snapshot,
    counts: OnceCell<ReplicaCounts>,
    replicas: RefCell<FxHashMap<*const PodShape, Replicas>>,
    last_moved: RefCell<FxHashMap<*const PodShape, Option<Timestamp>>>,
    hosts: OnceCell<BTreeMap<&'a str, (i64, usize)>>,
    windows: RefCell<BTreeMap<(&'a str, WindowReason), Option<Blocker>>>,
    wave_sizes: RefCell<BTreeMap<&'a str, Result<usize, Blocker>>>,
}

impl<'a> Gate<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            counts: OnceCell::new(),
            replicas: RefCell::default(),
            last_moved: RefCell::default(),
            hosts: OnceCell::new(),
            windows: RefCell::default(),
            wave_sizes: RefCell::default(),
        }
    }

    pub fn counts(&self) -> &ReplicaCounts {
        self.counts.get_or_init(|| ReplicaCounts::of(self.snapshot))
    }

    /// Those of the pod's workload.
    pub fn replicas(&self, pod: &Pod) -> Replicas {
        let count = || pod.workload_name().map(|name| self.counts().get(&name)).unwrap_or_default();
        match pod.surge {
            Some(_) => count(),
            None => *self.replicas.borrow_mut().entry(Arc::as_ptr(&pod.shape)).or_insert_with(count),
        }
    }

    /// Whether the pod is the only ready one of a workload that has several.
    pub fn is_last_ready(&self, pod: &Pod) -> bool {
        let Replicas { ready, live, .. } = self.replicas(pod);
        let has_several = || live > 1 || surge::deployment(self.snapshot, pod).is_some_and(|one| one.replicas > 1);
        pod.is_serving() && ready == 1 && has_several() && pod.can_leave_in_turn(&self.snapshot.storage)
    }

    pub fn pause(&self, pool: &Pool) -> Result<(), Blocker> {
        pool.policies.pausing(self.snapshot.now).map_or(Ok(()), |policy| Err(Blocker::Paused(Arc::clone(policy))))
    }

    pub fn window(&self, pool: &'a Pool, reason: WindowReason) -> Result<(), Blocker> {
        let now = self.snapshot.now;
        let judge = || {
            let shut = pool.policies.0.iter().find(|policy| policy.opens(reason, now) != Some(now))?;
            Some(Blocker::OutsideWindow { policy: shut.name.clone(), reason, opens: pool.policies.opens(reason, now) })
        };
        self.windows.borrow_mut().entry((&pool.name, reason)).or_insert_with(judge).clone().map_or(Ok(()), Err)
    }

    /// How many drifted machines with pods the pool's roll lets begin to go now.
    pub fn wave_size(&self, pool: &'a Pool) -> Result<usize, Blocker> {
        self.wave_sizes.borrow_mut().entry(&pool.name).or_insert_with(|| roll::wave_size(self, pool)).clone()
    }

    /// Whether windows and the roll let the machine be replaced for this now. A rebalance cannot wait for either.
    pub fn lets_start(&self, machine: &Machine, pool: &'a Pool, renewal: Renewal) -> Result<(), Blocker> {
        match renewal {
            Renewal::AtRisk => Ok(()),
            Renewal::Expiring => self.window(pool, WindowReason::Expired),
            // Its replacement would carry the change that the roll is trying out.
            Renewal::Undersized if machine.facts.drifted_since().is_some() && pool.policies.has_rollout() => {
                Err(Blocker::LeftToRoll)
            }
            Renewal::Drifted if machine.pods.iter().any(|pod| pod.is_reschedulable()) => {
                self.wave_size(pool).and(self.window(pool, WindowReason::Drifted))
            }
            Renewal::Drifted | Renewal::Undersized => self.window(pool, WindowReason::Drifted),
        }
    }

    /// What keeps the machine's pods from being evicted for this reason. A Job comes last, since it will end.
    pub fn objections(&self, machine: &Machine, pool: &Pool, reason: DisruptionReason) -> Vec<Blocker> {
        if pool.policies.0.is_empty() {
            return Vec::new();
        }
        let (is_for_savings, pods) =
            (reason != DisruptionReason::Drifted, || machine.pods.iter().filter(|pod| pod.is_reschedulable()));
        let mut found = Vec::new();
        if reason == DisruptionReason::Underutilized && machine.facts.drifted_since().is_some() {
            found.extend(pool.policies.has_rollout().then_some(Blocker::LeftToRoll));
        }
        found.extend(pods().find_map(|pod| {
            let obstacle = self.surge(pod, pool).err().filter(|obstacle| is_for_savings || obstacle.is_operators())?;
            Some(Blocker::NoSurge(Arc::clone(pod), obstacle))
        }));
        if is_for_savings {
            let cooldowns = pods().filter_map(|pod| Some((self.cooldown_end(pod, pool)?, pod)));
            let last = cooldowns.max_by_key(|(until, _)| *until);
            found.extend(last.map(|(until, pod)| Blocker::Cooldown(Arc::clone(pod), until)));
            let job =
                pods().find(|pod| pod.shape.is_job()).filter(|_| pool.policies.any(|policy| policy.finishes_jobs));
            found.extend(job.cloned().map(Blocker::Job));
        }
        found
    }

    fn cooldown_end(&self, pod: &Pod, pool: &Pool) -> Option<Timestamp> {
        let cooldown = pool.policies.pod_cooldown()?;
        let last_moved = || {
            let key = digest(&pod.workload_name()?);
            let times = self.snapshot.ongoing.histories.values().filter_map(|history| history.workloads.get(&key));
            Timestamp::from_second(*times.max()?).ok()
        };
        let moved = (*self.last_moved.borrow_mut().entry(Arc::as_ptr(&pod.shape)).or_insert_with(last_moved))?;
        Some(moved.checked_add(cooldown).unwrap_or(Timestamp::MAX)).filter(|until| self.snapshot.now < *until)
    }

    /// When the machine took in moved pods, if that was lately and it has as many pods as it had then.
    pub fn hosting_since(&self, machine: &Machine) -> Option<Timestamp> {
        let hosts = self.hosts.get_or_init(|| {
            let mut all: Vec<_> = self.snapshot.ongoing.histories.values().flat_map(|history| &history.hosts).collect();
            all.sort_by_key(|(_, (second, _))| *second);
            all.into_iter().map(|(name, entry)| (name.as_str(), *entry)).collect()
        });
        let (second, pods) = *hosts.get(history::host_key(&machine.facts))?;
        let holds = history::movable_pods(machine) >= pods && history::is_recent_host(second, self.snapshot.now);
        Timestamp::from_second(second).ok().filter(|_| holds)
    }
}
