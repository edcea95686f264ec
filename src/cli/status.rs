//! `headroom status`: each pool and CapacityLimit against its limits.

use super::{
    Error, Globals,
    screen::{Screen, Tone},
    source::QueryArgs,
};
use crate::{
    explain::{self, RollJson, Scope, Status, text},
    model::keys,
    scheduling::LimitState,
    units::Quantity,
};

const BAR_CELLS: usize = 20;

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    query: QueryArgs,
}

pub fn status(args: &StatusArgs, globals: &Globals) -> Result<(), Error> {
    let view = args.query.view(globals)?;
    let status = explain::status(&view.snapshot, &view.plan);
    Ok(args.query.output.print(|| &status, || draw(&status))?)
}

pub fn state_tone(state: LimitState) -> Tone {
    match state {
        LimitState::PodsBlocked => Tone::Bad,
        LimitState::OverLimit | LimitState::NoRoomToGrow => Tone::Caution,
        LimitState::WithinLimits => Tone::Good,
    }
}

fn draw(status: &Status<'_>) -> Screen {
    let mut screen = Screen::for_stdout();
    for scope in status.node_pools.iter().chain(&status.capacity_limits) {
        draw_scope(&mut screen, scope);
    }
    match status.node_pools.len() {
        0 => screen.gap().line(Tone::Strong, "There is no NodePool."),
        1 => {}
        _ => screen.gap().line(Tone::Strong, format!("All pools: {}", text::cost(status.hourly_cost))),
    }
    if !status.unschedulable_pods.is_empty() {
        let pods = text::count(status.unschedulable_pods.values().sum(), "pod");
        let reasons = status.unschedulable_pods.iter().map(|(reason, pods)| format!("{}: {pods}", reason.as_str()));
        screen.gap().put(Tone::Bad, format!("No node is coming for {pods}"));
        screen.line(Tone::Plain, format!(" ({}). Ask `headroom why`.", reasons.collect::<Vec<_>>().join(", ")));
    }
    if status.estimated_prices {
        screen.note_estimates();
    }
    screen
}

fn draw_scope(screen: &mut Screen, Scope { report, planned, not_ready, holds, roll, .. }: &Scope<'_>) {
    let (state, tone) = (report.state(), state_tone(report.state()));
    let nodes = text::count(report.usage.get(keys::NODES).units().try_into().unwrap_or_default(), "node");
    let launching = planned_part(keys::NODES, planned.get(keys::NODES));
    screen.gap().put(Tone::Strong, format!("{} {}  ", explain::source_kind(&report.source), report.source.name()));
    screen.put(tone, explain::limit_reason(state));
    screen.line(Tone::Plain, format!("  {nodes}{launching}, {}", text::cost(report.hourly_cost)));

    let name_width = report.limits.iter().map(|(name, _)| name.chars().count()).max().unwrap_or_default();
    for (name, limit) in report.limits.iter() {
        let (used, planned) = (report.usage.get(name), planned.get(name).min(report.usage.get(name)));
        let share = explain::share(used, limit);
        let (filled, running) = (cells(share), cells(explain::share(used - planned, limit)));
        screen.put(Tone::Plain, format!("  {name}{}  ", " ".repeat(name_width - name.chars().count())));
        screen.put(tone, "█".repeat(running)).put(tone, "▒".repeat(filled.saturating_sub(running)));
        screen.put(Tone::Faint, "·".repeat(BAR_CELLS - filled));
        let figures = format!("{} of {}", text::amount(name, used), text::amount(name, limit));
        screen.line(Tone::Plain, format!(" {:>4}%  {figures}{}", percent(share), planned_part(name, planned)));
    }
    if report.limits.is_empty() {
        let [cpu, memory] = [keys::CPU, keys::MEMORY].map(|name| text::amount(name, report.usage.get(name)));
        screen.line(Tone::Plain, format!("  no limits; {cpu} cpu and {memory} memory in use"));
    }
    if state != LimitState::WithinLimits {
        screen.line(tone, format!("  {}", explain::limit_message(report)));
    }
    if let Some(cause) = not_ready {
        screen.line(Tone::Bad, format!("  not ready: {cause}"));
    }
    for hold in holds {
        screen.line(Tone::Caution, format!("  {}", hold.message));
    }
    roll.iter().for_each(|roll| draw_roll(screen, roll));
}

fn draw_roll(screen: &mut Screen, RollJson { change, done, left, halted, held_by, ends }: &RollJson) {
    let end = ends.as_ref().filter(|_| *left > 0).map(|time| format!(", should end by {time}")).unwrap_or_default();
    screen.put(Tone::Strong, "  roll: ").line(Tone::Plain, change);
    screen.line(Tone::Plain, format!("    {} done, {left} left{end}", text::count(*done, "node")));
    if let Some(hold) = held_by {
        screen.line(if *halted { Tone::Bad } else { Tone::Caution }, format!("    held: {hold}"));
    }
}

/// Rounded down, so that only a limit that is reached shows as full. The nudge keeps 29/100 from reading as 28.
fn percent(share: f64) -> usize {
    (share * 100.0 + 1e-9) as usize
}

fn cells(share: f64) -> usize {
    percent(share).min(100) * BAR_CELLS / 100
}

fn planned_part(resource: &str, planned: Quantity) -> String {
    if planned > Quantity::ZERO { format!(" ({} planned)", text::amount(resource, planned)) } else { String::new() }
}
