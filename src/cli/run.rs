//! `headroom run`: puts the controller together, and runs it whenever this replica leads.

#[cfg(feature = "aws")]
mod aws;
mod guarded_cloud;
mod observed_catalogs;

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::{JoinError, JoinSet},
};

use self::{guarded_cloud::GuardedCloud, observed_catalogs::ObservedCatalogs};
use crate::{
    cloud::{
        Cloud, CloudError,
        ec2::{self, ShapeSettings},
        sim::Sim,
    },
    cluster::{self, ApiError, Cluster, ConnectError, Connection, Election, Leadership, RequestRate},
    controllers::{self, Context},
    convert::Kind,
    input::{self, InputError},
    model::Catalog,
    settings::{CloudKind, Settings},
    state::{self, Mode, Store},
    telemetry::{ClusterView, Metrics, logs, server},
};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("--cloud aws needs the EKS cluster's name: set --cluster-name or CLUSTER_NAME")]
    NoClusterName,
    #[error("this binary was built without the `aws` feature: build it with default features, or use --cloud sim")]
    NoAwsSupport,
    #[error("--catalog is for --cloud sim and --observe; with --cloud aws, instance types come from EC2")]
    CatalogWithAws,
    #[error("could not listen on port {port}: {source}")]
    Listen { port: u16, source: io::Error },
    #[error("could not set up threads and signals: {0}")]
    Runtime(#[source] io::Error),
    #[error("could not start logging: {0}")]
    Logging(#[from] tracing::subscriber::SetGlobalDefaultError),
    #[error("a part of the controller stopped: {0}")]
    Stopped(String),
    #[error(transparent)]
    Catalog(Box<InputError>),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

/// Runs until SIGTERM or SIGINT.
pub fn run(settings: Settings, connection: &Connection) -> Result<(), RunError> {
    check_cloud(&settings)?;
    logs::init(settings.log_level)?;
    // At least two, so that a long pass cannot starve the lease; and few, since each has its own share of the heap.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.map_err(RunError::Runtime)?;
    let outcome = runtime.block_on(until_signalled(settings, connection));
    // A scrape or a pass that is still computing has nobody left to answer.
    runtime.shutdown_background();
    outcome
}

async fn until_signalled(settings: Settings, connection: &Connection) -> Result<(), RunError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(RunError::Runtime)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(RunError::Runtime)?;
    for setting in settings.unimplemented() {
        tracing::warn!(setting, "this setting or feature gate is not implemented, and has no effect");
    }

    let mut replica = Replica::new(settings, connection.config().await?)?;
    let outcome = tokio::select! {
        outcome = replica.work() => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    replica.stop().await;
    outcome
}

fn check_cloud(settings: &Settings) -> Result<(), RunError> {
    if !uses_aws(settings) {
        Ok(())
    } else if cfg!(not(feature = "aws")) {
        Err(RunError::NoAwsSupport)
    } else if settings.cluster_name.as_deref().is_none_or(str::is_empty) {
        Err(RunError::NoClusterName)
    } else if settings.catalog.is_some() {
        Err(RunError::CatalogWithAws)
    } else {
        Ok(())
    }
}

fn uses_aws(settings: &Settings) -> bool {
    settings.cloud == CloudKind::Aws && !settings.observe
}

fn shape_settings(settings: &Settings) -> ShapeSettings {
    ShapeSettings {
        vm_memory_overhead_percent: settings.vm_memory_overhead_percent,
        reserved_enis: settings.reserved_enis,
    }
}

struct Replica {
    settings: Settings,
    #[cfg(feature = "aws")]
    config: kube::Config,
    client: kube::Client,
    catalog: Arc<Catalog>,
    cluster: Arc<Cluster>,
    metrics: Arc<Metrics>,
    leadership: Arc<Leadership>,
    election: Election,
    /// What a standby runs too. No task here or in `term` ends unless something is badly wrong.
    always: JoinSet<()>,
    /// What runs only while this replica leads.
    term: JoinSet<()>,
    /// What the controllers in `term` share.
    context: Option<Arc<Context>>,
}

impl Replica {
    fn new(settings: Settings, mut config: kube::Config) -> Result<Self, RunError> {
        // A retry inside the client could carry a write past the end of the lease.
        config.default_retry = false;
        let client = kube::Client::try_from(config.clone()).map_err(ApiError::from)?;
        let catalog = Arc::new(match &settings.catalog {
            Some(path) => input::read_catalog(path).map_err(|error| RunError::Catalog(Box::new(error)))?,
            None => ec2::builtin_catalog(None, &[], &shape_settings(&settings)),
        });
        let options = state::Options {
            mode: if settings.observe { Mode::Observer } else { Mode::Controller },
            policies: settings.policies(),
            registration_timeout: settings.registration_timeout,
        };
        let metrics = Arc::new(Metrics::new(settings.observe));
        let leadership =
            Arc::new(if settings.disable_leader_election { Leadership::uncontested() } else { Leadership::default() });
        let rate =
            settings.kube_client_qps.map(|per_second| RequestRate { per_second, burst: settings.kube_client_burst });
        let store = Store::new(options, catalog.clone());
        let cluster = Cluster::new(client.clone(), store, leadership.clone(), rate, metrics.clone());
        let namespace = settings.leader_election_namespace.as_ref().or(settings.system_namespace.as_ref());
        let namespace = namespace.unwrap_or(&config.default_namespace);
        let election = Election::new(client.clone(), namespace, settings.lease_name(), leadership.clone());
        Ok(Self {
            settings,
            #[cfg(feature = "aws")]
            config,
            client,
            catalog,
            cluster,
            metrics,
            leadership,
            election,
            always: JoinSet::new(),
            term: JoinSet::new(),
            context: None,
        })
    }

    /// Stands by, leads, and stands by again. It returns only with an error.
    async fn work(&mut self) -> Result<(), RunError> {
        let ready = self.serve().await?;
        for kind in Kind::WATCHED {
            self.always.spawn(self.cluster.clone().watch(kind));
        }
        tokio::select! {
            () = self.cluster.synced() => {}
            ended = self.always.join_next() => return Err(stopped(ended)),
        }
        let (cloud, kubelets) = self.connect_cloud().await?;
        let cloud =
            Arc::new(GuardedCloud { cloud, leadership: self.leadership.clone(), metrics: self.metrics.clone() });
        ready.store(true, Ordering::Relaxed);

        loop {
            tokio::select! {
                () = self.election.acquire() => {}
                ended = self.always.join_next() => return Err(stopped(ended)),
            }
            self.begin_term(cloud.clone(), kubelets.clone());
            tokio::select! {
                () = self.election.hold() => {}
                ended = self.always.join_next() => return Err(stopped(ended)),
                ended = self.term.join_next() => return Err(stopped(ended)),
            }
            self.context = None;
            self.term.shutdown().await;
            self.metrics.clear_gauges();
            self.cluster.discard_events();
        }
    }

    /// Starts both servers, and returns the flag behind /readyz.
    async fn serve(&mut self) -> Result<Arc<AtomicBool>, RunError> {
        let metrics_listener = listen(&self.settings, self.settings.metrics_port).await?;
        let probe_listener = listen(&self.settings, self.settings.health_probe_port).await?;
        let address = |listener: &TcpListener| listener.local_addr().ok().map(|address| address.to_string());
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            observe = self.settings.observe,
            metrics = address(&metrics_listener),
            probes = address(&probe_listener),
            "started"
        );

        let (cluster, metrics, leadership) = (self.cluster.clone(), self.metrics.clone(), self.leadership.clone());
        let lease = self.settings.lease_name().to_owned();
        let per_object = !self.settings.disable_cluster_state_observability;
        let render = move || -> Result<String, fmt::Error> {
            metrics.render(&lease, leadership.is_held().then(|| view(&cluster, per_object)))
        };
        self.always.spawn(server::serve_metrics(metrics_listener, render));

        let ready = Arc::new(AtomicBool::new(false));
        let probed = ready.clone();
        self.always.spawn(server::serve_probes(probe_listener, move || probed.load(Ordering::Relaxed)));
        Ok(ready)
    }

    /// The cloud, and the simulator if its nodes need kubelets.
    async fn connect_cloud(&mut self) -> Result<(Arc<dyn Cloud>, Option<Arc<Sim>>), RunError> {
        #[cfg(feature = "aws")]
        if uses_aws(&self.settings) {
            let connected = aws::connect(&self.settings, &self.config, &self.client).await?;
            self.always.spawn(aws::keep_warm(connected.clone(), self.client.clone()));
            let cloud: Arc<dyn Cloud> = connected;
            return Ok((cloud, None));
        }
        if self.settings.observe && self.settings.catalog.is_none() {
            let mut catalogs = ObservedCatalogs::new(self.cluster.clone(), shape_settings(&self.settings));
            catalogs.refresh();
            self.always.spawn(catalogs.follow());
        }
        let sim = Sim::start(self.client.clone(), self.catalog.clone());
        let cloud: Arc<dyn Cloud> = sim.clone();
        Ok((cloud, (!self.settings.observe).then_some(sim)))
    }

    fn begin_term(&mut self, cloud: Arc<GuardedCloud>, kubelets: Option<Arc<Sim>>) {
        let cx = Context::new(self.cluster.clone(), cloud, self.metrics.clone(), self.settings.clone());
        self.context = Some(cx.clone());
        self.term.spawn(controllers::run(cx));
        self.term.spawn(self.cluster.clone().send_events());
        if let Some(sim) = kubelets {
            self.term.spawn(sim.run_kubelets());
        }
    }

    async fn stop(mut self) {
        if let Some(cx) = &self.context {
            controllers::prepare_handover(cx).await;
        }
        self.election.stand_down();
        self.term.shutdown().await;
        self.election.release().await;
        tracing::info!("stopped");
    }
}

async fn listen(settings: &Settings, port: u16) -> Result<TcpListener, RunError> {
    server::listen(settings.bind_address, port).await.map_err(|source| RunError::Listen { port, source })
}

/// Holds the store's lock only to clone references.
fn view(cluster: &Cluster, per_object: bool) -> ClusterView {
    let lag = cluster.lag();
    let store = cluster.store();
    ClusterView {
        snapshot: store.snapshot(cluster::now()),
        pools: store.pools().cloned().collect(),
        classes: store.classes().cloned().collect(),
        claims: store.claims().cloned().collect(),
        lag,
        per_object,
    }
}

fn stopped(task: Option<Result<(), JoinError>>) -> RunError {
    RunError::Stopped(task.and_then(Result::err).map_or_else(|| "it ended".to_owned(), |error| error.to_string()))
}
