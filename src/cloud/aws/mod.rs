//! The cloud on EC2. Every call stays within Karpenter's stock IAM policy.

mod access;
mod aliases;
mod cache;
mod catalog;
mod choices;
mod class;
mod clients;
mod cluster;
mod dry_run;
mod error;
mod fleet_reply;
mod health;
mod images;
mod instance_types;
mod instances;
mod launch;
mod merged;
mod network;
mod order;
mod placement;
mod reservations;
mod zones;

mod prices;
mod profiles;
mod queue;
mod refusals;
mod tags;
mod template_data;
mod templates;

use std::time::Duration;
use std::{future::pending, net::IpAddr, sync::Arc};

use async_trait::async_trait;
use sha2::{Digest, Sha256};

pub(crate) use self::access::check_access;
pub(crate) use self::catalog::read_catalog;
use self::placement::PlacementGroups;
use self::reservations::Reservations;

/// As many as EC2's own bucket for instances lets launch at once, with room left for others.
const LARGEST_FLEET: usize = 500;
use self::{
    catalog::Catalogs, clients::Clients, cluster::EksCluster, dry_run::DryRuns, images::Images,
    instance_types::InstanceTypes, instances::Instances, launch::Launches, network::Network, prices::Prices,
    profiles::Profiles, queue::Queue, templates::Templates,
};
use super::{
    Cloud, CloudError, Instance, Launch, LaunchRequest, Notice, ResolvedClass, Termination, ec2::ShapeSettings,
};
use crate::api::EC2NodeClass;
use crate::cloud::{Fleet, FleetRequest, Health};
use crate::model::{Selector, Timestamp};

#[derive(Clone, Debug)]
pub struct Options {
    pub cluster_name: String,
    /// Without it, EKS is asked.
    pub cluster_endpoint: Option<String>,
    /// PEM in base64. Without it, EKS is asked.
    pub ca_bundle: Option<String>,
    /// Such as `1.34`.
    pub kubernetes_version: String,
    pub dns_ip: Option<IpAddr>,
    pub interruption_queue: Option<String>,
    pub isolated_vpc: bool,
    pub disable_dry_run: bool,
    /// Takes the Kubernetes version from EKS instead.
    pub eks_control_plane: bool,
    pub shapes: ShapeSettings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// Whether classes' reservations are used, and others' left alone.
    pub reservations: bool,
    pub ami_minimum_age: Duration,
}

pub struct Aws {
    options: Options,
    tuning: Tuning,
    placement_groups: PlacementGroups,
    reservations: Reservations,
    clients: Clients,
    catalogs: Catalogs,
    cluster: EksCluster,
    dry_runs: DryRuns,
    images: Images,
    instance_types: InstanceTypes,
    instances: Instances,
    launches: Launches,
    network: Network,
    prices: Prices,
    profiles: Profiles,
    queue: Option<Queue>,
    templates: Arc<Templates>,
}

impl Aws {
    /// Waits for no AWS service: prices are read in the background, and all else when it is first needed.
    pub async fn connect(options: Options) -> Result<Arc<Self>, CloudError> {
        Self::connect_with(options, Tuning { reservations: true, ami_minimum_age: Duration::ZERO }).await
    }

    pub(crate) async fn connect_with(options: Options, tuning: Tuning) -> Result<Arc<Self>, CloudError> {
        let clients = Clients::from_environment().await?;
        let cluster = options.cluster_name.as_str();
        let queue = options.interruption_queue.as_deref().filter(|name| !name.is_empty());
        Ok(Arc::new(Self {
            catalogs: Catalogs::default(),
            cluster: EksCluster::new(clients.eks.clone(), &options),
            dry_runs: DryRuns::new(clients.ec2.clone()),
            images: Images::new(&clients, tuning.ami_minimum_age),
            placement_groups: PlacementGroups::new(clients.ec2.clone()),
            reservations: Reservations::new(clients.ec2.clone()),
            tuning,
            instance_types: InstanceTypes::new(clients.ec2.clone()),
            instances: Instances::new(clients.ec2.clone(), cluster),
            launches: Launches::new(),
            network: Network::new(clients.ec2.clone()),
            prices: Prices::start(&clients, options.isolated_vpc),
            profiles: Profiles::new(&clients, cluster),
            queue: queue.map(|name| Queue::new(clients.sqs.clone(), name)),
            templates: Arc::new(Templates::new(clients.ec2.clone(), cluster)),
            clients,
            options,
        }))
    }

