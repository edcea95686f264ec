//! `headroom doctor`: read-only checks of a cluster, before a switch from Karpenter and after.

mod access;
mod installs;
mod objects;
mod rights;

use std::process::ExitCode;

use serde::Serialize;

use self::installs::Installs;
use super::{
    Error, FOUND, Globals, block_on,
    output::OutputArgs,
    screen::{Screen, Tone},
    source::{self, Source, SourceArgs},
};
use crate::explain::text;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The controller's account, whose rights are checked [default: that of the headroom Deployment]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
    service_account: Option<(String, String)>,
    /// The EKS cluster's name [default: that which the controller's Deployment gives]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The interruption queue's name [default: that which the controller's Deployment gives]
    #[arg(long, value_name = "NAME")]
    interruption_queue: Option<String>,
    /// Make no call to AWS
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    output: OutputArgs,
}

fn account(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
        .ok_or("must be NAMESPACE/NAME")
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Severity {
    Ok,
    Skipped,
    Warning,
    Blocker,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    severity: Severity,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

/// What one check has found.
struct Check {
    name: &'static str,
    findings: Vec<Finding>,
}

impl Check {
    fn new(name: &'static str) -> Self {
        Self { name, findings: Vec::new() }
    }

    fn add(&mut self, severity: Severity, message: impl ToString, fix: impl ToString) {
        self.findings.push(Finding { check: self.name, severity, message: message.to_string(), fix: fix.to_string() });
    }

    /// `well` is said if nothing else was.
    fn or(mut self, well: impl ToString) -> Vec<Finding> {
        if self.findings.is_empty() {
            self.add(Severity::Ok, well, "");
        }
        self.findings
    }

    fn skip(mut self, cause: impl ToString, fix: &str) -> Vec<Finding> {
        self.add(Severity::Skipped, cause, fix);
        self.findings
    }
}

#[derive(Serialize)]
struct Report {
    blockers: usize,
    findings: Vec<Finding>,
}

pub fn doctor(args: &DoctorArgs, globals: &Globals) -> Result<ExitCode, Error> {
    let source = Source::read(&[], &SourceArgs::default(), globals, false)?;
    let findings = block_on(async {
        let client = source::connect(globals.connection.config().await?)?;
        let installs = Installs::find(&client).await;
        let mut findings = objects::definitions(&client).await;
        findings.extend(objects::fields(&source));
        findings.extend(installs.environment());
        findings.extend(objects::gates(&source.store, &installs));
        findings.extend(
            access::rbac(&client, args.service_account.clone().or_else(|| installs.account()), &installs).await,
        );
        findings.extend(installs.lease(&client).await);
        findings.extend(objects::drift(&source));
        findings.extend(access::aws(args, &source.store, &installs).await);
        Ok(findings)
    })?;
    let report =
        Report { blockers: findings.iter().filter(|finding| finding.severity == Severity::Blocker).count(), findings };
    args.output.print(|| &report, || draw(&report))?;
    Ok(if report.blockers > 0 { FOUND.into() } else { ExitCode::SUCCESS })
}

fn draw(report: &Report) -> Screen {
    let mut screen = Screen::for_stdout();
    for Finding { check, severity, message, fix } in &report.findings {
        let (tone, word) = match severity {
            Severity::Ok => (Tone::Good, "ok"),
            Severity::Skipped => (Tone::Faint, "skipped"),
            Severity::Warning => (Tone::Caution, "warning"),
            Severity::Blocker => (Tone::Bad, "BLOCKS"),
        };
        screen.put(tone, format!("{word:<9}")).put(Tone::Strong, format!("{check:<8}")).line(Tone::Plain, message);
        if !fix.is_empty() {
            screen.line(Tone::Plain, format!("{:17}Fix: {fix}", ""));
        }
    }
    match report.blockers {
        0 => screen.gap().line(Tone::Good, "Nothing that was checked blocks the switch."),
        count => screen.gap().line(Tone::Bad, format!("The switch is blocked by {}.", text::count(count, "finding"))),
    }
    screen
}
