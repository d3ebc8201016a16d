//! Tokens, keys and certificates. They come from files, and no error quotes what those hold.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use subtle::ConstantTimeEq;

use crate::text_file;

/// It must fit among a request's headers.
const TOKEN_LIMIT: usize = 8192;
/// A system's whole bundle of authorities takes a quarter of this.
const MEBIBYTE_LIMIT: u64 = 1;

/// It can be neither displayed nor debugged.
#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        // The token itself may have been given.
        ensure!(
            path.exists() || path.components().count() > 1,
            "cannot read the token: there is no such file here; give the path of a file that holds it"
        );
        let text = read("token", path)?;
        let token = text.trim();
        let problem = match token.len() {
            0 => "it is empty",
            _ if token.contains(char::is_whitespace) => "it has more than one word",
            _ if !token.bytes().all(|byte| byte.is_ascii_graphic()) => "it has more than printable ASCII",
            TOKEN_LIMIT.. => "it is longer than 8 KiB",
            _ => return Ok(Self(token.into())),
        };
        Err(anyhow!(
            "cannot use the token in {}: {problem}; make one with `openssl rand -hex 32`",
            path.display()
        ))
    }

    /// The value of that header.
    pub fn authorization(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// A browser cannot send a bearer token, so it may give it as the password of any user.
    pub fn is_in(&self, authorization: &str) -> bool {
        let given = match authorization.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim().into(),
            Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
                let login = BASE64_STANDARD.decode(login.trim()).unwrap_or_default();
                login.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default().to_vec()
            }
            _ => Vec::new(),
        };
        given.ct_eq(self.0.as_bytes()).into()
    }
}

pub fn cryptography() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read("certificates", path)?;
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(
        !found.is_empty(),
        "cannot use the certificates in {}: it has none, or a damaged one; give a PEM file, with `BEGIN CERTIFICATE`",
        path.display()
    );
    Ok(found)
}

pub fn tls_server(chain: &Path, key: &Path) -> Result<ServerConfig> {
    let private = PrivateKeyDer::from_pem_slice(read("key", key)?.as_bytes()).map_err(|_| {
        anyhow!(
            "cannot use the key in {}: it has none; give a PEM file without a passphrase, with `BEGIN PRIVATE KEY`",
            key.display()
        )
    })?;
    ServerConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private)
        .map_err(|error| {
            anyhow!(
                "cannot serve HTTPS with {} and {}: {error}; give the key of that file's first certificate",
                chain.display(),
                key.display()
            )
        })
}

fn read(what: &str, path: &Path) -> Result<String> {
    text_file::read(path, MEBIBYTE_LIMIT).map_err(|error| {
        anyhow!("cannot read the {what} in {}: {error}; give a file that this user may read", path.display())
    })
}
