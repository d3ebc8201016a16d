//! The arguments of `ibwatch explain`.

use std::{path::PathBuf, time::SystemTime};

use clap::{Args, ValueEnum};

use super::spelling::any_spelling;
use crate::model::{Timestamp, finding::Kind};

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

    /// Leave out what was logged before this time, such as "2027-01-15 08:00:00" (UTC)
    #[arg(long, value_name = "TIME", value_parser = time_of_day)]
    pub since: Option<Timestamp>,

    /// Leave out what was logged after this time
    #[arg(long, value_name = "TIME", value_parser = time_of_day)]
    pub until: Option<Timestamp>,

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

fn time_of_day(text: &str) -> Result<Timestamp, &'static str> {
    let since_1970 = humantime::parse_rfc3339_weak(text)
        .ok()
        .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let nanoseconds = since_1970.and_then(|time| time.as_nanos().try_into().ok());
    nanoseconds.map(Timestamp).ok_or("expected a time in UTC, such as 2027-01-15T08:00:00Z")
}
