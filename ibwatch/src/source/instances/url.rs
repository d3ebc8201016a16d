//! A URL as people type it, with its password kept apart from all that is shown.

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::Uri;

use crate::model::names::printable;

#[derive(Clone)]
pub struct Url {
    /// Without user, password and query, any of which may be a secret.
    base: String,
    pub host: String,
    /// The value of that header.
    pub authorization: Option<String>,
}

impl Url {
    /// Without a scheme, it is HTTP.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with_port(text, None)
    }

    /// `port` stands in for one that is left out.
    pub fn parse_with_port(text: &str, port: Option<u16>) -> Result<Self> {
        let is_scheme = |(scheme, _): &(&str, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
        let (scheme, rest) = text.trim().split_once("://").filter(is_scheme).unwrap_or(("http", text.trim()));
        let (login, place) =
            rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let place = place.split(['?', '#']).next().unwrap_or_default();
        // What follows a colon may be a password whose host was left out.
        let name = printable(place.split(':').next().unwrap_or_default());
        if login.is_some_and(|login| login.contains(['/', '?', '#'])) {
            bail!(
                "cannot ask a URL that has /, ? or # before its @: it is not clear where the host begins; write those in a password as %2F, %3F and %23, and any other @ as %40"
            );
        }
        let is_whole = |uri: &Uri| {
            let (host, authority) =
                (uri.host().unwrap_or_default(), uri.authority().map(ToString::to_string));
            !host.is_empty() && (uri.port().is_some() || authority.as_deref() == Some(host))
        };
        let uri = format!("http://{place}").parse().ok().filter(is_whole).ok_or_else(|| {
            anyhow!("cannot ask the URL of \"{name}\": its host, port or path is not valid; write it as http://HOST:PORT")
        })?;
        let place = place.trim_end_matches('/');
        let path =
            ["/summary", "/metrics"].iter().find_map(|route| place.strip_suffix(route)).unwrap_or(place);
        let (authority, path) = path.split_at(path.find('/').unwrap_or(path.len()));
        let port = port.filter(|_| uri.port().is_none()).map_or(String::new(), |port| format!(":{port}"));
        let base = format!("{}://{authority}{port}{path}", scheme.to_lowercase());
        ensure!(
            ["http://", "https://"].iter().any(|start| base.starts_with(start)),
            "cannot ask {base}: ibwatch speaks only HTTP and HTTPS; use http:// or https://"
        );
        let basic = |login: &str| {
            let mut pair: Vec<_> = percent_encoding::percent_decode_str(login).collect();
            pair.extend((!login.contains(':')).then_some(b':'));
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        };
        let host = printable(uri.host().unwrap_or_default().trim_matches(['[', ']']));
        Ok(Self { base, host, authorization: login.map(basic) })
    }

    /// Whether an argument that names no file is meant as a URL.
    pub fn is_meant(text: &str) -> bool {
        let authority = text.split('/').next().unwrap_or_default();
        text.contains("://")
            || text.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
            || authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    }

    /// Below whatever path a proxy has put before it.
    pub fn of_route(&self, route: &str) -> String {
        format!("{}{route}", self.base)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.base))
    }
}
