//! The command line.

mod explain;
mod spelling;
mod tls;
mod values;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::{
    Args, CommandFactory, Parser, Subcommand, ValueEnum,
    error::{ContextKind, ErrorKind},
};
pub use explain::{Explain, ExplainOutput};
use ibwatch_common::layout::{INTERFACE_LIMIT, PEER_LIMIT, Prefix};
use spelling::any_spelling;
use tls::Tls;
use values::{interval, listen_address, peers, qp, time};

use crate::{
    model::{EventType, QpFilter, finding::Kind, names::Names},
    source::{live::Hook, names_file},
};

const EXAMPLES: &str = "\
Examples:
  ibwatch demo                                 see it work, on a simulated fabric
  ibwatch doctor                               check this machine before a job
  sudo ibwatch --inspect                       watch every RDMA device, its QPs and their owners
  sudo ibwatch --iface eth0                    watch one interface
  sudo ibwatch --iface eth1 --mirror --listen  watch a mirror port, and serve metrics
  ibwatch --sflow 192.0.2.9                    hear the switches: their samples, drops and pauses
  ibwatch explain logs/*.jsonl                 find the culprit, from the logs of many hosts
  ibwatch --read job.pcap                      analyse a capture
  ibwatch --read *.pcap.gz --html job.html     merge captures, and write a page to send
  tcpdump -i mlx5_0 -w - | ibwatch --read -    watch through a NIC's sniffer";

/// A passive monitor for RDMA networks: rates, latencies, and what is wrong.
#[derive(Debug, Parser)]
#[command(name = "ibwatch", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Watch this interface or RDMA device; may be repeated [default: every RDMA device, later ones too]
    #[arg(short, long, value_name = "DEV", value_delimiter = ',')]
    pub iface: Vec<String>,

    /// Analyse pcap or pcapng files, plain or compressed, or a folder of them, as one capture; - is standard input
    #[arg(short, long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["iface", "mirror", "hook", "inspect"])]
    pub read: Vec<PathBuf>,

    /// The interface is a mirror port: make it promiscuous, and drop the RDMA copies once analysed
    #[arg(long, requires = "iface")]
    pub mirror: bool,

    /// Look into the processes that own QPs, for their waits, failed completions, rank, job and pod; it only reads
    #[arg(long)]
    pub inspect: bool,

    /// Receive sFlow from switches, alone or beside --iface or --inspect [default address: 127.0.0.1:6343]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1", value_parser = values::sflow_address, conflicts_with = "read")]
    pub sflow: Option<SocketAddr>,

    /// Take sFlow only if its sender and its agent are among these; may be repeated
    #[arg(long, value_name = "ADDR[/PREFIX]", value_delimiter = ',', value_parser = values::prefix)]
    pub sflow_agents: Vec<Prefix>,

    #[command(flatten)]
    pub watch: Watch,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Watch a simulated fabric, for when there is no RDMA at hand
    Demo(Watch),
    /// Print a line for each RDMA frame of a capture
    Decode(Decode),
    /// Check this machine's RDMA settings before a job, and say what ibwatch can see here
    Doctor(Doctor),
    /// Give one verdict over the logs or URLs of several instances
    Explain(Explain),
    /// Write the man pages, the completions for bash, fish and zsh, and the JSON Schema
    Generate {
        /// Where to put them
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct Doctor {
    /// What to print; `ibwatch explain` compares the JSON of many machines
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = any_spelling::<ExplainOutput>())]
    pub output: ExplainOutput,

    /// Exit with 3 if a setting is wrong
    #[arg(long)]
    pub check: bool,

    /// List every GID, and also what is in order
    #[arg(long)]
    pub all: bool,
}

#[derive(Debug, Args)]
pub struct Watch {
    /// What to show [default: tui when live on a terminal, else text]
    #[arg(short, long, value_name = "FORMAT", value_parser = any_spelling::<Output>())]
    pub output: Option<Output>,

    /// How often to report rates [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub interval: Option<Duration>,

    /// Stop after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub duration: Option<Duration>,

    /// Serve Prometheus metrics at /metrics [default address: 127.0.0.1:9791]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:9791", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,

    /// With --listen, also serve /summary, for `ibwatch explain`
    #[arg(long, requires = "listen")]
    pub share: bool,

    /// With --listen, demand the bearer token in this file for /summary
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub token_file: Option<PathBuf>,

    #[command(flatten)]
    pub tls: Tls,

    /// How many pairs of hosts get metrics of their own; the rest are summed under "other"
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub metric_pairs: u16,

    /// Let the metrics of a pair that has been idle this long make room for a new one [default: never]
    #[arg(long, value_name = "TIME", value_parser = time, overrides_with = "metric_idle")]
    pub metric_idle: Option<Duration>,

    #[command(flatten)]
    pub filter: Filter,

    /// Which events to print [default: all; in text, all but atomic]
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', num_args = 1, value_parser = any_spelling::<EventType>())]
    pub events: Option<Vec<EventType>>,

    /// In text, cut no table and fold no finding or event
    #[arg(long)]
    pub all: bool,

    /// Findings to leave out
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', num_args = 1, value_parser = any_spelling::<Kind>())]
    pub mute: Vec<Kind>,

    /// Save the headers around each finding as pcapng, in this folder
    #[arg(long, value_name = "DIR")]
    pub record: Option<PathBuf>,

    /// Also write a report, as one self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Also write the operations and commands as a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,

    /// Time only a sample of operations above this many records a second; 0 for never
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    pub sample_above: u64,

    /// How many flows to follow, of which a connection has two [default: 131072; on a NIC that offloads, 4096]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1024..=1 << 22))]
    pub flows: Option<u32>,

    /// How to see incoming frames
    #[arg(long, value_name = "HOOK", default_value = "auto", value_parser = any_spelling::<Hook>())]
    pub hook: Hook,
}

#[derive(Debug, Args)]
pub struct Filter {
    /// Keep only traffic to or from there; may be repeated
    #[arg(long = "peer", value_name = "ADDR[/PREFIX]|NAME", value_delimiter = ',')]
    peer_words: Vec<String>,

    /// What those stand for, once the names have been read.
    #[arg(skip)]
    pub peer: Vec<Prefix>,

    /// Names for addresses, in the format of /etc/hosts
    #[arg(long, value_name = "FILE")]
    pub names: Option<PathBuf>,

    /// What that file holds.
    #[arg(skip)]
    pub known_names: Arc<Names>,

    /// Show only connections with this QP (decimal or 0x hex; on iWARP, the port) at either end; may be repeated
    #[arg(long, value_name = "[ADDR:]N", value_delimiter = ',', value_parser = qp)]
    pub qp: Vec<QpFilter>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.peer.is_empty() && self.qp.is_empty()
    }

    /// Reads the names, and looks the peers up in them.
    fn resolve(&mut self) -> anyhow::Result<()> {
        if let Some(path) = &self.names {
            self.known_names = Arc::new(names_file::read(path)?);
        }
        for word in self.peer_words.iter().map(|word| word.trim()) {
            match peers(word, self.names.as_ref().map(|_| &*self.known_names)) {
                Ok(prefixes) => self.peer.extend(prefixes),
                Err(cause) => Cli::command()
                    .error(ErrorKind::InvalidValue, format!("invalid value '{word}' for '--peer': {cause}"))
                    .exit(),
            }
        }
        Ok(())
    }
}

#[derive(Debug, Args)]
pub struct Decode {
    /// A pcap or pcapng file, plain or compressed; - is standard input
    pub file: PathBuf,

    /// Print every header field, by name and with its meaning
    #[arg(short, long)]
    pub all: bool,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = any_spelling::<DecodeOutput>())]
    pub output: DecodeOutput,

    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Tui,
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DecodeOutput {
    Text,
    Json,
}

/// Exits with status 2 on bad usage.
pub fn parse() -> anyhow::Result<Cli> {
    let arguments = spelling::respelled(&Cli::command(), std::env::args_os());
    let mut cli = Cli::try_parse_from(arguments).unwrap_or_else(|error| exit(&with_advice(error)));
    let filter = match &mut cli.command {
        Some(Command::Demo(watch)) => &mut watch.filter,
        Some(Command::Decode(decode)) => &mut decode.filter,
        _ => &mut cli.watch.filter,
    };
    filter.resolve()?;
    for (flag, given, limit) in
        [("--peer", filter.peer.len(), PEER_LIMIT), ("--iface", cli.iface.len(), INTERFACE_LIMIT)]
    {
        if given > limit {
            Cli::command()
                .error(ErrorKind::TooManyValues, format!("{flag} can be given at most {limit} times"))
                .exit();
        }
    }
    Ok(cli)
}

/// A usage error quotes the argument, which may be a URL with a password.
fn exit(error: &clap::Error) -> ! {
    let text = error.render().to_string();
    let shown = crate::diagnostics::fit_to_show(&text);
    if error.use_stderr() && shown != text {
        clap::Error::raw(error.kind(), shown.trim_start_matches("error: ")).exit();
    }
    error.exit()
}

/// A file or an interface without a flag gets the command that was meant.
fn with_advice(error: clap::Error) -> clap::Error {
    let word = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg]
        .into_iter()
        .find_map(|kind| error.get(kind));
    let is_stray = matches!(
        error.kind(),
        ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument | ErrorKind::ArgumentConflict
    );
    let Some(word) = word.map(ToString::to_string).filter(|word| is_stray && !word.starts_with('-')) else {
        return error;
    };
    let meant = if word.contains(".json") || word.starts_with("http") {
        "ibwatch explain"
    } else if word.contains(['.', '/']) || Path::new(&word).exists() {
        "ibwatch --read"
    } else if Path::new("/sys/class/net").join(&word).exists()
        || Path::new("/sys/class/infiniband").join(&word).exists()
    {
        "sudo ibwatch --iface"
    } else {
        return error;
    };
    let word = crate::diagnostics::fit_to_show(&word);
    let word = word.escape_debug();
    Cli::command().error(
        ErrorKind::UnknownArgument,
        format!("'{word}' needs a flag or a command; type `{meant} {word}`"),
    )
}
