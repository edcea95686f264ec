//! `headroom why`: why a pod has no node, or why a node is still there.

use serde::Serialize;

use super::history::GoneNode;
use super::{
    Error, Globals, history, plan,
    screen::{Screen, Tone},
    source::{ConsolidationArgs, QueryArgs, View},
    table::Column::{Left, Right},
    target::Target,
};
use crate::state::Mode;
use crate::{
    cluster::Connection,
    disruption::{self, Blocker, Note, Standing},
    explain::{self, Answer, Outlook, Owner, Upkeeps, text},
    model::keys,
    units::Price,
};

/// Further groups get a row each.
const MOST_IN_FULL: usize = 8;

#[derive(clap::Args)]
pub struct WhyArgs {
    /// A pod, or a workload or node such as deploy/web or node/NAME [default: every waiting pod]
    #[arg(value_name = "POD|KIND/NAME")]
    target: Option<String>,
    /// The name, when the kind is given apart
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    consolidation: ConsolidationArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodsReport<'a> {
    estimated_prices: bool,
    groups: Vec<Answer<'a>>,
    /// Those that are short, unless pods were named.
    #[serde(flatten)]
    upkeep: Upkeeps<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeReport<'a> {
    name: &'a str,
    node_claim: Option<&'a str>,
    node_pool: Option<&'a str>,
    instance_type: Option<&'a str>,
    capacity_type: Option<&'a str>,
    zone: Option<&'a str>,
    hourly_cost: Option<Price>,
    estimated_prices: bool,
    pods: Vec<String>,
    state: &'static str,
    message: String,
    /// Each thing that keeps the node.
    blockers: Vec<String>,
    notes: Vec<String>,
    /// When it goes whatever keeps it. During a pause that is not known.
    expires: Option<String>,
}

pub fn why(args: &WhyArgs, globals: &Globals) -> Result<(), Error> {
    let view = args.query.view(globals)?;
    match args.target.as_deref().map(|first| Target::parse(first, args.name.as_deref())) {
        Some(target) if target.is_machine() => {
            let is_gone = target.machine(&view.snapshot).is_err() && view.store.mode() == Mode::Reader;
            match is_gone.then(|| GoneNode::find(&history::read(globals).ok()?, &target)).flatten() {
                Some(node) => Ok(args.query.output.print(|| &node, || node.draw())?),
                None => why_node(view, &target, args),
            }
        }
        target => why_pods(view, target.as_ref(), args, globals),
    }
}

fn why_pods(view: &View, target: Option<&Target<'_>>, args: &WhyArgs, globals: &Globals) -> Result<(), Error> {
    let mut pods: Vec<_> = view.store.pods().collect();
    match target {
        Some(target) => pods = target.pods(&pods, &view.namespace)?,
        None => {
            pods.retain(|pod| pod.node_name.is_none());
            pods.extend(view.snapshot.pending.iter().filter(|pod| pod.node_name.is_some()));
            pods.retain(|pod| globals.namespace.as_ref().is_none_or(|only| pod.shape.namespace == *only));
        }
    }
    let mut groups = explain::answers(&view.snapshot, &view.plan, &pods, args.query.files.is_empty());
    groups.retain(|answer| target.is_some() || answer.state.is_waiting());
    let flags = kubectl_flags(&globals.connection);
    for command in groups.iter_mut().flat_map(|answer| &mut answer.fixes).filter_map(|fix| fix.command.as_mut()) {
        command.push_str(&flags);
    }
    let short = view.plan.upkeep.iter().filter(|upkeep| target.is_none() && upkeep.missing > 0);
    let upkeep = Upkeeps::of(&view.snapshot, short);
    let report = PodsReport { estimated_prices: explain::prices_are_estimated(&view.snapshot), groups, upkeep };
    Ok(args.query.output.print(|| &report, || draw_pods(&report))?)
}

/// So that a pasted command reaches the cluster that was asked about.
fn kubectl_flags(Connection { kubeconfig, context }: &Connection) -> String {
    let kubeconfig = kubeconfig.as_ref().map(|path| ("kubeconfig", path.display().to_string()));
    let flags = kubeconfig.into_iter().chain(context.clone().map(|context| ("context", context)));
    flags.map(|(flag, value)| format!(" --{flag}={}", text::shell_word(&value))).collect::<Vec<_>>().concat()
}

fn draw_pods(PodsReport { estimated_prices, groups, upkeep }: &PodsReport<'_>) -> Screen {
    let mut screen = Screen::for_stdout();
    if groups.is_empty() {
        screen.line(Tone::Good, "No pod is waiting for a node.");
    }
    let (full, brief) = groups.split_at(groups.len().min(MOST_IN_FULL));
    for answer in full {
        draw_answer(&mut screen, answer);
    }
    if !brief.is_empty() {
        screen
            .gap()
            .line(Tone::Strong, format!("{}; name one for its details", text::count(brief.len(), "more group")));
        let rows = brief.iter().map(|answer| {
            let reason = answer.reason.map(|reason| reason.as_str()).unwrap_or_default();
            [answer.workload.clone(), answer.pods.len().to_string(), answer.state.headline().into(), reason.into()]
        });
        screen.table([Left("WORKLOAD"), Right("PODS"), Left("STATE"), Left("REASON")], rows);
    }
    let names_a_price = |answer: &Answer<'_>| {
        answer.state == Outlook::WillLaunch || answer.fixes.iter().any(|fix| fix.extra_hourly_cost.is_some())
    };
    if *estimated_prices && full.iter().any(names_a_price) {
        screen.note_estimates();
    }
    plan::draw_upkeep(&mut screen, upkeep);
    screen
}

