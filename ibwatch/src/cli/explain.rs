//! The arguments of `ibwatch explain`.

mod times;

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, ValueEnum};

use times::bound;

use super::{
    spelling::any_spelling,
    tls::Tls,
    values::{label, listen_address},
};
use crate::model::{finding::Kind, time::Bound};

const EXAMPLES: &str = "\
Examples:
  ibwatch explain logs/                              logs of --output json
  ibwatch explain 'gpu[01-16]' --job 4711            instances that run with --listen and --share
  ibwatch explain --prometheus http://monitor:9090   all the instances that it scrapes
  ibwatch explain 'gpu[001-256]' --follow --listen   keep going, and serve the verdicts and a page";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A log of --output json (- is standard input) or a folder of them; the URL or Slurm host list of instances with --share; with --follow, a file of those
    #[arg(value_name = "SOURCE", required_unless_present = "prometheus")]
    pub sources: Vec<PathBuf>,

    /// Also ask every instance that this Prometheus scrapes
    #[arg(long, value_name = "URL")]
    pub prometheus: Option<String>,

    /// Of that Prometheus's targets, ask only those with this label; may be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "prometheus", value_parser = label)]
    pub label: Vec<(String, String)>,

    /// Keep going: ask the instances for what is new, and print findings as they change
    #[arg(short, long, conflicts_with_all = ["html", "since", "until"])]
    pub follow: bool,

    /// With --follow, serve /metrics, /healthz and the page at / [default address: 127.0.0.1:9792]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:9792", value_parser = listen_address, requires = "follow")]
    pub listen: Option<SocketAddr>,

    /// Show only this job; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub job: Vec<String>,

    /// Exit with 3 if a verdict is active, and else with 1 if a source could not be read
    #[arg(long)]
    pub check: bool,

    /// Send the bearer token in this file; with --listen, also demand it for the page
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Send Prometheus this token instead
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    pub prometheus_token_file: Option<PathBuf>,

    /// Trust this authority too, besides the system's
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,

    #[command(flatten)]
    pub tls: Tls,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = any_spelling::<ExplainOutput>())]
    pub output: ExplainOutput,

    /// Also write a report, as one self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Names for addresses, in the format of /etc/hosts
    #[arg(long, value_name = "FILE")]
    pub names: Option<PathBuf>,

    /// Leave out what was over before this time, such as "2027-01-15 08:00" (UTC), 08:00:30 or 10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = bound)]
    pub since: Option<Bound>,

    /// Leave out what was logged after this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = bound)]
    pub until: Option<Bound>,

    /// Findings to leave out
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', num_args = 1, hide_possible_values = true, value_parser = any_spelling::<Kind>())]
    pub mute: Vec<Kind>,

    /// In text, cut no table and fold no finding
    #[arg(long)]
    pub all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ExplainOutput {
    Text,
    Json,
}
