//! `headroom pause` and `resume`. Both write only the DisruptionPolicy `paused`, so that GitOps can own the pools.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement, Time};
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::json;
use tokio::time::sleep;

use super::{
    Error, Globals, block_on,
    screen::{self, Screen, Tone},
    source,
};
use crate::{
    api::{DisruptionPolicy, condition},
    cluster::{self, ApiError},
    convert::{self, Kind},
    disruption::Blocker,
    explain::{self, text},
    model::{Catalog, Policies, ResumeRequest, Timestamp, keys},
    state::{Mode, Store},
    units::duration::parse_duration,
};

const NAME: &str = "paused";
const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_CONFLICTS: usize = 5;
/// For the controller's confirmation.
const LOOKS: usize = 20;
const LOOK_GAP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct PauseArgs {
    /// How long, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    length: Duration,
    /// Only this pool; can be repeated [default: all]
    #[arg(long = "nodepool", value_name = "NAME")]
    pools: Vec<String>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// Only this pool; can be repeated [default: all]
    #[arg(long = "nodepool", value_name = "NAME")]
    pools: Vec<String>,
    /// Also clear the back-offs of launches and moves
    #[arg(long)]
    retry: bool,
}

/// The pools that a pause is for.
#[derive(Clone, Debug, PartialEq)]
enum Scope {
    Only(BTreeSet<String>),
    AllBut(BTreeSet<String>),
}

impl Scope {
    const NONE: Self = Self::Only(BTreeSet::new());
    const ALL: Self = Self::AllBut(BTreeSet::new());

    /// A selector that somebody wrote by hand is taken for all pools.
    fn of(policy: &DisruptionPolicy, now: Timestamp) -> Self {
        let mut expressions =
            policy.spec.node_pool_selector.iter().flat_map(|one| one.match_expressions.iter().flatten());
        match expressions
            .find(|one| one.key == keys::NODE_POOL)
            .map(|one| (one.operator.as_str(), one.values.iter().flatten()))
        {
            _ if policy.spec.paused_until.as_ref().is_none_or(|until| until.0 <= now) => Self::NONE,
            Some(("In", names)) => Self::Only(names.cloned().collect()),
            Some(("NotIn", names)) => Self::AllBut(names.cloned().collect()),
            _ => Self::ALL,
        }
    }

    /// No pools at all stands for every pool.
    fn with(self, pools: &[String], are_paused: bool) -> Self {
        let named: BTreeSet<_> = pools.iter().cloned().collect();
        match (self, are_paused) {
            (_, true) if named.is_empty() => Self::ALL,
            (_, false) if named.is_empty() => Self::NONE,
            (Self::Only(names), true) => Self::Only(&names | &named),
            (Self::Only(names), false) => Self::Only(&names - &named),
            (Self::AllBut(names), true) => Self::AllBut(&names - &named),
            (Self::AllBut(names), false) => Self::AllBut(&names | &named),
        }
    }

    fn selector(&self) -> Option<LabelSelector> {
        let (operator, names) = match self {
            Self::Only(names) => ("In", names),
            Self::AllBut(names) => ("NotIn", names),
        };
        let values = Some(names.iter().cloned().collect());
        let expression = LabelSelectorRequirement { key: keys::NODE_POOL.into(), operator: operator.into(), values };
        (!names.is_empty()).then(|| LabelSelector { match_expressions: Some(vec![expression]), match_labels: None })
    }
}

pub fn pause(args: &PauseArgs, globals: &Globals) -> Result<(), Error> {
    let edit = |policy: &mut DisruptionPolicy, now: Timestamp| {
        let (old, end) = (Scope::of(policy, now), now.checked_add(args.length).unwrap_or(Timestamp::MAX));
        // One policy has one end, and a pause of some pools must not cut that of others short.
        let others_end =
            policy.spec.paused_until.as_ref().filter(|_| old.clone().with(&args.pools, false) != Scope::NONE);
        let end = others_end.map_or(end, |others| others.0.max(end));
        policy.spec.paused_until = Timestamp::from_second(end.as_second()).ok().map(Time);
        policy.spec.node_pool_selector = old.with(&args.pools, true).selector();
    };
    let store = block_on(change(globals, &args.pools, edit))?;
    Ok(draw(&store, "Launches go on, and interrupted nodes are still drained.").show()?)
}

