//! The controller's flags and variables: all of Karpenter's, and headroom's own.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, Args, Command, FromArgMatches, ValueEnum, builder::BoolishValueParser};

use crate::convert::DefaultSpreads;
use crate::state::Features;
use crate::{
    convert, disruption,
    model::Policies,
    units::{Price, duration::parse_duration},
};

/// What the commands that read no settings assume.
pub const DEFAULT_REGISTRATION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// The last three ask for what is always on.
const IMPLEMENTED_GATES: [&str; 9] = [
    "CapacityBuffer",
    "NodeOverlay",
    "NodeRepair",
    "ReservedCapacity",
    "SpotToSpotConsolidation",
    "StaticCapacity",
    "DRAEFA",
    "DRANVIDIAGPU",
    "NodeClassCEL",
];

const AWS: &str = "AWS";
const PLANNING: &str = "Planning";
const TIMERS: &str = "Timers";
const PROCESS: &str = "Process";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CloudKind {
    Aws,
    Sim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum PreferencePolicy {
    #[default]
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum MinValuesPolicy {
    #[default]
    Strict,
    BestEffort,
}

#[derive(Clone, Debug, Default)]
pub struct Gates(BTreeMap<String, bool>);

#[derive(Args, Clone, Debug)]
#[command(mut_args = follow_go_conventions)]
pub struct Settings {
    /// Where nodes come from; `sim` makes Node objects with no machine behind them
    #[arg(long, env, value_enum, default_value = "aws")]
    pub cloud: CloudKind,
    /// Instance types and prices for `sim` and --observe, as `headroom catalog` prints them
    #[arg(long, env, value_name = "FILE")]
    pub catalog: Option<PathBuf>,
    /// Only report, beside a running Karpenter: launch nothing and delete nothing
    #[arg(long, env)]
    pub observe: bool,

    /// The EKS cluster's name; required with `--cloud aws`
    #[arg(long, env, value_name = "NAME", help_heading = AWS)]
    pub cluster_name: Option<String>,
    /// The API server's URL for new nodes; asked of EKS when unset
    #[arg(long, env, value_name = "URL", help_heading = AWS)]
    pub cluster_endpoint: Option<String>,
    /// The cluster's CA for new nodes, as base64 PEM; the client's own when unset
    #[arg(long, env, value_name = "BASE64", hide_env_values = true, help_heading = AWS)]
    pub cluster_ca_bundle: Option<String>,
    /// The SQS queue that receives spot interruptions and health events
    #[arg(long, env, value_name = "NAME", help_heading = AWS)]
    pub interruption_queue: Option<String>,
    /// The control plane is EKS's, so its details can be asked of EKS
    #[arg(long, env, help_heading = AWS)]
    pub eks_control_plane: bool,
    /// Do not call AWS services that have no VPC endpoint; prices are then estimated
    #[arg(long, env, help_heading = AWS)]
    pub isolated_vpc: bool,
    /// Do not check a node class's permissions with dry-run calls
    #[arg(long, env, help_heading = AWS)]
    pub disable_dry_run: bool,
    /// Launch nothing and remove nothing in a zone that a zonal shift has moved the cluster away from
    #[arg(long, env, help_heading = AWS)]
    pub enable_zonal_shift: bool,
    /// How long an image must have been released before an alias with @latest takes it
    #[arg(long, env, value_name = "TIME", default_value = "24h", value_parser = parse_duration, help_heading = AWS)]
    pub ami_minimum_age: Duration,
    /// The fraction of an instance's memory that its node is not expected to see
    #[arg(long, env, value_name = "FRACTION", default_value = "0.075", value_parser = fraction, help_heading = AWS)]
    pub vm_memory_overhead_percent: f64,
    /// Network interfaces that are not available to pods
    #[arg(long, env, value_name = "COUNT", default_value = "0", help_heading = AWS)]
    pub reserved_enis: u32,

    /// Whether pods' preferred affinities and spreads count
    #[arg(long, env, value_enum, value_name = "POLICY", default_value = "Respect", help_heading = PLANNING)]
    pub preference_policy: PreferencePolicy,
    /// Whether a pool's minValues may be relaxed when it cannot be met
    #[arg(long, env, value_enum, value_name = "POLICY", default_value = "Strict", help_heading = PLANNING)]
    pub min_values_policy: MinValuesPolicy,
    /// Comma-separated, such as SpotToSpotConsolidation=true
    #[arg(long, env, value_name = "GATES", value_parser = gates, help_heading = PLANNING)]
    pub feature_gates: Option<Gates>,
    /// kube-scheduler's default spreads, as YAML: {podTopologySpread: {defaultConstraints: [...]}}
    #[arg(long, env, value_name = "YAML", value_parser = convert::default_spreads, help_heading = PLANNING)]
    pub scheduler_config: Option<DefaultSpreads>,
    /// Do not nominate pods for the nodes that were launched for them
    #[arg(long, env, help_heading = PLANNING)]
    pub disable_pod_steering: bool,
    /// The least saving, in percent, for which nodes are replaced
    #[arg(long, env, value_name = "PERCENT", default_value = "5", value_parser = percent, help_heading = PLANNING)]
    pub consolidation_min_saving_percent: f64,
    /// The least saving, in US dollars an hour, for which nodes are replaced
    #[arg(long, env, value_name = "USD", default_value = "0.005", value_parser = dollars, help_heading = PLANNING)]
    pub consolidation_min_hourly_saving: f64,

    /// A batch of pending pods closes after this long without a new one
    #[arg(long, env, value_name = "TIME", default_value = "1s", value_parser = parse_duration, help_heading = TIMERS)]
    pub batch_idle_duration: Duration,
    /// A batch of pending pods closes after this long at the latest
    #[arg(long, env, value_name = "TIME", default_value = "10s", value_parser = parse_duration, help_heading = TIMERS)]
    pub batch_max_duration: Duration,
    /// How long a claim may take to get an instance
    #[arg(long, env, value_name = "TIME", default_value = "5m", value_parser = period, help_heading = TIMERS)]
    pub launch_timeout: Duration,
    /// How long an instance may take to join the cluster
    #[arg(long, env, value_name = "TIME", default_value = "15m", value_parser = period, help_heading = TIMERS)]
    pub registration_timeout: Duration,
    /// How long an offering that the cloud refused is left alone at first
    #[arg(long, env, value_name = "TIME", default_value = "3m", value_parser = period, help_heading = TIMERS)]
    pub shortage_backoff: Duration,
    /// How often instances and claims are compared, to find those that lack the other
    #[arg(long, env, value_name = "TIME", default_value = "2m", value_parser = period, help_heading = TIMERS)]
    pub gc_interval: Duration,
    /// How long a new instance may be missing from the cloud's answers
    #[arg(long, env, value_name = "TIME", default_value = "5m", value_parser = parse_duration, help_heading = TIMERS)]
    pub cloud_visibility_window: Duration,
    /// How often empty, drifted and underutilized nodes are looked for
    #[arg(long, env, value_name = "TIME", default_value = "10s", value_parser = period, help_heading = TIMERS)]
    pub disruption_interval: Duration,
    /// How long a consolidation must stay worthwhile before it begins
    #[arg(long, env, value_name = "TIME", default_value = "15s", value_parser = parse_duration, help_heading = TIMERS)]
    pub consolidation_validation_delay: Duration,
    /// With --observe, how long Karpenter may take to create a claim for a pod that fits
    #[arg(long, env, value_name = "TIME", default_value = "2m", value_parser = parse_duration, help_heading = TIMERS)]
    pub observe_claim_grace: Duration,
    /// How often the cloud is asked for status checks, zonal shifts and the reservations that instances are in
    #[arg(long, env, value_name = "TIME", default_value = "1m", value_parser = period, help_heading = TIMERS)]
    pub health_interval: Duration,
    /// How often node classes are resolved again
    #[arg(long, env, value_name = "TIME", default_value = "1m", value_parser = period, help_heading = TIMERS)]
    pub ami_refresh_interval: Duration,

    /// One of debug, info, warn and error
    #[arg(long, env, value_name = "LEVEL", default_value = "info", help_heading = PROCESS)]
    pub log_level: tracing::Level,
    /// The address that both ports listen on; all interfaces when unset
    #[arg(long, env, value_name = "IP", help_heading = PROCESS)]
    pub bind_address: Option<IpAddr>,
    /// The port of /metrics
    #[arg(long, env, value_name = "PORT", default_value = "8080", help_heading = PROCESS)]
    pub metrics_port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, env, value_name = "PORT", default_value = "8081", help_heading = PROCESS)]
    pub health_probe_port: u16,
    /// Leave out the metrics that have a series for each pod, node or claim
    #[arg(long, env, help_heading = PROCESS)]
    pub disable_cluster_state_observability: bool,
    /// Keep no history of launches and removals
    #[arg(long, env, help_heading = PROCESS)]
    pub disable_history: bool,
    /// Act without holding a lease; safe only with a single replica
    #[arg(long, env, help_heading = PROCESS)]
    pub disable_leader_election: bool,
    /// The lease's name; karpenter-leader-election when unset, and always headroom-observer with --observe
    #[arg(long, env, value_name = "NAME", help_heading = PROCESS)]
    pub leader_election_name: Option<String>,
    /// The lease's namespace; the system namespace when unset
    #[arg(long, env, value_name = "NAME", help_heading = PROCESS)]
    pub leader_election_namespace: Option<String>,
    /// The namespace that headroom runs in; the client's when unset
    #[arg(long, env, value_name = "NAME", help_heading = PROCESS)]
    pub system_namespace: Option<String>,
    /// Requests a second for each kind of object, steering's aside; with 0, only the API server limits them
    #[arg(long, env, value_name = "COUNT", default_value = "200", help_heading = PROCESS)]
    pub kube_client_qps: u32,
    /// Requests that may go out at once above that rate
    #[arg(long, env, value_name = "COUNT", default_value = "300", help_heading = PROCESS)]
    pub kube_client_burst: u32,

    #[command(flatten)]
    carried_over: CarriedOver,
}

