//! A blocking JSON client for the API server, since kubectl is too slow to poll with.

use std::path::Path;

use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use ureq::http::Request;

use super::PATIENCE;

/// A request that failed. `code` is 0 when no answer came.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

pub(super) struct Client {
    client: kube::Client,
    runtime: Runtime,
}

impl Client {
    pub(super) fn new(kubeconfig: &Path) -> Self {
        // A thread of its own notices closed connections between requests.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
            config.proxy_url = None;
            kube::Client::try_from(config).unwrap()
        });
        Self { client, runtime }
    }

    pub(super) fn send(&self, method: &str, path: &str, media: &str, body: &Value) -> Result<Value, Refusal> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header("content-type", media).body(body).unwrap();
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.client.request_text(request)).await });
        match answer.expect("the API server answers") {
            Ok(text) => Ok(serde_json::from_str(&text).expect("the answer is JSON")),
            Err(kube::Error::Api(status)) => Err(Refusal { code: status.code, message: status.message.clone() }),
            Err(error) => Err(Refusal { code: 0, message: error.to_string() }),
        }
    }
}
