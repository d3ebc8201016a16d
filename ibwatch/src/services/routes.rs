//! What the server answers.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{Query, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use tokio::time::timeout;

use super::{Exchange, is_within};
use crate::{
    model::following::{Purpose, Question},
    secrets::Token,
    view::{export::fleet_page, metrics::Exposition, share::Summary},
};

/// A scrape that has waited this long for fresh figures gets the latest there are.
const REFRESH_PATIENCE: Duration = Duration::from_millis(600);
/// A capture that takes longer to give fresh figures is stuck.
const HEALTH_PATIENCE: Duration = Duration::from_secs(3);

/// What is served besides `/metrics` and `/healthz`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Summary,
    /// A follower's, at `/`.
    Page,
}

pub(super) fn all(exchange: &Arc<Exchange>, extra: Option<Extra>, token: Option<Token>) -> Router {
    let guard = middleware::from_fn_with_state(token, demand_token);
    let routes = match extra {
        Some(Extra::Summary) => Router::new().route("/summary", get(summary).layer(guard)),
        Some(Extra::Page) => Router::new().route("/", get(page).layer(guard)),
        None => Router::new(),
    };
    let metrics = if extra == Some(Extra::Page) { get(fleet_metrics) } else { get(metrics) };
    routes.route("/metrics", metrics).route("/healthz", get(health)).with_state(exchange.clone())
}

async fn demand_token(State(token): State<Option<Token>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if token.is_none_or(|token| given.is_some_and(|given| token.is_in(given))) {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="ibwatch", Bearer realm="ibwatch""#)];
    (
        StatusCode::UNAUTHORIZED,
        challenge,
        "give the token as a bearer token, or as the password of any user\n",
    )
        .into_response()
}

/// Asks the capture for fresh figures, and returns whether they came in time.
async fn refresh(exchange: &Exchange, patience: Duration) -> bool {
    let mut expositions = exchange.expositions.subscribe();
    exchange.scrape_waiting.store(true, Ordering::Relaxed);
    matches!(timeout(patience, expositions.changed()).await, Ok(Ok(())))
}

/// Lets any number of responses share one text.
struct Shared<T>(Arc<T>, fn(&T) -> &str);

impl<T> AsRef<[u8]> for Shared<T> {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0).as_bytes()
    }
}

/// As of the latest tick.
async fn summary(State(exchange): State<Arc<Exchange>>, Query(question): Query<Question>) -> Response {
    // An instance that has just started has its first tick in a second.
    if question.follow.is_some() {
        let _ = timeout(HEALTH_PATIENCE, exchange.summaries.subscribe().wait_for(Option::is_some)).await;
    }
    let (summary, progress) = (exchange.summaries.borrow().clone(), exchange.times().progress);
    let body = match (question.follow, summary) {
        (None, summary) => Bytes::from_owner(Shared(summary.unwrap_or_default(), Summary::whole)),
        (Some(purpose), Some(summary)) if is_within(HEALTH_PATIENCE, progress) => {
            if purpose == Purpose::Alert {
                exchange.times().followed = Some(Instant::now());
            }
            summary.news(question).into()
        }
        (Some(_), _) => {
            return (StatusCode::INTERNAL_SERVER_ERROR, "the capture does not advance\n").into_response();
        }
    };
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

#[derive(Deserialize)]
struct Choice {
    job: Option<String>,
}

async fn page(
    State(exchange): State<Arc<Exchange>>,
    Query(Choice { job }): Query<Choice>,
) -> impl IntoResponse {
    refresh(&exchange, REFRESH_PATIENCE).await;
    let report = exchange.reports.borrow().clone();
    ([(header::CACHE_CONTROL, "no-store")], Html(fleet_page(report.as_deref(), job.as_deref())))
}

async fn metrics(State(exchange): State<Arc<Exchange>>) -> Response {
    refresh(&exchange, REFRESH_PATIENCE).await;
    let exposition = exchange.expositions.borrow().clone();
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        Bytes::from_owner(Shared(exposition, Exposition::text)),
    )
        .into_response()
}

async fn fleet_metrics(exchange: State<Arc<Exchange>>) -> Response {
    let response = metrics(exchange.clone()).await;
    if exchange.reports.borrow().is_none() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the instances are being asked for the first time\n")
            .into_response();
    }
    response
}

async fn health(State(exchange): State<Arc<Exchange>>) -> impl IntoResponse {
    let (status, verdict) = if refresh(&exchange, HEALTH_PATIENCE).await {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the capture does not answer")
    };
    (status, format!("{verdict}\nclients dropped: {}\n", exchange.dropped_clients.load(Ordering::Relaxed)))
}
