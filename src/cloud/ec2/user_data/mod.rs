//! The user data that makes an instance join the cluster, merged with the class's own.

mod al2023;
mod bottlerocket;
mod mime;
pub(super) mod reserved;
mod script;

use std::net::IpAddr;

use super::{AmiFamily, Shape};
use crate::{
    api::EC2NodeClassSpec,
    model::{Effect, Labels, Taint, keys},
};

/// EC2's limit, before base64.
const LARGEST: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum UserDataError {
    #[error("spec.userData is not valid {format}: {cause}")]
    Invalid { format: &'static str, cause: String },
    #[error("the merged user data has {0} bytes, and EC2 takes at most {LARGEST}")]
    TooLarge(usize),
    #[error("AL2023 needs the cluster's service CIDR, and EKS did not give one")]
    NoServiceCidr,
}

/// How a node reaches the cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterAccess {
    pub name: String,
    pub endpoint: String,
    /// PEM in base64.
    pub certificate: String,
    pub service_cidr: Option<String>,
    pub dns_ip: Option<IpAddr>,
}

pub struct Bootstrap<'a> {
    pub cluster: &'a ClusterAccess,
    pub spec: &'a EC2NodeClassSpec,
    pub shape: &'a Shape<'a>,
    pub image_name: &'a str,
    pub labels: &'a Labels,
    pub taints: &'a [Taint],
}

impl Bootstrap<'_> {
    /// The same input gives the same text, so that launch templates can be shared.
    pub fn render(&self) -> Result<String, UserDataError> {
        let own = self.spec.user_data.as_deref().unwrap_or_default();
        let text = match AmiFamily::of(self.spec) {
            AmiFamily::Al2023 => al2023::render(self, own)?,
            AmiFamily::Bottlerocket => bottlerocket::render(self, own)?,
            AmiFamily::Custom => own.to_owned(),
            AmiFamily::Al2 => script::al2(self, own)?,
            AmiFamily::Windows(_) => script::windows(self, own),
        };
        if text.len() > LARGEST { Err(UserDataError::TooLarge(text.len())) } else { Ok(text) }
    }

    /// Registration adds those that are left out: the ones that a kubelet may not set, and the ones that follow from
    /// the instance type or the zone, which would give each claim a launch template of its own.
    fn node_labels(&self) -> Labels {
        let mut labels = self.labels.clone();
        labels.retain(|key, value| {
            let shared = !keys::is_well_known(key) || [keys::NODE_POOL, keys::CAPACITY_TYPE].contains(&key.as_str());
            shared && !is_kubernetes_own(key) && is_plain(key) && is_plain(value)
        });
        labels.insert(keys::DO_NOT_SYNC_TAINTS.to_owned(), "true".to_owned());
        labels
    }

    fn node_taints(&self) -> Vec<Taint> {
        let mut taints = self.taints.to_vec();
        taints.push(Taint::new(keys::UNREGISTERED_TAINT, Effect::NoExecute));
        taints.sort();
        taints.dedup_by(|a, b| a.key == b.key && a.effect == b.effect);
        taints
    }

    fn cluster_dns(&self) -> Vec<String> {
        match self.spec.kubelet.as_ref().filter(|kubelet| !kubelet.cluster_dns.is_empty()) {
            Some(kubelet) => kubelet.cluster_dns.clone(),
            None => self.cluster.dns_ip.iter().map(IpAddr::to_string).collect(),
        }
    }
}

fn is_kubernetes_own(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
    domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io")
}

/// Whether the text has only a label's characters, and so stays text on the kubelet's command line.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

#[cfg(test)]
mod tests;
