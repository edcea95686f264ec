//! Live reads and writes. A write needs the lease, and every reply goes into the store, ahead of the watch.

use std::time::Duration;

use axum::http::{Method, Request};
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use super::{ApiError, Cluster, endpoint, lists::visit_all, within};
use crate::{convert::Kind, model::Pod};

const TIMEOUT: Duration = Duration::from_secs(15);
const FIELD_MANAGER: &str = "headroom";

impl Cluster {
    /// `namespace` is empty for a cluster-scoped kind, here and below.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>, ApiError> {
        let request = endpoint(kind, namespace).get(name, &GetParams::default())?;
        match self.exchange(kind, request).await {
            // The watch removes it from the store. Doing so here could remove a successor of the same name.
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Every matching object, or an error.
    pub async fn list(&self, kind: Kind, field_selector: Option<&str>) -> Result<Vec<Value>, ApiError> {
        self.pace.wait_turn(Some(kind)).await;
        // It fails only once the semaphore is closed, which it never is.
        let _turn = if field_selector.is_some() { self.scans.acquire().await.ok() } else { None };
        let mut objects = Vec::new();
        visit_all(&self.seam.client, kind, field_selector, |object| objects.push(object)).await?;
        Ok(objects)
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value, ApiError> {
        let namespace = super::metadata(object, "namespace");
        let request = endpoint(kind, namespace).create(&post_params(), serde_json::to_vec(object)?)?;
        self.exchange(kind, request).await
    }

    /// A merge patch replaces lists whole, so one that holds a list should also hold `metadata.resourceVersion`.
    pub async fn patch(&self, kind: Kind, namespace: &str, name: &str, merge_patch: &Value) -> Result<Value, ApiError> {
        let request = endpoint(kind, namespace).patch(name, &patch_params(), &Patch::Merge(merge_patch))?;
        self.exchange(kind, request).await
    }

    pub async fn patch_status(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        merge_patch: &Value,
    ) -> Result<Value, ApiError> {
        let patch = Patch::Merge(merge_patch);
        let request = endpoint(kind, namespace).patch_subresource("status", name, &patch_params(), &patch)?;
        self.exchange(kind, request).await
    }

    /// Changes the nominated node of the pod with this uid, and fails if it is no longer `from`.
    pub async fn renominate(&self, pod: &Pod, from: Option<&str>, to: Option<&str>) -> Result<(), ApiError> {
        const NOMINATION: &str = "/status/nominatedNodeName";
        let patch = Patch::<()>::Json(serde_json::from_value(json!([
            { "op": "test", "path": "/metadata/uid", "value": pod.uid },
            { "op": "test", "path": NOMINATION, "value": from },
            { "op": "add", "path": NOMINATION, "value": to.unwrap_or_default() },
        ]))?);
        let pods = endpoint(Kind::Pod, &pod.shape.namespace);
        let request = pods.patch_subresource("status", &pod.name, &patch_params(), &patch)?;
        self.exchange(Kind::Pod, request).await.map(drop)
    }

    /// Deletes the object with this uid. That it is gone already is no error.
    pub async fn delete(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        uid: &str,
        grace_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        let params = DeleteParams { grace_period_seconds: grace_seconds, ..only(uid) };
        let request = endpoint(kind, namespace).delete(name, &params)?;
        match self.send(Some(kind), request).await {
            // An object that finalizers or a grace period hold comes back in place of a status.
            Ok(reply) if reply["kind"] != "Status" => self.absorb(kind, &reply),
            Ok(_) => self.forget(kind, namespace, name, uid),
            Err(error) if error.is_not_found() => self.forget(kind, namespace, name, uid),
            // The name has passed to another object.
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Fails with 429 when a PodDisruptionBudget refuses, with 500 when several cover the pod, and with 404 or 409 when
    /// the pod is gone.
    pub async fn evict(&self, namespace: &str, name: &str, uid: &str) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "namespace": namespace, "name": name },
            "deleteOptions": only(uid),
        });
        let body = serde_json::to_vec(&eviction)?;
        let request = endpoint(Kind::Pod, namespace).create_subresource("eviction", name, &post_params(), body)?;
        self.send(Some(Kind::Pod), request).await.map(drop)
    }

    /// Null if there is none.
    pub async fn config_map(&self, namespace: &str, name: &str) -> Result<Value, ApiError> {
        match self.send(None, config_maps(namespace).get(name, &GetParams::default())?).await {
            Err(error) if error.is_not_found() => Ok(Value::Null),
            reply => reply,
        }
    }

    /// Unlike a plain creation, a server-side apply can be allowed for one name alone.
    pub async fn apply_config_map(&self, object: &Value) -> Result<(), ApiError> {
        let (namespace, name) = (super::metadata(object, "namespace"), super::metadata(object, "name"));
        self.send(None, config_maps(namespace).patch(name, &patch_params().force(), &Patch::Apply(object))?)
            .await
            .map(drop)
    }

    /// Whether this account may patch pods in every namespace.
    pub async fn may_patch_pods(&self) -> Result<bool, ApiError> {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": { "verb": "patch", "resource": "pods" } },
        });
        let reviews = kube::core::Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let reply = self.send(None, reviews.create(&post_params(), serde_json::to_vec(&review)?)?).await?;
        Ok(reply["status"]["allowed"] == true)
    }

    async fn exchange(&self, kind: Kind, request: Request<Vec<u8>>) -> Result<Value, ApiError> {
        let reply = self.send(Some(kind), request).await?;
        self.absorb(kind, &reply);
        Ok(reply)
    }

    async fn send(&self, kind: Option<Kind>, request: Request<Vec<u8>>) -> Result<Value, ApiError> {
        self.pace.wait_turn(kind).await;
        self.send_unpaced(request).await
    }

    pub(super) async fn send_unpaced(&self, request: Request<Vec<u8>>) -> Result<Value, ApiError> {
        let method = request.method().clone();
        if method != Method::GET && !self.leadership.is_held() {
            return Err(ApiError::NotLeader);
        }
        let reply = within(TIMEOUT, self.seam.client.request::<Value>(request)).await;
        let code = match &reply {
            Ok(_) => Some(if method == Method::POST { 201 } else { 200 }),
            Err(error) => error.code(),
        };
        self.metrics.api_requested(method.as_str(), code);
        reply
    }
}

fn config_maps(namespace: &str) -> kube::core::Request {
    kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/configmaps"))
}

pub(super) fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() }
}

pub(super) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

fn only(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}
