//! Paged lists that hold one page of text and one parsed object at a time.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::Semaphore;

use super::{ApiError, endpoint, metadata, now, within};
use crate::{convert::Kind, state::Store};

/// About 2 MB of realistic pods.
const PAGE_SIZE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_SCANS: usize = 2;

/// An API server that cannot answer from its cache reads the whole kind from etcd to fill one page of a list by field,
/// so the lists of this process take turns.
static SCANS: Semaphore = Semaphore::const_new(MOST_SCANS);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Hands every object of a kind to `visit`, and returns the resource version that a watch can continue from.
pub(super) async fn visit_all(
    client: &kube::Client,
    kind: Kind,
    field_selector: Option<&str>,
    mut visit: impl FnMut(Value),
) -> Result<String, ApiError> {
    // It fails only once the semaphore is closed, which it never is.
    let _turn = if field_selector.is_some() { SCANS.acquire().await.ok() } else { None };
    let mut params = ListParams::default().limit(PAGE_SIZE);
    params.field_selector = field_selector.map(str::to_owned);
    loop {
        let request = endpoint(kind, "").list(&params)?;
        let text = within(PAGE_TIMEOUT, client.request_text(request)).await?;
        let page: Page = serde_json::from_str(&text)?;
        for item in page.items.unwrap_or_default() {
            visit(serde_json::from_str(item.get())?);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// Reads these kinds into the store once, and returns warnings about what had to be left out.
///
/// A kind whose CRD is not installed has no objects.
pub async fn load(client: &kube::Client, kinds: &[Kind], store: &mut Store) -> Result<Vec<String>, ApiError> {
    let mut warnings = Vec::new();
    for &kind in kinds {
        store.begin_relist(kind);
        let apply = |object: Value| {
            if let Err(error) = store.apply(kind, &object, now()) {
                warnings.push(format!("{}/{}: {error}", kind.name(), metadata(&object, "name")));
            }
        };
        let listed = visit_all(client, kind, None, apply).await;
        let essential = matches!(kind, Kind::Pod | Kind::Node | Kind::NodePool | Kind::NodeClaim | Kind::Ec2NodeClass);
        match listed {
            Err(error) if error.code() == Some(403) && !essential => {
                warnings.push(format!("you may not list {}, so the answer leaves them out", kind.plural()));
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        store.end_relist(kind, now());
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use futures::future::try_join_all;

    use super::*;

    /// Makes this many lists at once, and says how many of them the server was ever answering together.
    async fn most_at_once(lists: usize, field_selector: Option<&str>) -> usize {
        let (open, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let counters = (open, most.clone());
        let answer = move || {
            let (open, most) = counters.clone();
            async move {
                most.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
                tokio::time::sleep(Duration::from_millis(50)).await;
                open.fetch_sub(1, SeqCst);
                r#"{"metadata": {}, "items": []}"#
            }
        };
        let server: axum::Router = axum::Router::new().fallback(answer);
        let client = kube::Client::new(server, "default");
        try_join_all((0..lists).map(|_| visit_all(&client, Kind::Pod, field_selector, drop))).await.unwrap();
        most.load(SeqCst)
    }

    #[tokio::test]
    async fn only_lists_by_field_take_turns() {
        assert_eq!(most_at_once(8, Some("spec.nodeName=a")).await, MOST_SCANS);
        assert!(most_at_once(8, None).await > MOST_SCANS);
    }
}