// Karpenter's settings that change nothing here. They are accepted so that a deployment carries over as it is.
#[derive(Args, Clone, Debug)]
struct CarriedOver {
    #[arg(long, env, hide = true, value_parser = gates)]
    aws_feature_gates: Option<Gates>,

    #[arg(long, env, hide = true)]
    enable_profiling: bool,

    #[arg(long, env, hide = true, value_parser = parse_duration)]
    subnet_refresh_interval: Option<Duration>,
    #[arg(long, env, hide = true, default_value = "stdout")]
    log_output_paths: String,
    #[arg(long, env, hide = true, default_value = "stderr")]
    log_error_output_paths: String,
    // Pods with resource claims always get nodes.
    #[arg(long = "ignore-dra-requests", env = "IGNORE_DRA_REQUESTS", hide = true)]
    _ignore_dra_requests: bool,
    // These tune Go's runtime and Karpenter's own plumbing, so they ask for nothing that could be missed.
    #[arg(long = "karpenter-service", hide = true)]
    _service: Option<String>,
    #[arg(long = "memory-limit", hide = true, allow_negative_numbers = true)]
    _memory_limit: Option<i64>,
    #[arg(long = "cpu-requests", hide = true)]
    _cpu_requests: Option<i64>,
    #[arg(long = "disable-controller-warmup", hide = true)]
    _disable_warmup: bool,
}

