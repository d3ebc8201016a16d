//! Asks an instance or Prometheus, and says why an answer is missing.

use std::{
    io::{ErrorKind, Read},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use ibwatch_common::wire::Address;
use ureq::{
    Agent, Body, Error,
    http::Response,
    tls::{Certificate, TlsConfig},
    unversioned::transport::DefaultConnector,
};

use super::{resolver::CachingResolver, url::Url};
use crate::{
    model::{
        following::Question,
        log::{SourceReport, SourceState},
    },
    secrets::{self, Token},
};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(8);
/// An instance serves under 7 MiB.
const SUMMARY_LIMIT: u64 = 8 << 20;
/// Each request has two buffers, and a follower may have thousands of requests open.
const BUFFER_SIZE: usize = 16 << 10;

/// It goes nowhere but to the URLs that it is given: through no proxy, and after no redirect.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    pub token: Option<Token>,
}

impl Client {
    /// It trusts the system's authorities, and those in the file.
    pub fn new(token: Option<Token>, authorities: Option<&Path>) -> Result<Self> {
        let mut roots = authorities.map(secrets::certificates).transpose()?.unwrap_or_default();
        roots.extend(rustls_native_certs::load_native_certs().certs);
        let tls = TlsConfig::builder()
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
            .unversioned_rustls_crypto_provider(secrets::cryptography());
        let settings = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .input_buffer_size(BUFFER_SIZE)
            .output_buffer_size(BUFFER_SIZE)
            .timeout_connect(Some(CONNECT_PATIENCE))
            .tls_config(tls.build());
        let agent =
            Agent::with_parts(settings.build(), DefaultConnector::default(), CachingResolver::default());
        Ok(Self { agent, token })
    }

    /// A URL's own password prevails over the token.
    pub fn get(
        &self,
        url: &Url,
        route: &str,
        query: &[(&str, String)],
        patience: Duration,
    ) -> Result<Response<Body>, Error> {
        let mut request = self.agent.get(url.of_route(route)).query_pairs(query.iter().cloned());
        if let Some(authorization) =
            url.authorization.clone().or(self.token.as_ref().map(Token::authorization))
        {
            request = request.header("authorization", authorization);
        }
        let answer = request.config().timeout_global(Some(patience)).build().call()?;
        if answer.status().is_success() {
            Ok(answer)
        } else {
            Err(Error::StatusCode(answer.status().as_u16()))
        }
    }

    pub fn summary(
        &self,
        url: &Url,
        question: Question,
    ) -> Result<impl Read + 'static, (SourceState, String)> {
        let unusable = |problem: String| Err((SourceState::Unusable, problem));
        match self.get(url, "/summary", &question.pairs(), PATIENCE) {
            Ok(answer) => Ok(answer.into_body().into_with_config().limit(SUMMARY_LIMIT).reader()),
            Err(Error::StatusCode(404)) => {
                unusable("it serves no /summary; start that instance with --share".into())
            }
            Err(Error::StatusCode(500)) if question.follow.is_some() => {
                unusable("its watch does not advance; see its /healthz and its log".into())
            }
            // The statuses come from a proxy that cannot reach it.
            Err(
                error @ (Error::Io(_)
                | Error::Timeout(_)
                | Error::ConnectionFailed
                | Error::StatusCode(502..=504)),
            ) if !is_of_tls(&error) => Err((
                SourceState::Unreachable,
                format!("it does not answer ({}); check that the host is up and ibwatch runs", cause(&error)),
            )),
            Err(error) => unusable(refusal(
                &error,
                "check that this is the URL of the instance itself, and whether it serves HTTPS",
            )),
        }
    }
}

#[derive(Clone)]
pub struct Target {
    pub url: Url,
    /// From the label of that name in Prometheus.
    pub rdma_address: Option<Address>,
}

impl Target {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { url: Url::parse(url)?, rdma_address: None })
    }

    /// What is known of it without an answer.
    pub fn report(&self) -> SourceReport {
        SourceReport {
            source: self.url.to_string(),
            host_name: Some(self.url.host.clone()),
            addresses: Vec::from_iter(self.rdma_address),
            ..SourceReport::default()
        }
    }
}

fn is_of_tls(error: &Error) -> bool {
    matches!(error, Error::Rustls(_))
        || matches!(error, Error::Io(error) if error.kind() == ErrorKind::InvalidData)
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
    let remedy = match error {
        Error::StatusCode(401 | 403) => {
            "it takes another token, given with --token-file; or check the user and password, as in http://USER:PASSWORD@HOST:PORT"
        }
        _ if cause(error).contains("CaUsedAsEndEntity") => {
            "its certificate is an authority's; make it with `-addext basicConstraints=critical,CA:FALSE`"
        }
        _ if cause(error).contains("InvalidContentType") => "it does not serve HTTPS there, so use http://",
        _ if is_of_tls(error) => {
            "check that it serves HTTPS with a certificate for this name, and give the authority with --tls-ca"
        }
        _ => remedy,
    };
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
