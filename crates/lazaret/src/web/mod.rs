//! The HTTP face of `serve`.

mod metrics;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use lazaret_core::{Error, Result};
use lazaret_net::{Acceptor, TlsFiles};
pub use metrics::metric_descriptions;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use crate::console::{Console, Settings};
use crate::ops::serve::Service;

const MOST_CONNECTIONS: usize = 512;
/// For the handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn acceptor(settings: &Settings) -> Result<Acceptor> {
    let files = TlsFiles { certificate: settings.certfile.clone(), key: settings.keyfile.clone(), ca: None };
    Acceptor::new(&files)
        .map_err(|cause| Error::input(format!("{cause}; check console.certfile and console.keyfile")))
}

/// What a reload replaces.
#[derive(Clone)]
pub struct Front {
    pub acceptor: Arc<Acceptor>,
    pub console: Arc<Console>,
}

async fn answer(console: Arc<Console>, request: Request<Body>, peer: IpAddr) -> Response {
    let service = console.service.clone();
    match console.inner_path(request.uri().path()) {
        "/healthz" => health(&service).into_response(),
        "/readyz" => match console.readiness().await {
            Ok(()) => (StatusCode::OK, "ready\n"),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        }
        .into_response(),
        _ => console.answer(request, peer, || metrics::page(service).into_response()).await,
    }
}

pub async fn serve(listener: TcpListener, fronts: watch::Receiver<Front>) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (acceptor, fronts) = (fronts.borrow().acceptor.clone(), fronts.clone());
        let answer = hyper::service::service_fn(move |request: Request<_>| {
            let answered = answer(fronts.borrow().console.clone(), request.map(Body::new), peer.ip());
            async { Ok::<_, std::convert::Infallible>(answered.await) }
        });
        tokio::spawn(async move {
            if let Ok(Ok(socket)) = tokio::time::timeout(PATIENCE, acceptor.accept(stream)).await {
                let mut http = hyper::server::conn::http1::Builder::new();
                let _ = http
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .serve_connection(TokioIo::new(socket), answer)
                    .await;
            }
            drop(place);
        });
    }
}

/// Anybody may ask, so it names no broker.
fn health(service: &Service) -> impl IntoResponse + use<> {
    let is_healthy = !service.is_stuck();
    let status = if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, [(CONTENT_TYPE, "application/json")], json!({ "healthy": is_healthy }).to_string())
}
