//! A move begins only inside its windows, and a roll's waves only after its canaries' soak and not during a halt.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    model::{Timestamp, keys},
    units::{duration::parse_duration, window::Window},
    world::{
        World,
        api::POLICIES,
        json::{annotation, condition, entries, holds, items, name, text, time},
    },
};

/// From the check of a move until it is stored.
const STORING: Duration = Duration::from_secs(5);

/// By pool.
pub type History = BTreeMap<String, Roll>;

#[derive(Default)]
pub struct Roll {
    /// What its nodes are launched from, and since when.
    change: (Value, Timestamp),
    /// A restore of etcd has taken it back to a state that was not kept here.
    is_restored: bool,
    /// That of its latest wave, as the controller names it.
    revision: Value,
    /// When each of its nodes was sure to go.
    done: Vec<Timestamp>,
}

fn moves(pool: &Value) -> impl Iterator<Item = (&String, Value)> {
    let stored = entries(&pool["metadata"]["annotations"]).filter(|(key, _)| key.starts_with(keys::MOVE_PREFIX));
    stored.map(|(key, record)| (key, serde_json::from_str(text(record)).unwrap_or_default()))
}

fn is_open(window: &Value, at: Timestamp) -> bool {
    let parsed = Window::parse(text(&window["schedule"]), text(&window["duration"])).ok();
    parsed
        .and_then(|parsed| parsed.in_zone(window["timeZone"].as_str().unwrap_or("UTC")))
        .is_some_and(|parsed| parsed.is_active(at))
}

impl World {
    pub(super) fn check_moves(&mut self, old: Option<&Value>, pool: &Value) {
        let Some(old) = old.or(Some(pool).filter(|_| self.was_just_restored())) else { return };
        let is_restored = self.was_just_restored();
        let (now, template) = (self.now(), &pool["spec"]["template"]);
        let class = self.objects.named("ec2nodeclasses", text(&template["spec"]["nodeClassRef"]["name"]));
        let change = json!([pool["metadata"]["uid"], template, class.map(|class| &class["spec"])]);
        let roll = self.ledger.rolls.entry(name(pool).to_owned()).or_default();
        if roll.change.0 != change {
            *roll = Roll { change: (change, now), ..Roll::default() };
        }
        roll.is_restored |= is_restored;
        if is_restored {
            return;
        }
        let before: BTreeMap<_, _> = moves(old).collect();
        for (key, record) in moves(pool) {
            let is_wave = record["renewal"] == "Drifted" && record["shapes"].is_array();
            let nodes = items(&record["claims"]).len();
            let roll = self.ledger.rolls.entry(name(pool).to_owned()).or_default();
            if is_wave && !before.contains_key(key) && roll.revision != record["revision"] {
                (roll.revision, roll.done) = (record["revision"].clone(), Vec::new());
            }
            let is_wave = is_wave && roll.revision == record["revision"];
            let fault = match before.get(key) {
                None => self.outside_window(pool, &record).or_else(|| self.early_wave(pool, nodes).filter(|_| is_wave)),
                Some(was) if is_wave && record["phase"] == "Committed" && was["phase"] != "Committed" => {
                    self.ledger.rolls.entry(name(pool).to_owned()).or_default().done.extend(vec![now; nodes]);
                    None
                }
                Some(_) => None,
            };
            if let Some(fault) = fault {
                self.violate(format!("a move of nodepool {} begins {fault}: {}", name(pool), record["detail"]));
            }
        }
    }

    fn outside_window(&self, pool: &Value, record: &Value) -> Option<&'static str> {
        let reason = match text(&record["renewal"]) {
            "AtRisk" => return None,
            "Expiring" => "Expired",
            _ => text(&record["reason"]),
        };
        let is_shut = |spec: &&Value| {
            let is_for = |window: &&Value| {
                window["reasons"].is_null() || items(&window["reasons"]).iter().any(|one| one == reason)
            };
            let mut windows = items(&spec["windows"]).iter().filter(is_for).peekable();
            windows.peek().is_some()
                && !windows.any(|window| is_open(window, self.now()) || is_open(window, self.now() - STORING))
        };
        self.policies_at(name(pool), self.now() - STORING).iter().any(is_shut).then_some("outside its windows")
    }

    fn early_wave(&self, pool: &Value, nodes: usize) -> Option<&'static str> {
        let (roll, now) = (self.ledger.rolls.get(name(pool))?, self.now());
        let is_resumed = self.objects.of_kind(POLICIES).any(|policy| annotation(policy, keys::RESUME).is_some());
        (!is_resumed && !roll.is_restored && roll.change.1 + self.lag() + STORING <= now).then_some(())?;
        let halted = time(&condition(pool, "RollHalted")["lastTransitionTime"]).filter(|_| holds(pool, "RollHalted"));
        let policies = self.policies_at(name(pool), roll.change.1);
        let mut rollouts =
            policies.iter().map(|spec| &spec["rollout"]).filter(|rollout| rollout.is_object()).peekable();
        if rollouts.peek().is_some() && halted.is_some_and(|since| since > roll.change.1 && since + STORING <= now) {
            return Some("though its roll has halted");
        }
        let is_early = rollouts.any(|rollout| {
            let canary = rollout["canary"].as_u64().unwrap_or(1) as usize;
            let soak = parse_duration(rollout["soak"].as_str().unwrap_or("15m")).unwrap_or_default();
            let soaked =
                canary.checked_sub(1).map(|last| roll.done.get(last).is_some_and(|at| *at + soak <= now + STORING));
            roll.done.len() + nodes > canary && soaked == Some(false)
        });
        is_early.then_some("before its canaries have soaked")
    }
}