    /// Reads the region's instance types if they are not at hand, so that a standby can plan as soon as it leads.
    pub async fn warm_up(&self) -> Result<(), CloudError> {
        self.instance_types.get().await.map(drop)
    }

    /// Aliases follow it from the next time that a class is resolved.
    pub fn set_kubernetes_version(&self, version: String) {
        self.cluster.set_version(version);
    }
}

#[async_trait]
impl Cloud for Aws {
    fn name(&self) -> &'static str {
        "aws"
    }

    async fn resolve(&self, class: &EC2NodeClass) -> Result<ResolvedClass, CloudError> {
        self.resolve_for(class, &[]).await
    }

    async fn resolve_for(&self, class: &EC2NodeClass, pools: &[Selector]) -> Result<ResolvedClass, CloudError> {
        // Here, because only the leader resolves classes, and only it knows which templates are in use.
        self.templates.sweep_when_due();
        self.resolve_class(class, pools).await
    }

    async fn release(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        let name = tags::class_name(class);
        self.catalogs.forget(name);
        self.templates.release(name).await?;
        if class.spec.role.is_some() {
            return self.profiles.release(class).await;
        }
        // It may have named a role once, but whoever brings a profile may have no access to IAM at all.
        if !self.options.isolated_vpc
            && let Err(error) = self.profiles.release(class).await
        {
            tracing::warn!(nodeclass = name, error = %error, "could not look for instance profiles of earlier roles");
        }
        Ok(())
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launch, CloudError> {
        self.launch_once(&FleetRequest::single(request)).await.map(Fleet::single)
    }

    fn largest_fleet(&self) -> usize {
        LARGEST_FLEET
    }

    async fn launch_fleet(&self, request: &FleetRequest) -> Result<Fleet, CloudError> {
        self.launch_once(request).await
    }

    async fn instance(&self, provider_id: &str) -> Result<Option<Instance>, CloudError> {
        self.instances.get(provider_id).await
    }

    async fn partition(&self, provider_id: &str) -> Result<Option<u8>, CloudError> {
        self.instances.partition(provider_id).await
    }

    async fn health(&self) -> Result<Health, CloudError> {
        self.read_health().await
    }

    async fn zonal_shifts(&self) -> Result<Vec<(String, Option<Timestamp>)>, CloudError> {
        self.read_zonal_shifts().await
    }

    async fn instances(&self, claim: Option<&str>) -> Result<Vec<Instance>, CloudError> {
        self.instances.list(claim).await
    }

    async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError> {
        self.instances.terminate(provider_id).await
    }

    async fn name_instance(&self, provider_id: &str, node: &str) -> Result<(), CloudError> {
        self.instances.tag(provider_id, Some(node), None).await
    }

    async fn tag_instance(&self, provider_id: &str, node: Option<&str>, claim: &str) -> Result<(), CloudError> {
        self.instances.tag(provider_id, node, Some(claim)).await
    }

    async fn notices(&self) -> Result<Vec<Notice>, CloudError> {
        match &self.queue {
            Some(queue) => queue.receive().await,
            None => pending().await,
        }
    }

    async fn acknowledge(&self, notice: &Notice) -> Result<(), CloudError> {
        match &self.queue {
            Some(queue) => queue.delete(&notice.receipt).await,
            None => Ok(()),
        }
    }
}

/// A hash short enough for the name of an instance profile.
fn digest(content: &str) -> String {
    let mut hex = format!("{:x}", Sha256::digest(content));
    hex.truncate(24);
    hex
}
