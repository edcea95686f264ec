//! Looks in a cluster for objects that Karpenter acts on and headroom does not.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{cluster::within, explain};

/// Group, version and kind.
const KINDS: [(&str, &str, &str); 2] =
    [("karpenter.sh", "v1alpha1", "NodeOverlay"), ("autoscaling.x-k8s.io", "v1beta1", "CapacityBuffer")];
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn warnings(client: &kube::Client) -> Vec<String> {
    let mut warnings = Vec::new();
    for (group, version, kind) in KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        match within(TIMEOUT, api.list_metadata(&ListParams::default())).await {
            Ok(objects) => {
                warnings.extend(objects.iter().map(|object| explain::ignored_object(kind, &object.name_any())));
            }
            // A reader without the right is refused even where the kind does not exist.
            Err(error) => {
                if !error.is_not_found() && is_installed(client, &resource).await {
                    warnings.push(explain::unchecked_kind(kind, &error.to_string()));
                }
            }
        }
    }
    warnings
}

async fn is_installed(client: &kube::Client, resource: &ApiResource) -> bool {
    let served = within(TIMEOUT, client.list_api_group_resources(&resource.api_version)).await;
    served.is_ok_and(|served| served.resources.iter().any(|one| one.kind == resource.kind))
}
