//! Paged lists that hold one page of text and one parsed object at a time.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{ApiError, endpoint, metadata, now, within};
use crate::{convert::Kind, state::Store};

/// About 2 MB of realistic pods.
const PAGE_SIZE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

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
