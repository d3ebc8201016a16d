//! The arguments of `ibwatch explain`.

mod times;

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use times::bound;

use super::spelling::any_spelling;
use crate::model::{finding::Kind, time::Bound};

const EXAMPLES: &str = "\
Examples:
  ibwatch explain logs/*.jsonl                       logs of --output json
  ibwatch explain http://gpu{01..16}:9791            instances that run with --listen and --share
  ibwatch explain --prometheus http://monitor:9090   all the instances that it scrapes";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A log of --output json, plain or compressed (- is standard input), or the URL of an instance with --share
    #[arg(value_name = "SOURCE", required_unless_present = "prometheus")]
    pub sources: Vec<PathBuf>,

    /// Also ask every instance that this Prometheus scrapes
    #[arg(long, value_name = "URL")]
    pub prometheus: Option<String>,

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
