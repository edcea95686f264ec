//! `headroom replay`: what a recording would cost, and whom it would hurt, with the real controllers in virtual time.

use std::{path::PathBuf, sync::Arc};

use super::{
    Error,
    output::OutputArgs,
    screen::{self, Screen, Tone},
};
use crate::{
    cloud::ec2::{ShapeSettings, builtin_catalog},
    explain::text,
    input,
    units::Price,
    world::{self, Options, Recording, Report},
};

/// Further warnings are only counted.
const MOST_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// A recording in JSON Lines, or - for standard input
    #[arg(value_name = "RECORDING")]
    recording: PathBuf,
    /// Manifests that take the place of recorded objects of the same kind and name
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Instance types and prices, as `headroom catalog` prints them [default: built-in estimates]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Fixes everything that is left to chance
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Write what happened, and what the controller logged, to standard error
    #[arg(long)]
    timeline: bool,
    #[command(flatten)]
    output: OutputArgs,
    /// Flags of `headroom run` for the controller
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

pub fn replay(args: &ReplayArgs) -> Result<(), Error> {
    let mut recording = Recording::read(&args.recording)?;
    recording.overlay(&args.paths)?;
    let (shown, rest) = recording.warnings().split_at(recording.warnings().len().min(MOST_WARNINGS));
    shown.iter().for_each(|warning| screen::remark("warning", warning));
    if !rest.is_empty() {
        screen::remark("warning", &format!("and {} more", rest.len()));
    }
    let catalog = match &args.catalog {
        Some(path) => input::read_catalog(path)?,
        None => builtin_catalog(None, &[], &ShapeSettings::default()),
    };
    let options = Options { seed: args.seed, flags: args.flags.clone(), ..Options::new(Arc::new(catalog)) };
    let report = world::replay(&recording, &options)?;
    if args.timeline {
        report.timeline.iter().for_each(|line| screen::remark("timeline", line));
    }
    Ok(args.output.print(|| &report, || draw(&report))?)
}

fn draw(report: &Report) -> Screen {
    let mut screen = Screen::for_stdout();
    let waits = report.wait_seconds;
    screen.line(Tone::Strong, format!("{:.1} hours cost {}", report.hours, text::dollars(report.cost)));
    for (name, figure) in [
        ("At the end", text::hourly(Price::from_dollars(report.hourly_cost))),
        ("Launches", report.launches.to_string()),
        ("Evictions", report.evictions.to_string()),
        (
            "Wait for a node",
            format!("{} s median, {} s at the 99th percentile, {} s at most", waits.p50, waits.p99, waits.max),
        ),
        ("Still waiting", text::count(report.unplaced_pods, "pod")),
        ("Outages by eviction", format!("{} s", report.outage_seconds)),
        ("Lost work of Jobs", format!("{} s", report.lost_job_seconds)),
    ] {
        screen.line(Tone::Plain, format!("  {name:<21}{figure}"));
    }
    screen.gap();
    if report.violations.is_empty() {
        screen.line(Tone::Good, "No limit, budget or other invariant was broken.");
    }
    report.violations.iter().for_each(|violation| screen.line(Tone::Bad, format!("Violation {violation}")));
    if report.estimated_prices {
        screen.note_estimates();
    }
    screen
}
