//! Asks an instance or Prometheus, and says why an answer is missing.

use std::{io::Read, time::Duration};

use anyhow::Result;
use ibwatch_common::wire::Address;
use ureq::{Agent, Body, Error, http::Response};

use super::url::Url;
use crate::model::log::SourceState;

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(8);
/// Three times what an instance serves.
const SUMMARY_LIMIT: u64 = 16 << 20;

/// It goes nowhere but to the URL that it is given: through no proxy, and after no redirect.
pub fn get(
    url: &Url,
    route: &str,
    query: &[(&str, &str)],
    patience: Duration,
) -> Result<Response<Body>, Error> {
    let settings = Agent::config_builder().proxy(None).max_redirects(0);
    let agent: Agent =
        settings.timeout_connect(Some(CONNECT_PATIENCE)).timeout_global(Some(patience)).build().into();
    let mut request = agent.get(url.of_route(route)).query_pairs(query.iter().copied());
    if let Some(authorization) = &url.authorization {
        request = request.header("authorization", authorization);
    }
    let answer = request.call()?;
    if answer.status().is_success() { Ok(answer) } else { Err(Error::StatusCode(answer.status().as_u16())) }
}

pub struct Target {
    pub url: Url,
    /// From the label of that name in Prometheus.
    pub rdma_address: Option<Address>,
}

impl Target {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { url: Url::parse(url)?, rdma_address: None })
    }

    pub fn fetch(&self) -> Result<impl Read + 'static, (SourceState, String)> {
        let unusable = |problem: String| Err((SourceState::Unusable, problem));
        match get(&self.url, "/summary", &[], PATIENCE) {
            Ok(answer) => Ok(answer.into_body().into_with_config().limit(SUMMARY_LIMIT).reader()),
            Err(Error::StatusCode(404)) => {
                unusable("it serves no /summary; start that instance with --share".into())
            }
            // These come from a proxy that cannot reach it.
            Err(
                error @ (Error::Io(_)
                | Error::Timeout(_)
                | Error::ConnectionFailed
                | Error::StatusCode(502..=504)),
            ) => Err((
                SourceState::Unreachable,
                format!("it does not answer ({}); check that the host is up and ibwatch runs", cause(&error)),
            )),
            Err(error) => unusable(refusal(&error, "check that this is the URL of the instance itself")),
        }
    }
}

fn cause(error: &Error) -> String {
    match error {
        Error::Io(error) => error.to_string(),
        Error::Timeout(_) => "timed out".to_owned(),
        Error::StatusCode(status) => format!("it answers with status {status}"),
        _ => error.to_string(),
    }
}

/// Why no answer has begun, and the remedy.
pub fn refusal(error: &Error, remedy: &str) -> String {
    let is_login = matches!(error, Error::StatusCode(401 | 403));
    let remedy =
        if is_login { "check the user and password, as in http://USER:PASSWORD@HOST:PORT" } else { remedy };
    format!("{}; {remedy}", cause(error))
}

/// Why an answer that has begun is not whole, and the remedy.
pub fn interruption(error: &Error) -> String {
    match error {
        Error::Timeout(_) => {
            "its answer is too slow, and timed out before its end; ask again, or from a host that is nearer"
                .to_owned()
        }
        Error::BodyExceedsLimit(limit) => {
            format!("its answer is larger than {} MiB; check that the URL is right", limit >> 20)
        }
        _ => format!("its answer is cut off ({}); ask again, and check any proxy on the way", cause(error)),
    }
}
