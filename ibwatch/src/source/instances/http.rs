//! Asks an instance for its `/summary`.

use std::{io::Read, time::Duration};

use anyhow::{Result, anyhow, ensure};
use ibwatch_common::wire::Address;
use ureq::{Agent, Error, http::Uri};

use crate::model::{log::SourceState, names::printable};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(8);
/// Four times what an instance serves.
const SUMMARY_LIMIT: u64 = 16 << 20;

/// It goes nowhere but to the URL that it is given: through no proxy, and after no redirect.
pub fn agent(patience: Duration) -> Agent {
    let settings = Agent::config_builder().proxy(None).max_redirects(0);
    settings.timeout_connect(Some(CONNECT_PATIENCE)).timeout_global(Some(patience)).build().into()
}

/// Without a scheme, it is HTTP.
pub fn parse(url: &str) -> Result<Uri> {
    let whole = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let uri = whole.parse::<Uri>().ok().filter(|uri| uri.host().is_some_and(|host| !host.is_empty()));
    let uri = uri.ok_or_else(|| {
        anyhow!("cannot ask {}: it is no URL; write it as http://HOST:PORT", printable(url))
    })?;
    ensure!(
        uri.scheme_str() == Some("http"),
        "cannot ask {}: ibwatch speaks only plain HTTP; use an http:// URL, through a tunnel if need be, or save /summary with curl and give the file",
        label(&uri)
    );
    Ok(uri)
}

/// Fit for a ticket: without user and password.
pub fn label(uri: &Uri) -> String {
    let port = uri.port().map_or(String::new(), |port| format!(":{port}"));
    let (scheme, host) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    printable(&format!("{scheme}://{host}{port}{}", base(uri)))
}

/// The URL of `route`, below whatever path a proxy has put before it.
pub fn route(uri: &Uri, route: &str) -> String {
    format!("http://{}{}{route}", uri.authority().map_or("", |authority| authority.as_str()), base(uri))
}

fn base(uri: &Uri) -> &str {
    let path = uri.path().trim_end_matches('/');
    ["/summary", "/metrics"].iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path)
}

pub struct Target {
    uri: Uri,
    /// From the label of that name in Prometheus.
    pub rdma_address: Option<Address>,
}

impl Target {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { uri: parse(url)?, rdma_address: None })
    }

    pub fn label(&self) -> String {
        label(&self.uri)
    }

    pub fn host(&self) -> String {
        printable(self.uri.host().unwrap_or_default().trim_matches(['[', ']']))
    }

    pub fn fetch(&self) -> Result<impl Read + 'static, (SourceState, String)> {
        let unusable = |problem: String| Err((SourceState::Unusable, problem));
        match agent(PATIENCE).get(route(&self.uri, "/summary")).call() {
            Ok(answer) if answer.status().is_success() => {
                Ok(answer.into_body().into_with_config().limit(SUMMARY_LIMIT).reader())
            }
            Ok(answer) => unusable(format!(
                "it answers with status {}; give the URL of the instance itself",
                answer.status()
            )),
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
            Err(error) => unusable(format!("{}; check that this is the URL of an instance", cause(&error))),
        }
    }
}

pub fn cause(error: &Error) -> String {
    match error {
        Error::Io(error) => error.to_string(),
        Error::Timeout(_) => "timed out".to_owned(),
        _ => error.to_string(),
    }
}