fn draw_answer(screen: &mut Screen, answer: &Answer<'_>) {
    let subject = match answer.pods.as_slice() {
        [pod] => format!("Pod {pod}"),
        pods => format!("{}, {}", answer.workload, text::count(pods.len(), "pod")),
    };
    let tone = match answer.state {
        Outlook::NoNodeComing => Tone::Bad,
        state if state.is_waiting() => Tone::Caution,
        _ => Tone::Good,
    };
    screen.gap().put(Tone::Strong, format!("{subject}: ")).line(tone, answer.state.headline());
    screen.line(Tone::Plain, format!("  {}", answer.message));
    if let Some(reason) = answer.reason {
        let whose = match reason.owner() {
            Owner::Operator => "This is for the cluster's operator to fix: nothing is wrong with the pod.",
            Owner::Workload => "This is for the workload's owner to fix: no pool could run the pod as it is.",
        };
        screen.line(Tone::Plain, format!("  Reason: {}. {whose}", reason.as_str()));
    }
    if !answer.node_pools.is_empty() {
        let rows = answer.node_pools.iter().map(|pool| [pool.name.into(), pool.reason.into(), pool.message.clone()]);
        screen.gap().table([Left("NODEPOOL"), Left("REASON"), Left("DETAIL")], rows);
        screen.gap();
    }
    for fix in &answer.fixes {
        screen.put(Tone::Strong, "  Fix: ").line(Tone::Plain, &fix.message);
        for pasteable in fix.command.iter().chain(&fix.pod_spec) {
            screen.line(Tone::Good, format!("    {pasteable}"));
        }
    }
}

fn why_node(view: &View, target: &Target<'_>, args: &WhyArgs) -> Result<(), Error> {
    let (index, machine) = target.machine(&view.snapshot)?;
    let standing = disruption::standing(&view.snapshot, &args.consolidation.options(), index);
    let facts = &machine.facts;
    let notes = disruption::notes(&view.snapshot, machine);
    let is_told = |note: &Note| match (note, &standing) {
        (Note::NoSurge(pod, obstacle), Standing::Stays { blockers, .. }) => {
            blockers.contains(&Blocker::NoSurge(pod.clone(), obstacle.clone()))
        }
        _ => false,
    };
    let report = NodeReport {
        name: &facts.name,
        node_claim: facts.claim.as_ref().map(|claim| claim.name.as_str()),
        node_pool: facts.pool(),
        instance_type: facts.label(keys::INSTANCE_TYPE),
        capacity_type: facts.label(keys::CAPACITY_TYPE),
        zone: facts.label(keys::ZONE),
        hourly_cost: facts.price,
        estimated_prices: explain::prices_are_estimated(&view.snapshot),
        pods: machine.pods.iter().map(ToString::to_string).collect(),
        state: explain::standing_name(&standing),
        message: explain::standing_message(&standing),
        blockers: match &standing {
            Standing::Stays { blockers, .. } => blockers.iter().map(explain::blocker_message).collect(),
            _ => Vec::new(),
        },
        notes: notes.iter().filter(|note| !is_told(note)).map(explain::note_message).collect(),
        expires: facts
            .claim
            .as_ref()
            .and_then(|claim| {
                view.snapshot
                    .pool_of(facts)
                    .map_or(claim.expiry(), |pool| pool.policies.deadline(claim, view.snapshot.now))
            })
            .map(|time| format!("{time:.0}")),
    };
    Ok(args.query.output.print(|| &report, || draw_node(&report))?)
}

fn draw_node(node: &NodeReport<'_>) -> Screen {
    let mut screen = Screen::for_stdout();
    screen.put(Tone::Strong, format!("Node {}: ", node.name)).line(Tone::Caution, node.state);
    screen.line(Tone::Plain, format!("  {}", node.message));
    for note in &node.notes {
        screen.line(Tone::Plain, format!("  {note}"));
    }
    if let Some(time) = node.expires.as_ref().filter(|_| node.state != "draining") {
        screen.line(Tone::Plain, format!("  It expires at {time}, and is then drained whatever its budgets say."));
    }
    let cost = node.hourly_cost.map(text::hourly);
    let pods = node.pods.len().to_string();
    let cells = [
        node.node_pool,
        node.node_claim,
        node.instance_type,
        node.capacity_type,
        node.zone,
        Some(pods.as_str()),
        cost.as_deref(),
    ];
    let columns = [
        Left("NODEPOOL"),
        Left("NODECLAIM"),
        Left("TYPE"),
        Left("CAPACITY"),
        Left("ZONE"),
        Right("PODS"),
        Right("COST"),
    ];
    screen.gap().table(columns, [cells.map(|cell| cell.unwrap_or("-").to_owned())]);
    if node.estimated_prices && node.hourly_cost.is_some() {
        screen.note_estimates();
    }
    screen
}
