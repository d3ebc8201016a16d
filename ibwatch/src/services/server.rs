//! The server's connections. What clients can hold of it is bounded.

use std::{
    collections::VecDeque,
    io,
    net::{SocketAddr, TcpListener},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Result, anyhow};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::ServerConfig;
use tokio::{net::TcpStream, runtime::Runtime, task::JoinHandle, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::{Controls, Exchange, Extra, routes};
use crate::secrets::Token;

/// One more pushes the oldest out, so that idle clients cannot lock a scraper out.
const CLIENT_LIMIT: usize = 128;
/// For a request and its response, of which a connection has one. Prometheus waits as long by default.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
/// The most that a request's headers may take.
const REQUEST_LIMIT: usize = 16 << 10;
/// Accepting fails when descriptors have run out, which takes time to mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    listener: TcpListener,
    pub(super) extra: Option<Extra>,
    token: Option<Token>,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// The `token` guards the `extra` route.
    pub fn listen(
        address: SocketAddr,
        extra: Option<Extra>,
        token: Option<Token>,
        tls: Option<ServerConfig>,
    ) -> Result<Self> {
        let listener = TcpListener::bind(address).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    "stop the program that has the port, or choose another with --listen ADDR:PORT"
                }
                io::ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "give --listen an address of this host",
            };
            anyhow!("cannot serve metrics on {address}: {error}; {remedy}")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, extra, token, tls: tls.map(|tls| Arc::new(tls).into()) })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }

    pub fn spawn(self, controls: &Controls, runtime: &Runtime) -> Result<JoinHandle<()>> {
        let (_entered, exchange) = (runtime.enter(), controls.exchange.clone());
        let (listener, routes) = (self.listener.try_into()?, routes::all(&exchange, self.extra, self.token));
        Ok(runtime.spawn(accept(listener, self.tls, routes, exchange)))
    }
}

async fn accept(
    listener: tokio::net::TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    exchange: Arc<Exchange>,
) {
    let mut clients = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == CLIENT_LIMIT
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
            exchange.dropped_clients.fetch_add(1, Ordering::Relaxed);
            // Its descriptor is closed before another is opened.
            let _ = oldest.await;
        }
        let (answered, exchange) = (answer(stream, tls.clone(), routes.clone()), exchange.clone());
        clients.push_back(tokio::spawn(async move {
            if timeout(CLIENT_PATIENCE, answered).await.is_err() {
                exchange.dropped_clients.fetch_add(1, Ordering::Relaxed);
            }
        }));
    }
}

/// None if the client has failed, which is its own business.
async fn answer(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Router) -> Option<()> {
    let (mut http, service) = (http1::Builder::new(), TowerToHyperService::new(routes));
    http.keep_alive(false).half_close(true).max_buf_size(REQUEST_LIMIT);
    match tls {
        Some(tls) => http.serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service).await.ok(),
        None => http.serve_connection(TokioIo::new(stream), service).await.ok(),
    }
}
