//! One running copy of the controller: it watches, stands by, and runs the loops whenever it leads.

use std::{fmt, sync::Arc};

use tokio::task::{JoinError, JoinSet};

use super::{handover::prepare_handover, runtime::Env, term};
use crate::cluster::Pace;
use crate::state::{Mode, Store};
use crate::telemetry::{ClusterView, Metrics};
use crate::{
    cluster::Cluster, cluster::Election, cluster::Leadership, model::Catalog, seam::Seam, settings::Settings, state,
};

#[derive(Debug, thiserror::Error)]
#[error("a part of the controller stopped: {0}")]
pub struct Stopped(String);

impl Stopped {
    pub fn by(task: Option<Result<(), JoinError>>) -> Self {
        Self(task.and_then(Result::err).map_or_else(|| "it ended".to_owned(), |error| error.to_string()))
    }
}

pub struct Replica {
    pub cluster: Arc<Cluster>,
    settings: Settings,
    metrics: Arc<Metrics>,
    election: Election,
    /// No task here or in `term` ends unless something is badly wrong.
    watches: JoinSet<()>,
    /// What runs only while this replica leads.
    term: JoinSet<()>,
    env: Option<Arc<Env>>,
}

impl Replica {
    /// Starts to watch. `catalog` serves the classes that have none yet, and `namespace` is the client's own.
    pub fn start(seam: Seam, mut settings: Settings, catalog: Arc<Catalog>, namespace: &str) -> Self {
        settings.system_namespace.get_or_insert_with(|| namespace.to_owned());
        let options = state::Options {
            mode: if settings.observe { Mode::Observer } else { Mode::Controller },
            policies: settings.policies(),
            registration_timeout: settings.registration_timeout,
        };
        let metrics = Arc::new(Metrics::new(settings.observe));
        let leadership =
            if settings.disable_leader_election { Leadership::uncontested() } else { Leadership::default() };
        let pace = Pace::new(settings.kube_client_burst, settings.kube_client_qps);
        let cluster = Cluster::new(
            seam,
            Store::new(options, catalog).with_features(settings.features()),
            leadership,
            pace,
            metrics.clone(),
        );

        let named = settings.leader_election_namespace.as_deref().or(settings.system_namespace.as_deref());
        let election =
            Election::new(&cluster.seam, named.unwrap_or(namespace), settings.lease_name(), cluster.leadership.clone());
        let watches = cluster.kinds.iter().map(|kind| cluster.clone().watch(*kind)).collect();
        Self { cluster, settings, metrics, election, watches, term: JoinSet::new(), env: None }
    }

    /// A function that gives the page of metrics.
    pub fn exporter(&self) -> impl Fn() -> Result<String, fmt::Error> + Clone + Send + Sync + use<> {
        let (cluster, metrics) = (self.cluster.clone(), self.metrics.clone());
        let lease = self.settings.lease_name().to_owned();
        let per_object = !self.settings.disable_cluster_state_observability;
        move || metrics.render(&lease, cluster.leadership.is_held().then(|| view(&cluster, per_object)))
    }

    /// Returns once every kind has been listed.
    pub async fn sync(&mut self) -> Result<(), Stopped> {
        tokio::select! {
            biased;
            ended = self.watches.join_next() => Err(Stopped::by(ended)),
            () = self.cluster.synced() => Ok(()),
        }
    }

    /// Stands by, leads, and stands by again. It returns only with an error.
    pub async fn work(&mut self) -> Result<(), Stopped> {
        loop {
            self.sync().await?;
            tokio::select! {
                biased;
                ended = self.watches.join_next() => return Err(Stopped::by(ended)),
                () = self.election.acquire() => {}
            }
            let Self { cluster, settings, metrics, election, watches, term, env } = self;
            let lead = async {
                cluster.catch_up().await;
                let env = env.insert(Env::new(cluster.clone(), metrics.clone(), settings.clone()));
                term.spawn(term::run(env.clone()));
                term.spawn(cluster.clone().send_events());
                if !settings.observe {
                    let cloud = cluster.seam.cloud.clone();
                    term.spawn(async move { cloud.attend().await });
                }
                term.join_next().await
            };
            tokio::select! {
                biased;
                ended = watches.join_next() => return Err(Stopped::by(ended)),
                () = cluster.restored() => {}
                () = election.hold() => {}
                ended = lead => return Err(Stopped::by(ended)),
            }
            self.env = None;
            self.term.shutdown().await;
            self.metrics.clear_gauges();
            self.cluster.discard_events();
        }
    }

    pub async fn stop(mut self) {
        if let Some(env) = &self.env {
            prepare_handover(env).await;
        }
        self.election.stand_down();
        self.term.shutdown().await;
        self.election.release().await;
        tracing::info!("stopped");
    }
}

/// Holds the store's lock only to clone references.
fn view(cluster: &Cluster, per_object: bool) -> ClusterView {
    let lag = cluster.lag();
    let store = cluster.store();
    ClusterView {
        snapshot: store.snapshot(cluster.now()),
        pools: store.pools().cloned().collect(),
        classes: store.classes().cloned().collect(),
        claims: store.claims().cloned().collect(),
        lag,
        per_object,
    }
}
