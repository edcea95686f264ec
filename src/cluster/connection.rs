//! Which cluster to talk to, chosen as kubectl does.

use std::{path::PathBuf, time::Duration};

use kube::config::{Config, InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Connection {
    /// The kubeconfig to use, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("could not use the kubeconfig: {0}")]
    Kubeconfig(Box<KubeconfigError>),
    #[error("could not use the pod's service account: {0}")]
    InCluster(Box<InClusterError>),
}

impl Connection {
    /// A pod's service account is used only when no kubeconfig is named, so a typo never reaches another cluster.
    pub async fn config(&self) -> Result<Config, ConnectError> {
        let is_set = |variable: &str| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let named = self.kubeconfig.is_some() || self.context.is_some() || is_set("KUBECONFIG");
        let mut config = match self.read_kubeconfig().await {
            Ok(config) => config,
            Err(_) if !named && is_set("KUBERNETES_SERVICE_HOST") => {
                Config::incluster().map_err(|error| ConnectError::InCluster(Box::new(error)))?
            }
            Err(error) => return Err(ConnectError::Kubeconfig(Box::new(error))),
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Ok(config)
    }

    async fn read_kubeconfig(&self) -> Result<Config, KubeconfigError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await,
            None => Config::from_kubeconfig(&options).await,
        }
    }
}
