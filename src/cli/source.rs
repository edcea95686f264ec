//! What `plan`, `why` and `status` look at: files, a cluster or one over the other, and the plan for it.

use std::{collections::BTreeSet, panic, path::PathBuf, sync::Arc, thread};

use kube::ResourceExt;

use super::{Error, Globals, block_on, catalogs, output::OutputArgs, screen};
use crate::change::{Rolls, Side};
use crate::convert::DefaultSpreads;
use crate::input::InputError;
use crate::model::Buffer;
use crate::state::Features;
use crate::{
    cloud::ec2::{ShapeSettings, unread_settings},
    cluster::{self, ApiError},
    convert,
    convert::Kind,
    disruption, explain,
    input::{self, Manifests},
    model::{Catalog, Policies, Snapshot, Timestamp},
    scheduling::{self, Plan},
    settings::{self, DEFAULT_REGISTRATION_TIMEOUT, MinValuesPolicy, PreferencePolicy},
    state::{self, Mode, Store},
    units::Price,
};

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(clap::Args, Default)]
pub struct SourceArgs {
    /// Lay the files over the current cluster
    #[arg(long)]
    cluster: bool,
    /// Instance types and prices, as `headroom catalog` prints them [default: built-in estimates]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Whether pods' preferred affinities and spreads count
    #[arg(long, value_name = "POLICY", default_value = "Respect", ignore_case = true)]
    preference_policy: PreferencePolicy,
    /// Whether a pool's minValues may be relaxed when it cannot be met
    #[arg(long, value_name = "POLICY", default_value = "Strict", ignore_case = true)]
    min_values_policy: MinValuesPolicy,
    /// kube-scheduler's default spreads, as the controller's SCHEDULER_CONFIG gives them
    #[arg(long, value_name = "YAML", value_parser = convert::default_spreads)]
    scheduler_config: Option<DefaultSpreads>,
}

#[derive(clap::Args)]
pub struct QueryArgs {
    /// Read these manifests instead of the cluster: files, folders, or - for standard input
    #[arg(short, long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl QueryArgs {
    /// Warns on standard error of what could not be read.
    pub fn view(&self, globals: &Globals) -> Result<&'static View, Error> {
        let view = View::read(&self.files, &self.source, globals)?;
        for gap in &view.gaps {
            screen::remark("warning", gap);
        }
        Ok(view)
    }
}

#[derive(clap::Args)]
pub struct ConsolidationArgs {
    /// The least saving, in percent, for which nodes are replaced [default: the controller's]
    #[arg(long, value_name = "PERCENT", value_parser = settings::percent)]
    consolidation_min_saving_percent: Option<f64>,
    /// The least saving, in US dollars an hour, for which nodes are replaced [default: the controller's]
    #[arg(long, value_name = "USD", value_parser = settings::dollars)]
    consolidation_min_hourly_saving: Option<f64>,
    /// Replace spot nodes with cheaper spot nodes, as the SpotToSpotConsolidation gate does
    #[arg(long)]
    spot_to_spot: bool,
}

impl ConsolidationArgs {
    pub fn options(&self) -> disruption::Options {
        let defaults = disruption::Options::default();
        let hourly = self.consolidation_min_hourly_saving.map(Price::from_dollars);
        disruption::Options {
            min_saving_percent: self.consolidation_min_saving_percent.unwrap_or(defaults.min_saving_percent),
            min_hourly_saving: hourly.unwrap_or(defaults.min_hourly_saving),
            spot_to_spot: self.spot_to_spot,
        }
    }
}

pub struct View {
    pub store: Store,
    pub snapshot: Snapshot,
    pub plan: Plan,
    /// From the flag, else from the kubeconfig if a cluster was read.
    pub namespace: String,
    /// How many of the cluster's nodes the files make drift.
    pub drifting: usize,
    gaps: Vec<String>,
}

/// A store with what was read.
pub struct Source {
    pub store: Store,
    pub now: Timestamp,
    /// From the flag, else from the kubeconfig if a cluster was read.
    pub namespace: String,
    /// What could not be read, or was read past.
    pub gaps: Vec<String>,
    has_catalog: bool,
}

