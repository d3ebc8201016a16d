//! The arguments with which `--listen` serves HTTPS.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use rustls::ServerConfig;

use crate::secrets;

#[derive(Debug, Args)]
pub struct Tls {
    /// With --listen, serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "listen", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The key of that certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Tls {
    pub fn read(&self) -> Result<Option<ServerConfig>> {
        self.tls_cert
            .as_ref()
            .zip(self.tls_key.as_ref())
            .map(|(chain, key)| secrets::tls_server(chain, key))
            .transpose()
    }
}