impl Settings {
    /// Whether a feature gate is switched on.
    pub fn gate(&self, name: &str) -> bool {
        self.feature_gates.as_ref().is_some_and(|gates| gates.0.get(name) == Some(&true))
    }

    pub fn features(&self) -> Features {
        Features {
            static_pools: self.gate("StaticCapacity"),
            overlays: self.gate("NodeOverlay"),
            buffers: self.gate("CapacityBuffer"),
            reservations: self
                .feature_gates
                .as_ref()
                .is_none_or(|gates| gates.0.get("ReservedCapacity") != Some(&false)),
            default_spreads: self.scheduler_config.clone().unwrap_or_default(),
        }
    }

    pub fn policies(&self) -> Policies {
        policies(self.preference_policy, self.min_values_policy)
    }

    pub fn consolidation(&self) -> disruption::Options {
        disruption::Options {
            min_saving_percent: self.consolidation_min_saving_percent,
            min_hourly_saving: Price::from_dollars(self.consolidation_min_hourly_saving),
            spot_to_spot: self.gate("SpotToSpotConsolidation"),
        }
    }

    /// Reads the flags of `headroom run`, and no variables.
    pub fn from_flags<'a>(flags: impl IntoIterator<Item = &'a str>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("run")).mut_args(|arg| arg.env(None::<&'static str>));
        Self::from_arg_matches(&command.no_binary_name(true).try_get_matches_from(flags)?)
    }

    pub fn lease_name(&self) -> &str {
        // An observer that took a name carried over from Karpenter would hold its lease and stop it from working.
        if self.observe {
            return "headroom-observer";
        }
        self.leader_election_name.as_deref().unwrap_or("karpenter-leader-election")
    }

    /// The settings and feature gates that ask for something that headroom does not do.
    pub fn unimplemented(&self) -> Vec<String> {
        let other = &self.carried_over;
        let settings = [
            ("ENABLE_PROFILING", other.enable_profiling),
            ("LOG_ERROR_OUTPUT_PATHS", other.log_error_output_paths != "stderr"),
            ("LOG_OUTPUT_PATHS", other.log_output_paths != "stdout"),
            (
                "SUBNET_REFRESH_INTERVAL",
                other.subnet_refresh_interval.is_some_and(|own| own != self.ami_refresh_interval),
            ),
        ];
        let gates = self.feature_gates.iter().chain(&other.aws_feature_gates).flat_map(|gates| &gates.0);
        let gates = gates.map(|(name, on)| (name.as_str(), *on && !IMPLEMENTED_GATES.contains(&name.as_str())));
        settings.into_iter().chain(gates).filter(|(_, asked)| *asked).map(|(name, _)| name.to_owned()).collect()
    }
}

