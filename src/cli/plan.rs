//! `headroom plan`: what would launch, what stays pending, and what consolidation would save.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use serde::Serialize;

use super::{
    Error, FOUND, Globals,
    output::OutputArgs,
    screen::{Screen, Tone},
    source::{ConsolidationArgs, SourceArgs, View},
    status::state_tone,
    table::Column::{Left, Right},
};
use crate::{
    cluster,
    convert::Kind,
    disruption,
    explain::{self, Consolidation, PlanJson, Reason, Savings, Upkeeps, text},
    model::{Snapshot, Stage},
    scheduling::{LimitState, NewNode, Plan, Unschedulable},
    state::Mode,
    units::Price,
};

/// Of each section of the table. JSON has everything.
const MOST_ROWS: usize = 12;
/// In nodes.
const LARGE_CLUSTER: usize = 100;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// Manifests: files, folders, or - for standard input [default: the current cluster]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Exit with status 3 if a pod stays unschedulable
    #[arg(long)]
    check: bool,
    /// Do not look for consolidation moves
    #[arg(long)]
    no_consolidation: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    consolidation: ConsolidationArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    plan: PlanJson<'a>,
    consolidation: Savings<'a>,
    warnings: &'a BTreeSet<String>,
}

pub fn plan(args: &PlanArgs, globals: &Globals) -> Result<ExitCode, Error> {
    let view = View::read(&args.paths, &args.source, globals)?;
    let View { snapshot, plan, .. } = view;
    let consolidation = if args.no_consolidation {
        Consolidation::TurnedOff
    } else if view.drifting > 0 {
        Consolidation::Drifting
    } else if snapshot.machines.len() > LARGE_CLUSTER && !(plan.nodes.is_empty() && plan.existing.is_empty()) {
        Consolidation::PodsPending
    } else {
        Consolidation::Moves(disruption::preview(snapshot, &args.consolidation.options()))
    };
    let mut warnings = view.all_warnings();
    if args.no_consolidation {
        // Policies bear on moves alone.
        warnings.remove(&cluster::left_out(&[Kind::DisruptionPolicy]));
    }
    let report = || Report {
        plan: explain::plan_json(snapshot, plan),
        consolidation: consolidation.savings(),
        warnings: &warnings,
    };
    args.output.print(report, || draw(view, &consolidation, &warnings))?;
    Ok(if args.check && !plan.unschedulable.is_empty() { FOUND.into() } else { ExitCode::SUCCESS })
}

fn draw(view: &View, consolidation: &Consolidation, warnings: &BTreeSet<String>) -> Screen {
    let View { store, snapshot, plan, .. } = view;
    let files_only = store.mode() == Mode::Files;
    let mut screen = Screen::for_stdout();
    if snapshot.pending.is_empty() {
        screen.line(Tone::Strong, "No pod needs a node.");
    }
    draw_launches(&mut screen, &plan.nodes);
    draw_placements(&mut screen, snapshot, plan);
    draw_unschedulable(&mut screen, plan);
    let lacks_object = |group: &Unschedulable| matches!(Reason::of(group), Reason::InvalidPod | Reason::NoNodepools);
    if files_only && plan.unschedulable.iter().any(lacks_object) {
        screen.line(
            Tone::Faint,
            "  Only the files were read. To use the cluster's pools, claims and classes, add --cluster.",
        );
    }
    draw_upkeep(&mut screen, &Upkeeps::of(snapshot, plan.upkeep.iter()));
    draw_limits(&mut screen, plan);
    if snapshot.machines.iter().any(|machine| machine.facts.pool().is_some()) {
        draw_consolidation(&mut screen, consolidation);
        if files_only && matches!(consolidation, Consolidation::Moves(_)) {
            for gap in explain::dump_gaps(snapshot) {
                screen.line(Tone::Caution, gap);
            }
        }
    }
    if !warnings.is_empty() {
        screen.gap().line(Tone::Caution, "Warnings");
        for warning in warnings {
            screen.line(Tone::Plain, format!("  {warning}"));
        }
    }
    let overlaid = snapshot.pools.iter().filter(|pool| !pool.catalog.overlaid_prices.is_empty());
    let overlaid: Vec<_> = overlaid.map(|pool| pool.name.as_str()).collect();
    if !overlaid.is_empty() {
        screen
            .gap()
            .line(Tone::Faint, format!("NodeOverlays set some of the prices of {}.", text::list(overlaid, "and")));
    }
    if !snapshot.commitments.is_empty() {
        screen.gap().line(Tone::Faint, "Launches and savings are priced after Commitments. Limits count list prices.");
    }
    if explain::prices_are_estimated(snapshot) {
        screen.note_estimates();
    }
    screen
}