pub fn resume(args: &ResumeArgs, globals: &Globals) -> Result<(), Error> {
    let edit = |policy: &mut DisruptionPolicy, now: Timestamp| {
        let scope = Scope::of(policy, now).with(&args.pools, false);
        policy.spec.paused_until.take_if(|_| scope == Scope::NONE);
        policy.spec.node_pool_selector = scope.selector();

        let mut request = ResumeRequest { id: now.to_string(), node_pools: args.pools.clone(), retry: args.retry };
        let handled = policy.status.as_ref().and_then(|status| status.handled_resume.as_ref());
        let earlier: Option<ResumeRequest> = convert::annotation(&policy.metadata, keys::RESUME);
        if let Some(earlier) = earlier.filter(|earlier| Some(&earlier.id) != handled) {
            let is_for_all = earlier.node_pools.is_empty() || request.node_pools.is_empty();
            request.node_pools =
                if is_for_all { Vec::new() } else { [earlier.node_pools, request.node_pools].concat() };
            request.retry |= earlier.retry;
        }
        policy.annotations_mut().insert(keys::RESUME.to_owned(), json!(request).to_string());
    };
    let store = block_on(change(globals, &args.pools, edit))?;
    let retry = if args.retry { ", and to clear the back-offs of launches and moves" } else { "" };
    Ok(draw(&store, &format!("The controller is asked to let halted rolls go on{retry}.")).show()?)
}

/// Returns the pools and policies as they are afterwards.
async fn change(
    globals: &Globals,
    pools: &[String],
    edit: impl Fn(&mut DisruptionPolicy, Timestamp),
) -> Result<Store, Error> {
    let client = source::connect(globals.connection.config().await?)?;
    let mut store = source::new_store(Mode::Reader, Policies::default(), Catalog::default());
    cluster::load(&client, &[Kind::NodePool], &mut store, Timestamp::now()).await?;
    if let Some(name) = pools.iter().find(|name| store.pool(name).is_none()) {
        return Err(Error::NotFound(format!("there is no NodePool {}", text::printable(name))));
    }
    let (policies, params) = (Api::<DisruptionPolicy>::all(client.clone()), PostParams::default());
    let write = async || {
        let stored = policies.get_opt(NAME).await?;
        let mut policy = stored.clone().unwrap_or_else(|| DisruptionPolicy::new(NAME, Default::default()));
        edit(&mut policy, Timestamp::now());
        if stored.is_some() {
            policies.replace(NAME, &params, &policy).await
        } else {
            policies.create(&params, &policy).await
        }
    };
    let mut conflicts = 0;
    loop {
        match cluster::within(TIMEOUT, write()).await {
            Ok(_) => break,
            Err(error) if error.code() == Some(409) && conflicts < MOST_CONFLICTS => conflicts += 1,
            Err(error) => return Err(missing_crd(error)),
        }
    }
    for _ in 0..LOOKS {
        sleep(LOOK_GAP).await;
        cluster::load(&client, &[Kind::DisruptionPolicy], &mut store, Timestamp::now()).await?;
        if store.policy_records().any(|record| record.policy.name == NAME && is_seen(&record.object)) {
            return Ok(store);
        }
    }
    screen::remark(
        "warning",
        "no controller has confirmed this yet; check that one leads, and may list disruptionpolicies",
    );
    Ok(store)
}

fn is_seen(policy: &DisruptionPolicy) -> bool {
    let ready = policy.status.as_ref().and_then(|status| condition::find(&status.conditions, condition::READY));
    ready.is_some_and(|ready| ready.observed_generation == policy.metadata.generation)
}

fn missing_crd(error: ApiError) -> Error {
    if error.is_not_found() {
        Error::NotFound("the cluster has no DisruptionPolicy CRD; apply what `headroom crds` prints".to_owned())
    } else {
        error.into()
    }
}

fn draw(store: &Store, remark: &str) -> Screen {
    let mut screen = Screen::for_stdout();
    for name in store.pools().map(|pool| pool.name_any()) {
        screen.put(Tone::Strong, format!("NodePool {name}: "));
        match store.policies_of(&name).pausing(Timestamp::now()) {
            Some(policy) => screen.line(Tone::Caution, explain::blocker_message(&Blocker::Paused(policy.clone()))),
            None => screen.line(Tone::Good, "not paused"),
        }
    }
    screen.line(Tone::Plain, remark);
    screen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_are_paused_and_resumed_one_by_one() {
        let [a, b] = ["a", "b"].map(|name| vec![name.to_owned()]);
        let both = Scope::NONE.with(&a, true).with(&b, true);
        assert_eq!(both.clone().with(&a, false), Scope::Only(b.iter().cloned().collect()));
        assert_eq!(both.with(&[], false), Scope::NONE);

        let all_but_a = Scope::ALL.with(&a, false);
        let mut policy = DisruptionPolicy::default();
        (policy.spec.node_pool_selector, policy.spec.paused_until) = (all_but_a.selector(), Some(Time(Timestamp::MAX)));
        assert_eq!(Scope::of(&policy, Timestamp::UNIX_EPOCH), all_but_a);
        assert_eq!(Scope::of(&policy, Timestamp::MAX), Scope::NONE);
        assert_eq!(all_but_a.with(&a, true), Scope::ALL);
    }
}
