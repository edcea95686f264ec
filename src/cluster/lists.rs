//! Paged lists that hold one page of text and one parsed object at a time.

use std::{collections::BTreeSet, time::Duration};

use axum::http::header::RETRY_AFTER;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{api::ListParams, core::Status};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::sleep;

use super::{ApiError, endpoint, metadata, within};
use crate::{convert::Kind, model::Timestamp, state::Store, units::backoff::Backoff};

/// About 2 MB of realistic pods.
const PAGE_SIZE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_TRIES: u32 = 6;
const RETRIES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
/// However long the server asks for. The list's continue token lasts five minutes.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Hands every object of a kind to `visit`, and returns the resource version that a watch can continue from.
pub(crate) async fn visit_all(
    client: &kube::Client,
    kind: Kind,
    field_selector: Option<&str>,
    mut visit: impl FnMut(Value),
) -> Result<String, ApiError> {
    let mut params = ListParams::default().limit(PAGE_SIZE);
    params.field_selector = field_selector.map(str::to_owned);
    loop {
        let bytes = fetch_page(client, kind, &params).await?;
        let page: Page = serde_json::from_slice(bytes.as_ref())?;
        for item in page.items.unwrap_or_default() {
            visit(serde_json::from_str(item.get())?);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// The resource version that the API server is at.
pub(super) async fn current_version(client: &kube::Client, kind: Kind) -> Result<String, ApiError> {
    let bytes = fetch_page(client, kind, &ListParams::default().limit(1)).await?;
    Ok(serde_json::from_slice::<Page>(bytes.as_ref())?.metadata.resource_version.unwrap_or_default())
}

/// Tries a page again when the server is busy, so that the pages before it are not read in vain.
async fn fetch_page(
    client: &kube::Client,
    kind: Kind,
    params: &ListParams,
) -> Result<impl AsRef<[u8]> + use<>, ApiError> {
    let mut tries = 0;
    loop {
        let request = endpoint(kind, "").list(params)?.map(Into::into);
        let exchange = async {
            let (head, body) = client.send(request).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let (error, asked) = match within(PAGE_TIMEOUT, exchange).await {
            Ok((head, bytes)) if head.status.is_success() => return Ok(bytes),
            Ok((head, bytes)) => {
                let status = serde_json::from_slice(&bytes)
                    .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&bytes), ""));
                let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                (ApiError::Refused(status.with_code(head.status.as_u16()).boxed()), seconds.map(Duration::from_secs))
            }
            Err(error) => (error, None),
        };
        tries += 1;
        // With nothing read yet, nothing is lost, and whoever asked wants to hear that the server is away.
        let is_worth_it = asked.is_some() || params.continue_token.is_some();
        if tries == MOST_TRIES || !is_worth_it || !matches!(error.code(), None | Some(429 | 500..)) {
            return Err(error);
        }
        sleep(asked.unwrap_or_default().clamp(RETRIES.pause(tries), LONGEST_RETRY_AFTER)).await;
    }
}

/// Reads these kinds into the store once, and returns warnings about what had to be left out.
///
/// A kind whose CRD is not installed has no objects.
pub async fn load(
    client: &kube::Client,
    kinds: &[Kind],
    store: &mut Store,
    now: Timestamp,
) -> Result<Vec<String>, ApiError> {
    let (mut warnings, mut forbidden) = (Vec::new(), Vec::new());
    for &kind in kinds {
        store.begin_relist(kind);
        let apply = |object: Value| {
            if let Err(error) = store.apply(kind, &object, now) {
                warnings.push(format!("{}/{}: {error}", kind.name(), metadata(&object, "name")));
            }
        };
        let listed = visit_all(client, kind, None, apply).await;
        let essential = matches!(kind, Kind::Pod | Kind::Node | Kind::NodePool | Kind::NodeClaim | Kind::Ec2NodeClass);
        match listed {
            Err(error) if error.code() == Some(403) && !essential => match kind {
                // In a line of its own, which a command that plans no moves can drop.
                Kind::DisruptionPolicy => warnings.push(left_out(&[kind])),
                _ => forbidden.push(kind),
            },
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        store.end_relist(kind, now);
    }
    warnings.extend((!forbidden.is_empty()).then(|| left_out(&forbidden)));
    Ok(warnings)
}

/// Names every kind, since the user has to ask for each.
pub(crate) fn left_out(kinds: &[Kind]) -> String {
    let names: Vec<_> = kinds.iter().map(|kind| kind.plural()).collect();
    let losses = Vec::from_iter(kinds.iter().copied().filter_map(loss).collect::<BTreeSet<_>>());
    let more = if losses.is_empty() { String::new() } else { format!(", and with them {}", losses.join(", ")) };
    format!("you may not list {}, so the answer leaves them out{more}", names.join(", "))
}

/// What an answer lacks without the kind, where its name does not say.
fn loss(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::NodeOverlay => "overlaid prices and resources",
        Kind::Commitment => "discounts",
        Kind::CapacityBuffer | Kind::PodTemplate => "spare room",
        Kind::DeviceClass | Kind::ResourceClaim | Kind::ResourceClaimTemplate | Kind::ResourceSlice => {
            "claimed devices"
        }
        Kind::CsiDriver | Kind::CsiStorageCapacity => "the room for new volumes",
        Kind::Deployment => "surges",
        Kind::DisruptionPolicy => "pauses and windows",
        Kind::Service => "some default spreads",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc};

    use axum::{
        body::Body,
        http::{Request, Response},
    };
    use parking_lot::Mutex;
    use serde_json::json;
    use tokio::time::Instant;

    use super::*;
    use crate::{
        model::Policies,
        state::{Mode, Options},
    };

    #[tokio::test(start_paused = true)]
    async fn a_failed_page_is_asked_for_again_when_the_server_says() {
        let (asked, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let log = asked.clone();
        let server = tower::service_fn(move |request: Request<kube::client::Body>| {
            let is_second_page = request.uri().query().is_some_and(|query| query.contains("continue=next"));
            log.lock().push((is_second_page, start.elapsed().as_secs()));
            let page = |token| json!({ "metadata": { "continue": token }, "items": [{}] }).to_string();
            let response = match log.lock().len() {
                1 => Response::builder().body(Body::from(page("next"))),
                2 => Response::builder().status(429).header(RETRY_AFTER, "7").body(Body::from("Too many requests")),
                3 => Response::builder().status(500).body(Body::empty()),
                _ => Response::builder().body(Body::from(page(""))),
            };
            async { Ok::<_, Infallible>(response.unwrap()) }
        });
        let mut objects = 0;
        visit_all(&kube::Client::new(server, ""), Kind::Pod, None, |_| objects += 1).await.unwrap();
        assert_eq!((objects, asked.lock().clone()), (2, vec![(false, 0), (true, 0), (true, 7), (true, 7)]));
    }

    #[tokio::test]
    async fn forbidden_kinds_get_one_warning_unless_nothing_works_without_them() {
        let server = tower::service_fn(|request: Request<kube::client::Body>| {
            let status = if request.uri().path().ends_with("capacitybuffers") { 404 } else { 403 };
            async move { Ok::<_, Infallible>(Response::builder().status(status).body(Body::empty()).unwrap()) }
        });
        let (client, now) = (kube::Client::new(server, ""), Timestamp::UNIX_EPOCH);
        let options = Options { mode: Mode::Reader, policies: Policies::default(), registration_timeout: PAGE_TIMEOUT };
        let mut store = Store::new(options, Arc::default());
        let kinds = [Kind::NodeOverlay, Kind::CapacityBuffer, Kind::DeviceClass, Kind::ResourceSlice];
        let expected = "you may not list nodeoverlays, deviceclasses, resourceslices, so the answer leaves them out, \
                        and with them claimed devices, overlaid prices and resources";
        assert_eq!(load(&client, &kinds, &mut store, now).await.unwrap(), [expected]);
        assert_eq!(load(&client, &[Kind::Pod], &mut store, now).await.unwrap_err().code(), Some(403));
    }
}