pub fn policies(preference: PreferencePolicy, min_values: MinValuesPolicy) -> Policies {
    Policies {
        ignore_preferences: preference == PreferencePolicy::Ignore,
        relax_min_values: min_values == MinValuesPolicy::BestEffort,
    }
}

/// An empty variable is unset, and a switch also takes a value: `--x`, `--x=false` or `X=true`.
fn follow_go_conventions(mut arg: Arg) -> Arg {
    if arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty()) {
        arg = arg.env(None::<&'static str>);
    }
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    if arg.get_default_values().is_empty() {
        arg = arg.default_value("false").hide_default_value(true);
    }
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
}

fn gates(text: &str) -> Result<Gates, String> {
    let gate = |entry: &str| {
        let (name, on) = entry.split_once('=')?;
        Some((name.trim().to_owned(), on.trim().to_ascii_lowercase().parse::<bool>().ok()?))
    };
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
    let parsed = entries.map(|entry| gate(entry).ok_or_else(|| format!("{entry:?} is not Name=true or Name=false")));
    parsed.collect::<Result<_, _>>().map(Gates)
}

fn period(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err("it must be longer than 0s".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn number_up_to(most: f64, text: &str) -> Result<f64, String> {
    let number = text.parse::<f64>().ok().filter(|number| (0.0..=most).contains(number));
    number.ok_or_else(|| format!("it must be a number from 0 to {most}"))
}

fn fraction(text: &str) -> Result<f64, String> {
    number_up_to(1.0, text)
}

pub fn percent(text: &str) -> Result<f64, String> {
    number_up_to(100.0, text)
}

pub fn dollars(text: &str) -> Result<f64, String> {
    number_up_to(1_000.0, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Without variables, so that the test's own environment plays no part.
    fn command() -> Command {
        Settings::augment_args(Command::new("run")).mut_args(|arg| arg.env(None::<&'static str>))
    }

    fn parse(flags: &str) -> Result<Settings, clap::Error> {
        Settings::from_flags(flags.split_whitespace())
    }

    #[test]
    fn switches_work_with_and_without_a_value() {
        let observe = |flags| parse(flags).unwrap().observe;
        assert_eq!(["", "--observe", "--observe=false", "--observe=True"].map(observe), [false, true, false, true]);
    }

    #[test]
    fn only_what_is_asked_for_and_missing_is_reported() {
        assert!(parse("--memory-limit -1 --subnet-refresh-interval 1m").unwrap().unimplemented().is_empty());
        let gates = "--feature-gates SpotToSpotConsolidation=true,NodeRepair=true,NodeOverlay=false,Novel=true";
        let settings = parse(&format!("{gates} --ignore-dra-requests=false --enable-profiling")).unwrap();
        assert!(settings.gate("SpotToSpotConsolidation") && !settings.gate("NodeOverlay"));
        assert_eq!(settings.unimplemented(), ["ENABLE_PROFILING", "Novel"]);
    }

    #[test]
    fn values_that_make_no_sense_are_refused() {
        for flags in ["--gc-interval 0s", "--vm-memory-overhead-percent 7.5", "--feature-gates NodeRepair"] {
            assert!(parse(flags).is_err(), "{flags}");
        }
    }

    #[test]
    fn the_reading_commands_assume_the_controllers_defaults() {
        let (settings, assumed) = (parse("").unwrap(), disruption::Options::default());
        assert_eq!(settings.registration_timeout, DEFAULT_REGISTRATION_TIMEOUT);
        assert_eq!(settings.consolidation_min_saving_percent, assumed.min_saving_percent);
        assert_eq!(Price::from_dollars(settings.consolidation_min_hourly_saving), assumed.min_hourly_saving);
    }

    #[test]
    fn an_observer_never_takes_karpenters_lease() {
        assert_eq!(parse("").unwrap().lease_name(), "karpenter-leader-election");
        let observer = parse("--observe --leader-election-name karpenter-leader-election").unwrap();
        assert_eq!(observer.lease_name(), "headroom-observer");
    }

    #[test]
    fn every_setting_is_in_the_manual() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
        for flag in command().get_arguments().filter_map(Arg::get_long) {
            let variable = flag.to_uppercase().replace('-', "_");
            assert!(manual.contains(&format!("`{variable}`")), "{variable}");
        }
    }
}
