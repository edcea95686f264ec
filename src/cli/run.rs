//! `headroom run`: puts the controller together, and runs it whenever this replica leads.

#[cfg(feature = "aws")]
mod aws;

mod observed_catalogs;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use self::observed_catalogs::ObservedCatalogs;
use crate::{
    cloud::{
        Cloud, CloudError,
        ec2::{self, ShapeSettings},
        sim::Sim,
    },
    cluster::{ApiError, ConnectError, Connection},
    controllers::{Replica, Stopped},
    input::{self, InputError},
    seam::{Clock, Seam},
    settings::{CloudKind, Settings},
    telemetry::{logs, server},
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
    #[error(transparent)]
    Stopped(#[from] Stopped),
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

    let mut replica = None;
    let outcome = tokio::select! {
        outcome = serve(settings, connection, &mut replica) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if let Some(replica) = replica {
        replica.stop().await;
    }
    outcome
}

/// Returns only with an error. The replica is left in `slot`, so that it can be stopped in good order.
async fn serve(settings: Settings, connection: &Connection, slot: &mut Option<Replica>) -> Result<(), RunError> {
    let mut config = connection.config().await?;
    config.default_retry = false;
    let client = kube::Client::try_from(config.clone()).map_err(ApiError::from)?;
    let catalog = Arc::new(match &settings.catalog {
        Some(path) => input::read_catalog(path).map_err(|error| RunError::Catalog(Box::new(error)))?,
        None => ec2::builtin_catalog(None, &[], &shape_settings(&settings)),
    });

    let metrics_listener = listen(&settings, settings.metrics_port).await?;
    let probe_listener = listen(&settings, settings.health_probe_port).await?;
    let address = |listener: &TcpListener| listener.local_addr().ok().map(|address| address.to_string());
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        observe = settings.observe,
        metrics = address(&metrics_listener),
        probes = address(&probe_listener),
        "started"
    );
    // None of these ends unless something is badly wrong.
    let mut tasks = JoinSet::new();
    let ready = Arc::new(AtomicBool::new(false));
    let probed = ready.clone();
    tasks.spawn(server::serve_probes(probe_listener, move || probed.load(Ordering::Relaxed)));

    let cloud: Arc<dyn Cloud> = match uses_aws(&settings) {
        #[cfg(feature = "aws")]
        true => {
            let connected = aws::connect(&settings, &config, &client).await?;
            tasks.spawn(aws::keep_warm(connected.clone(), client.clone()));
            connected
        }
        _ => Sim::start(client.clone(), catalog.clone()),
    };
    let seam = Seam { clock: Clock::System, random: Mutex::new(fastrand::Rng::new()), client, cloud };
    let replica = slot.insert(Replica::start(seam, settings.clone(), catalog, &config.default_namespace));
    tasks.spawn(server::serve_metrics(metrics_listener, replica.exporter()));

    replica.sync().await?;
    if settings.observe && settings.catalog.is_none() {
        let mut catalogs = ObservedCatalogs::new(replica.cluster.clone(), shape_settings(&settings));
        catalogs.refresh();
        tasks.spawn(catalogs.follow());
    }
    ready.store(true, Ordering::Relaxed);
    tokio::select! {
        outcome = replica.work() => Ok(outcome?),
        ended = tasks.join_next() => Err(Stopped::by(ended).into()),
    }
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

async fn listen(settings: &Settings, port: u16) -> Result<TcpListener, RunError> {
    server::listen(settings.bind_address, port).await.map_err(|source| RunError::Listen { port, source })
}