/// Nodes that share a row.
#[derive(Default)]
struct Tally<'a> {
    nodes: usize,
    pods: usize,
    zones: BTreeSet<&'a str>,
    price: Price,
}

impl<'a> Tally<'a> {
    fn of(nodes: impl IntoIterator<Item = &'a NewNode>) -> Self {
        let mut tally = Self::default();
        for node in nodes {
            tally.nodes += 1;
            tally.pods += node.pods.len();
            tally.zones.insert(&node.zone);
            tally.price = tally.price + node.price;
        }
        tally
    }

    fn row(&self, (pool, instance_type, capacity_type): (&str, &str, &str)) -> [String; 7] {
        let zones = match self.zones.first() {
            Some(zone) if self.zones.len() == 1 => (*zone).to_owned(),
            _ => text::count(self.zones.len(), "zone"),
        };
        let (nodes, pods, price) = (self.nodes.to_string(), self.pods.to_string(), text::hourly(self.price));
        [pool.to_owned(), instance_type.to_owned(), capacity_type.to_owned(), zones, nodes, pods, price]
    }
}

fn draw_launches(screen: &mut Screen, nodes: &[NewNode]) {
    if nodes.is_empty() {
        return;
    }
    let total = Tally::of(nodes);
    let (count, pods) = (text::count(total.nodes, "node"), text::count(total.pods, "pod"));
    screen.line(Tone::Strong, format!("Launch {count} for {pods}: {}", text::cost(total.price)));

    let mut kinds: BTreeMap<_, Vec<&NewNode>> = BTreeMap::new();
    for node in nodes {
        let kind = (node.pool.as_str(), node.instance_type.name.as_str(), node.capacity_type.as_str());
        kinds.entry(kind).or_default().push(node);
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_cached_key(|(_, nodes)| Reverse(nodes.iter().map(|node| node.price).sum::<Price>()));
    let rest = kinds.split_off(kinds.len().min(MOST_ROWS));
    let mut rows: Vec<_> = kinds.into_iter().map(|(kind, nodes)| Tally::of(nodes).row(kind)).collect();
    if !rest.is_empty() {
        let label = format!("({} more)", rest.len());
        rows.push(Tally::of(rest.into_iter().flat_map(|(_, nodes)| nodes)).row(("", label.as_str(), "")));
    }
    let columns =
        [Left("NODEPOOL"), Left("TYPE"), Left("CAPACITY"), Left("ZONE"), Right("NODES"), Right("PODS"), Right("COST")];
    screen.table(columns, rows);
}

fn draw_placements(screen: &mut Screen, snapshot: &Snapshot, plan: &Plan) {
    let (coming, running): (Vec<_>, Vec<_>) = plan.existing.iter().partition(|placement| {
        snapshot.machines.get(placement.machine).is_some_and(|machine| machine.facts.stage < Stage::Initialized)
    });
    screen.gap();
    for (placements, noun) in [(running, "existing node"), (coming, "starting node")] {
        let pods: usize = placements.iter().map(|placement| placement.pods.len()).sum();
        if pods > 0 {
            let (pods, nodes) = (text::count(pods, "pod"), text::count(placements.len(), noun));
            screen.line(Tone::Strong, format!("Room for {pods} on {nodes}"));
        }
    }
    if !plan.deferred.is_empty() {
        let pods = text::count(plan.deferred.len(), "pod");
        screen.line(Tone::Strong, format!("{pods} must wait until the claims under a limit have launched"));
    }
}

fn draw_unschedulable(screen: &mut Screen, plan: &Plan) {
    let count = |groups: &[&Unschedulable]| groups.iter().map(|group| group.pods.len()).sum::<usize>();
    // Replicas with a volume each are a group each, and would crowd out every other workload.
    let mut rows: BTreeMap<_, Vec<&Unschedulable>> = BTreeMap::new();
    for group in &plan.unschedulable {
        let workload = group.pods.first().map(|pod| text::workload(pod)).unwrap_or_default();
        rows.entry((workload, Reason::of(group))).or_default().push(group);
    }
    if rows.is_empty() {
        return;
    }
    let pods: usize = rows.values().map(|groups| count(groups)).sum();
    screen.gap().line(Tone::Bad, format!("No node is coming for {}", text::count(pods, "pod")));
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_cached_key(|(_, groups)| Reverse(count(groups)));
    for ((workload, reason), groups) in rows.iter().take(MOST_ROWS) {
        screen.put(Tone::Strong, format!("  {workload}, {}", text::count(count(groups), "pod")));
        screen.line(Tone::Plain, format!(": {} (for the {} to fix)", reason.as_str(), reason.owner().as_str()));
        let lead = if groups.len() > 1 { "for example, " } else { "" };
        if let Some(group) = groups.first() {
            screen.line(Tone::Plain, format!("    {lead}{}", explain::pod_message(group)));
        }
    }
    draw_rest(screen, rows.len(), "more group");
}

pub fn draw_upkeep(screen: &mut Screen, all: &Upkeeps<'_>) {
    for (index, (sentence, is_short)) in all.lines().into_iter().enumerate() {
        if index == 0 {
            screen.gap();
        }
        screen.line(if is_short { Tone::Caution } else { Tone::Plain }, sentence);
    }
}

fn draw_limits(screen: &mut Screen, plan: &Plan) {
    let mut pressed = plan.reports.iter().filter(|report| report.state() != LimitState::WithinLimits).peekable();
    if pressed.peek().is_some() {
        screen.gap().line(Tone::Strong, "Limits");
    }
    for report in pressed {
        screen.put(Tone::Plain, format!("  {} {}: ", explain::source_kind(&report.source), report.source.name()));
        screen.line(state_tone(report.state()), explain::limit_message(report));
    }
}

fn draw_consolidation(screen: &mut Screen, consolidation: &Consolidation) {
    let (savings, moves) = (consolidation.savings(), consolidation.moves());
    screen.gap();
    if let Some(cause) = savings.skipped {
        screen.line(Tone::Faint, format!("Consolidation is not previewed: {cause}."));
    } else if moves.is_empty() {
        screen.line(Tone::Plain, "Consolidation finds nothing to save.");
    } else {
        let evictions = text::count(moves.iter().map(|step| step.evictions).sum(), "eviction");
        let (saving, count) = (text::cost(savings.hourly_saving), text::count(moves.len(), "move"));
        let bound = if savings.partial { "at least " } else { "" };
        screen.line(Tone::Good, format!("Consolidation would save {bound}{saving} ({count}, {evictions})"));
        let rows = moves.iter().take(MOST_ROWS);
        let rows = rows.map(|step| [format!("${:.0}", text::monthly_dollars(step.saving)), explain::move_action(step)]);
        screen.table([Right("A MONTH"), Left("MOVE")], rows);
        draw_rest(screen, moves.len(), "more move");
    }
}

fn draw_rest(screen: &mut Screen, rows: usize, noun: &str) {
    if rows > MOST_ROWS {
        screen.line(Tone::Faint, format!("  and {}; -o json lists them all", text::count(rows - MOST_ROWS, noun)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Pod, PodShape, Workload};

    #[test]
    fn a_workloads_groups_share_a_row() {
        let workload = Some(Workload { kind: "StatefulSet".into(), name: "db".into() });
        let shape = Arc::new(PodShape { namespace: "shop".into(), workload, ..PodShape::default() });
        let group = Unschedulable { pods: vec![Arc::new(Pod { shape, ..Pod::default() })], rejections: Vec::new() };
        let mut screen = Screen::default();
        draw_unschedulable(&mut screen, &Plan { unschedulable: vec![group; 20], ..Plan::default() });
        assert!(screen.text().contains("StatefulSet shop/db, 20 pods"), "{}", screen.text());
        assert_eq!(screen.text().lines().count(), 3);
    }
}
