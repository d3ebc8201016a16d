//! The metrics server. It shares no lock with the capture, and what clients can hold of it is bounded.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle, time::timeout};

use super::Flags;
use crate::view::{metrics::Exposition, share::Summary};

/// One more pushes the oldest out, so that idle clients cannot lock a scraper out.
const CLIENT_LIMIT: usize = 128;
/// For a request and its response, of which a connection has one. Prometheus waits as long by default.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
/// The most that a request's headers may take.
const REQUEST_LIMIT: usize = 16 << 10;
/// A scrape that has waited this long for fresh figures gets the latest there are.
const REFRESH_PATIENCE: Duration = Duration::from_millis(600);
/// A capture that takes longer to give fresh figures is stuck.
const HEALTH_PATIENCE: Duration = Duration::from_secs(3);
/// Accepting fails when descriptors have run out, which takes time to mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Scraper {
    pub flags: Arc<Flags>,
    pub expositions: watch::Receiver<Arc<Exposition>>,
}

impl Scraper {
    /// Asks the capture for fresh figures, and returns whether they came in time.
    async fn refresh(&mut self, patience: Duration) -> bool {
        self.expositions.mark_unchanged();
        self.flags.scrape_waiting.store(true, Ordering::Relaxed);
        matches!(timeout(patience, self.expositions.changed()).await, Ok(Ok(())))
    }
}

pub(super) async fn serve(
    listener: TcpListener,
    scraper: Scraper,
    summaries: Option<watch::Receiver<Arc<Summary>>>,
) {
    let flags = scraper.flags.clone();
    let mut routes = Router::new().route("/metrics", get(metrics)).route("/healthz", get(health));
    if let Some(summaries) = summaries {
        routes = routes.route("/summary", get(summary).with_state(summaries));
    }
    let service = TowerToHyperService::new(routes.with_state(scraper));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(REQUEST_LIMIT);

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
            flags.dropped_clients.fetch_add(1, Ordering::Relaxed);
            // Its descriptor is closed before another is opened.
            let _ = oldest.await;
        }
        let (exchange, flags) = (http.serve_connection(TokioIo::new(stream), service.clone()), flags.clone());
        clients.push_back(tokio::spawn(async move {
            if timeout(CLIENT_PATIENCE, exchange).await.is_err() {
                flags.dropped_clients.fetch_add(1, Ordering::Relaxed);
            }
        }));
    }
}

/// Lets any number of responses share one text.
struct Shared<T>(Arc<T>, fn(&T) -> &str);

impl<T> AsRef<[u8]> for Shared<T> {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0).as_bytes()
    }
}

/// As of the latest tick.
async fn summary(State(summaries): State<watch::Receiver<Arc<Summary>>>) -> impl IntoResponse {
    let summary = summaries.borrow().clone();
    ([(header::CONTENT_TYPE, "application/json")], Bytes::from_owner(Shared(summary, Summary::text)))
}

async fn metrics(State(mut scraper): State<Scraper>) -> impl IntoResponse {
    scraper.refresh(REFRESH_PATIENCE).await;
    let exposition = scraper.expositions.borrow().clone();
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        Bytes::from_owner(Shared(exposition, Exposition::text)),
    )
}

async fn health(State(mut scraper): State<Scraper>) -> impl IntoResponse {
    let (status, verdict) = if scraper.refresh(HEALTH_PATIENCE).await {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the capture does not answer")
    };
    (
        status,
        format!("{verdict}\nclients dropped: {}\n", scraper.flags.dropped_clients.load(Ordering::Relaxed)),
    )
}