impl Source {
    /// With no files, the cluster is read. `for_manifests` also reads the kinds that only matter to manifests.
    pub fn read(files: &[PathBuf], args: &SourceArgs, globals: &Globals, for_manifests: bool) -> Result<Self, Error> {
        let (mut source, manifests) = Self::open(files, args, globals, for_manifests)?;
        source.lay(manifests, Manifests::load_into)?;
        Ok(source)
    }

    /// The same, with the files read and not yet laid over the cluster.
    fn open(
        files: &[PathBuf],
        args: &SourceArgs,
        globals: &Globals,
        for_manifests: bool,
    ) -> Result<(Self, Manifests), Error> {
        let config = if files.is_empty() || args.cluster {
            Some(block_on(async { Ok(globals.connection.config().await?) })?)
        } else {
            None
        };
        let inherited = config.as_ref().map(|config| config.default_namespace.as_str());
        let namespace = globals.namespace.as_deref().or(inherited).unwrap_or(DEFAULT_NAMESPACE).to_owned();

        let (manifests, catalog) = thread::scope(|scope| {
            let catalog = args.catalog.as_deref().map(|path| scope.spawn(move || input::read_catalog(path)));
            let manifests = (!files.is_empty()).then(|| Manifests::read(files, &namespace));
            (manifests, catalog.map(|reader| reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause))))
        });
        let (manifests, catalog) = (manifests.transpose()?, catalog.transpose()?);

        let policies = settings::policies(args.preference_policy, args.min_values_policy);
        let mode = if config.is_some() { Mode::Reader } else { Mode::Files };
        let features =
            Features { default_spreads: args.scheduler_config.clone().unwrap_or_default(), ..Features::all() };
        let mut store = new_store(mode, policies, catalog.unwrap_or_default()).with_features(features);
        let mut gaps = match config {
            Some(config) => block_on(read_cluster(config, for_manifests || manifests.is_some(), &mut store))?,
            None => Vec::new(),
        };
        gaps.extend(manifests.iter().flat_map(explain::skipped_objects));
        let source = Self { store, now: Timestamp::now(), namespace, gaps, has_catalog: args.catalog.is_some() };
        Ok((source, manifests.unwrap_or_default()))
    }

    pub fn lay(
        &mut self,
        manifests: Manifests,
        how: fn(Manifests, &mut Store, Timestamp) -> Result<(), InputError>,
    ) -> Result<(), Error> {
        how(manifests, &mut self.store, self.now)?;
        if !self.has_catalog {
            catalogs::set_builtin(&mut self.store, &ShapeSettings::default());
        }
        Ok(())
    }

    pub fn warn_of_gaps(&self) {
        self.gaps.iter().for_each(|gap| screen::remark("warning", gap));
    }
}

