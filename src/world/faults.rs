//! What can be made to go wrong.

use std::{collections::BTreeSet, time::Duration};

use serde::Deserialize;

use super::{
    World,
    agenda::Key,
    api::{NODES, Objects},
    link::{Link, Mishap, Service},
};
use crate::{
    cloud::NoticeKind,
    model::{CapacityType, OutageScope, Timestamp},
};

/// How long the API server is away for a restore.
const RESTORE_TIME: Duration = Duration::from_secs(15);

/// `seconds` is how long it lasts. A fault without a `node` hits one that the seed picks.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Fault {
    Shortage {
        seconds: u32,
        instance_type: Option<String>,
        zone: Option<String>,
        capacity_type: Option<CapacityType>,
    },
    NeverJoin {
        seconds: u32,
        node_pool: Option<String>,
    },
    NotReady {
        seconds: u32,
        node: Option<String>,
    },
    SpotNotice {
        node: Option<String>,
    },
    /// The cloud warns that a spot instance is at risk, and leaves it running.
    Rebalance {
        node: Option<String>,
    },
    InstanceDies {
        node: Option<String>,
    },
    /// An instance hangs, and fails the cloud's status checks.
    Impaired {
        node: Option<String>,
    },
    ZonalShift {
        seconds: u32,
        zone: String,
    },
    /// Somebody deletes a Node.
    DeleteNode {
        node: Option<String>,
    },
    /// So many of a hundred calls fail, some of them after they have taken effect.
    ApiErrors {
        seconds: u32,
        percent: u8,
    },
    CloudErrors {
        seconds: u32,
        percent: u8,
    },
    /// The events of one resource, or of all, come `delay` seconds late.
    LateWatches {
        seconds: u32,
        delay: u8,
        resource: Option<String>,
    },
    BrokenWatches {
        #[serde(default)]
        compacts: bool,
    },
    EtcdBackup {},
    EtcdRestore {},
    /// The controller dies in the middle of one of its next calls, and is started again.
    Kill {
        #[serde(default)]
        after_calls: u32,
    },
    /// A new replica starts, and the old one stops in good order.
    Handover {},
    /// The same, but the old one loses the API server first and has it back before it stops.
    Partition {},
}

#[derive(Default)]
pub struct Faults {
    /// Each with its end.
    lasting: Vec<(Timestamp, Fault)>,
    shortages: Vec<(Timestamp, OutageScope)>,
    calls_to_kill: Option<u32>,
    pub dead: BTreeSet<Link>,
    /// A link that cannot reach the API server, and until when.
    pub cut: Option<(Link, Timestamp)>,
    backup: Option<Objects>,
    /// When the API server came back from its last restore, or will.
    pub restored: Option<Timestamp>,
    /// When the last fault ended, or will.
    pub calm_from: Timestamp,
    /// The same, of those that can make the controller's view late.
    pub clear_from: Timestamp,
}

impl Faults {
    fn active(&self, now: Timestamp) -> impl Iterator<Item = &Fault> {
        self.lasting.iter().filter(move |(end, _)| now < *end).map(|(_, fault)| fault)
    }

    pub fn shortage(
        &self,
        instance_type: &str,
        zone: &str,
        bought: CapacityType,
        now: Timestamp,
    ) -> Option<&OutageScope> {
        self.shortages
            .iter()
            .find(|(end, scope)| now < *end && scope.covers(instance_type, zone, bought))
            .map(|(_, scope)| scope)
    }

    pub fn keeps_from_joining(&self, pool: &str, now: Timestamp) -> bool {
        self.active(now).any(|fault| matches!(fault, Fault::NeverJoin { node_pool, .. } if node_pool.as_ref().is_none_or(|name| name == pool)))
    }

    pub fn zonal_shifts(&self, now: Timestamp) -> Vec<(String, Option<Timestamp>)> {
        let shifts = self.lasting.iter().filter_map(|(end, fault)| match fault {
            Fault::ZonalShift { zone, .. } if now < *end => Some((zone.clone(), Some(*end))),
            _ => None,
        });
        shifts.collect()
    }

    pub fn watch_delay(&self, plural: &str, now: Timestamp) -> Duration {
        let delays = self.active(now).filter_map(|fault| match fault {
            Fault::LateWatches { delay, resource, .. } if resource.as_ref().is_none_or(|name| name == plural) => {
                Some(*delay)
            }
            _ => None,
        });
        Duration::from_secs(delays.max().unwrap_or(0).into())
    }

    /// A kill that is still waiting for its call would otherwise strike a cluster at rest.
    pub fn disarm(&mut self) {
        self.calls_to_kill = None;
    }
}

