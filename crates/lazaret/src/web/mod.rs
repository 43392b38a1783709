//! The HTTP face of `serve`.

mod metrics;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use hyper_util::rt::{TokioIo, TokioTimer};
use lazaret_core::{Error, Result};
use lazaret_net::{Acceptor, TlsFiles};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::console::{Console, Settings};
use crate::ops::serve::Service;
use crate::time::rfc3339;

const MOST_CONNECTIONS: usize = 512;
/// For the handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn acceptor(settings: &Settings) -> Result<Acceptor> {
    let files = TlsFiles { certificate: settings.certfile.clone(), key: settings.keyfile.clone(), ca: None };
    Acceptor::new(&files)
        .map_err(|cause| Error::input(format!("{cause}; check console.certfile and console.keyfile")))
}

pub async fn serve(listener: TcpListener, acceptor: Acceptor, console: Arc<Console>) {
    let (acceptor, room) = (Arc::new(acceptor), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (acceptor, console) = (acceptor.clone(), console.clone());
        let answer = hyper::service::service_fn(move |request: Request<_>| {
            let (console, service) = (console.clone(), console.service.clone());
            async move {
                Ok::<_, std::convert::Infallible>(match console.inner_path(request.uri().path()) {
                    "/healthz" => health(&service).into_response(),
                    _ => {
                        console
                            .answer(request.map(Body::new), peer.ip(), || {
                                metrics::page(service).into_response()
                            })
                            .await
                    }
                })
            }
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

fn health(service: &Service) -> impl IntoResponse + use<> {
    let (faults, views) = (service.faults(), service.views());
    let brokers = views.iter().map(|view| {
        let is_reachable = view.read_at.is_some() && view.failure.is_none();
        json!({ "broker": view.on.name, "vhost": view.on.vhost, "reachable": is_reachable, "read_at": view.read_at.map(rfc3339) })
    });
    let body =
        json!({ "healthy": faults.is_empty(), "faults": faults, "brokers": brokers.collect::<Vec<_>>() });
    let status = if faults.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, [(CONTENT_TYPE, "application/json")], body.to_string())
}