impl View {
    /// The view is never freed: exiting is quicker than dropping 100,000 pods.
    pub fn read(files: &[PathBuf], args: &SourceArgs, globals: &Globals) -> Result<&'static Self, Error> {
        let (mut source, manifests) = Source::open(files, args, globals, false)?;
        let before = (args.cluster && !manifests.is_empty()).then(|| Side::of(&source.store, source.now));
        source.lay(manifests, Manifests::load_into)?;
        let Source { store, now, namespace, gaps, .. } = source;
        let (snapshot, drifting) = match before {
            Some(before) => {
                let after = Side::of(&store, now);
                let drifting = Rolls::of(&before, &after).caused.len();
                (after.snapshot, drifting)
            }
            None => (store.snapshot(now), 0),
        };
        let plan = scheduling::at_billed_prices(&snapshot, scheduling::detailed_plan(&snapshot));
        Ok(Box::leak(Box::new(Self { store, snapshot, plan, namespace, drifting, gaps })))
    }

    /// The gaps, and everything that headroom does not support.
    pub fn all_warnings(&self) -> BTreeSet<String> {
        let store = &self.store;
        // Only a snapshot has worked out the pods' devices.
        let mut warnings = explain::unsupported_pods(store.pods().chain(self.snapshot.pods()).map(Arc::as_ref));
        warnings.extend(explain::unplanned_devices(&self.snapshot, |pod| store.has_device_constraints(pod)));
        for record in store.overlay_records() {
            let name = record.object.name_any();
            let cause = record
                .overlay
                .clone()
                .err()
                .or_else(|| Some(explain::overlay_conflict_message(&store.overlay_rival(&name)?)));
            warnings.extend(cause.map(|cause| format!("NodeOverlay {name} has no effect: {cause}")));
            if record.overlay.as_ref().is_ok_and(|overlay| store.overlay_selects_nothing(overlay)) {
                warnings.insert(format!(
                    "NodeOverlay {name} selects nothing: no pool has an offering in this catalog that meets its requirements"
                ));
            }
        }
        for record in store.commitment_records() {
            warnings.extend(
                record
                    .commitment
                    .as_ref()
                    .err()
                    .map(|cause| format!("Commitment {} has no effect: {cause}", record.object.name_any())),
            );
        }
        if self.drifting > 0 {
            warnings.insert(format!(
                "these files replace {}; `headroom diff` says which, and at what cost",
                explain::text::count(self.drifting, "node")
            ));
        }
        for Buffer { namespace, name, fault, .. } in &self.snapshot.buffers {
            warnings.extend(
                fault.iter().map(|(_, cause)| format!("CapacityBuffer {namespace}/{name} has no effect: {cause}")),
            );
        }
        // Only the built-in catalogs are set class by class.
        for class in store.classes().filter(|class| store.catalog_of(&class.name_any()).is_some()) {
            let (name, spec) = (class.name_any(), &class.spec);
            if !spec.capacity_reservation_selector_terms.is_empty() {
                warnings.insert(format!("EC2NodeClass {name}: only --catalog tells what is left of its reservations"));
            }
            if spec.placement_group_selector.is_some() {
                warnings.insert(format!(
                    "EC2NodeClass {name}: only --catalog tells the id, zone and partitions of its placement group"
                ));
            }
        }
        for class in store.classes() {
            let fields = unread_settings(&class.spec).into_iter();
            warnings.extend(fields.map(|field| explain::unread_setting_message(&class.name_any(), field)));
        }
        for pool in &self.snapshot.pools {
            warnings.extend(explain::policy_warnings(&self.snapshot, pool));
            warnings.extend(
                store
                    .pool(&pool.name)
                    .into_iter()
                    .flat_map(|object| explain::pool_warnings(object, pool, self.snapshot.now)),
            );
        }
        for report in &self.plan.reports {
            let (kind, name) = (explain::source_kind(&report.source), report.source.name());
            warnings.extend(explain::idle_limits(&report.limits).map(|clause| format!("{kind} {name}: {clause}")));
        }
        warnings.extend(store.classes().flat_map(|class| explain::refused_object(&**class)));
        warnings.extend(store.capacity_limits().flat_map(|limit| explain::refused_object(&**limit)));
        warnings.extend(self.gaps.iter().cloned());
        warnings
    }
}

pub fn new_store(mode: Mode, policies: Policies, catalog: Catalog) -> Store {
    Store::new(state::Options { mode, policies, registration_timeout: DEFAULT_REGISTRATION_TIMEOUT }, Arc::new(catalog))
}

/// Needs a runtime.
pub fn connect(mut config: kube::Config) -> Result<kube::Client, ApiError> {
    // Somebody is waiting for the answer, and the client would retry for minutes.
    config.default_retry = false;
    Ok(kube::Client::try_from(config)?)
}

/// Returns the gaps.
async fn read_cluster(config: kube::Config, with_workloads: bool, store: &mut Store) -> Result<Vec<String>, Error> {
    let (client, now) = (connect(config)?, Timestamp::now());
    let mut kinds = store.features().kinds();
    kinds.retain(|kind| !Features::BUFFER_SOURCES.contains(kind));
    let mut gaps = cluster::load(&client, &kinds, store, now).await?;
    // A cluster has many ReplicaSets, so these are read only where they can matter.
    let sources =
        Features::BUFFER_SOURCES.into_iter().filter(|_| with_workloads || store.buffer_records().next().is_some());
    let further: BTreeSet<_> = sources.chain(Kind::UNWATCHED.into_iter().filter(|_| with_workloads)).collect();
    gaps.extend(cluster::load(&client, &Vec::from_iter(further), store, now).await?);
    Ok(gaps)
}