impl World {
    /// Those that concern replicas are left to the caller.
    pub(super) fn inject(&mut self, fault: &Fault) {
        let now = self.now();
        let mut end = now;
        let mut lasts = |seconds: &u32| {
            end = now + Duration::from_secs((*seconds).into());
            end
        };
        match fault {
            Fault::Shortage { seconds, instance_type, zone, capacity_type } => {
                let scope = OutageScope {
                    instance_type: instance_type.clone(),
                    zone: zone.clone(),
                    capacity_type: *capacity_type,
                };
                self.faults.shortages.push((lasts(seconds), scope));
            }
            Fault::Impaired { node } => {
                let name = self.victim(node, false);
                self.change_machine(&name, |machine| {
                    (machine.impaired, machine.silence) = (Some(now), Some((now, Timestamp::MAX)))
                });
            }
            Fault::NeverJoin { seconds, .. }
            | Fault::ZonalShift { seconds, .. }
            | Fault::ApiErrors { seconds, .. }
            | Fault::CloudErrors { seconds, .. }
            | Fault::LateWatches { seconds, .. } => {
                self.faults.lasting.push((lasts(seconds), fault.clone()));
            }
            Fault::NotReady { seconds, node } => {
                let (name, until) = (self.victim(node, false), lasts(seconds));
                self.change_machine(&name, |machine| {
                    machine.silence = Some((machine.silent_since(now).unwrap_or(now), until))
                });
            }
            Fault::SpotNotice { node } | Fault::InstanceDies { node } => {
                let warns = matches!(fault, Fault::SpotNotice { .. });
                let name = self.victim(node, warns);
                if self.fleet.machines.get(&name).is_some_and(|machine| !machine.is_doomed && !machine.is_ending(now)) {
                    self.take_back(&name, warns);
                }
            }
            Fault::Rebalance { node } => {
                let name = self.victim(node, true);
                self.notify(NoticeKind::RebalanceRecommendation, &name);
            }
            Fault::DeleteNode { node } => {
                let name = self.victim(node, false);
                self.delete(&Key::new(NODES, "", &name), None).ok();
            }
            Fault::BrokenWatches { compacts } => self.break_watches(*compacts),
            Fault::EtcdBackup {} => self.faults.backup = Some(self.objects.clone()),
            Fault::EtcdRestore {} => {
                if let Some(backup) = self.faults.backup.clone() {
                    (self.objects, self.faults.restored) = (backup, Some(now + RESTORE_TIME));
                    self.break_watches(true);
                    self.forget_checks();
                    self.start_afresh();
                }
            }
            Fault::Kill { after_calls } => self.faults.calls_to_kill = Some(*after_calls),
            Fault::Handover {} | Fault::Partition {} => {}
        }
        self.faults.calm_from = self.faults.calm_from.max(end);
        if matches!(
            fault,
            Fault::ApiErrors { .. }
                | Fault::LateWatches { .. }
                | Fault::BrokenWatches { .. }
                | Fault::EtcdRestore {}
                | Fault::Partition {}
        ) {
            self.faults.clear_from = self.faults.clear_from.max(end);
        }
    }

    fn victim(&mut self, named: &Option<String>, must_be_spot: bool) -> String {
        let running = self.fleet.running(self.now());
        let names: Vec<_> = running
            .filter(|(_, machine)| !must_be_spot || machine.instance.capacity_type == CapacityType::Spot)
            .map(|(name, _)| name.clone())
            .collect();
        let name = named.clone().or_else(|| self.random.choice(names)).unwrap_or_default();
        self.timeline.note(format!("the fault hits node {name:?}"));
        name
    }

    /// What befalls a call that arrives now.
    pub(super) fn mishap(&mut self, link: Link, service: Service, is_write: bool) -> Option<Mishap> {
        let (now, faults) = (self.now(), &mut self.faults);
        let is_away = faults.restored.is_some_and(|back| now < back)
            || faults.cut.is_some_and(|(cut, until)| cut == link && now < until);
        if faults.dead.contains(&link) || (service == Service::Api && is_away) {
            return Some(Mishap::Unreachable);
        }
        if is_write && let Some(calls) = faults.calls_to_kill.take() {
            faults.calls_to_kill = calls.checked_sub(1);
            if calls == 0 {
                faults.dead.insert(link);
                faults.calm_from = faults.calm_from.max(now);
                self.agenda.bell.notify_one();
                return self.random.choice([Mishap::Unreachable, Mishap::ReplyLost]);
            }
        }
        let percents = faults.active(now).filter_map(|fault| match (fault, service) {
            (Fault::ApiErrors { percent, .. }, Service::Api) | (Fault::CloudErrors { percent, .. }, Service::Cloud) => {
                Some(*percent)
            }
            _ => None,
        });
        percents.max().filter(|percent| self.random.u8(..100) < *percent)?;
        self.random.choice([Mishap::Unreachable, Mishap::Refused, Mishap::Failed, Mishap::ReplyLost, Mishap::ReplyLost])
    }
}
