//! The HTTP endpoints: /metrics on one port, /healthz and /readyz on another.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use axum::{
    Router,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// With no address it listens on every interface, over IPv6 too where the machine has it.
pub async fn listen(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let bound = TcpListener::bind((address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port)).await;
    match bound {
        Err(_) if address.is_none() => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        bound => bound,
    }
}

/// `render` runs off the async threads, since a large cluster's page takes a while to write.
pub async fn serve_metrics<F>(listener: TcpListener, render: F)
where
    F: Fn() -> Result<String, fmt::Error> + Clone + Send + Sync + 'static,
{
    let page = move || async move {
        match tokio::task::spawn_blocking(render).await {
            Ok(Ok(text)) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    };
    serve(listener, Router::new().route("/metrics", get(page))).await;
}

pub async fn serve_probes<F>(listener: TcpListener, is_ready: F)
where
    F: Fn() -> bool + Clone + Send + Sync + 'static,
{
    let readiness = move || async move {
        if is_ready() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "still reading the cluster") }
    };
    serve(listener, Router::new().route("/healthz", get(|| async { "ok" })).route("/readyz", get(readiness))).await;
}

async fn serve(listener: TcpListener, routes: Router) {
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "could not serve HTTP");
    }
}
