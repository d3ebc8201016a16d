//! What runs beside the capture, on a thread of its own: signal handling and the metrics server.

mod server;

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use server::Scraper;
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use crate::{
    stop::Stop,
    view::{metrics::Exposition, share::Summary},
};

/// However many scrape, the capture stops to collect for them no more often than this.
const REFRESH_GAP: Duration = Duration::from_millis(200);
/// `sudo` and `timeout` deliver one signal twice. A repeat after this long comes from someone who is tired of waiting.
const ECHO: Duration = Duration::from_secs(2);

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "stop the program that has the port, or choose another with --listen ADDR:PORT"
            }
            io::ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "give --listen an address of this host",
        };
        anyhow!("cannot serve metrics on {address}: {error}; {remedy}")
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

#[derive(Default)]
struct Flags {
    scrape_waiting: AtomicBool,
    /// Those that were too slow, or too many.
    dropped_clients: AtomicU64,
}

/// The capture's side of the services.
pub struct Controls {
    pub stop: Stop,
    flags: Arc<Flags>,
    expositions: watch::Sender<Arc<Exposition>>,
    summaries: watch::Sender<Arc<Summary>>,
    published: Instant,
}

impl Controls {
    /// With neither signals nor a server behind them.
    #[cfg(test)]
    pub fn detached() -> Self {
        let (stop, flags, expositions, summaries) = Default::default();
        Self { stop, flags, expositions, summaries, published: Instant::now() }
    }

    pub fn is_scrape_waiting(&self) -> bool {
        self.flags.scrape_waiting.load(Ordering::Relaxed) && self.published.elapsed() >= REFRESH_GAP
    }

    pub fn share(&self, summary: Summary) {
        self.summaries.send_replace(Arc::new(summary));
    }

    pub fn publish(&mut self, exposition: Exposition) {
        self.flags.scrape_waiting.store(false, Ordering::Relaxed);
        self.expositions.send_replace(Arc::new(exposition));
        self.published = Instant::now();
    }
}

fn give_up() -> ! {
    // Standard error may be the same full pipe.
    std::thread::spawn(|| {
        log::error!("interrupted again before the summary was written; check what reads standard output");
    });
    std::thread::sleep(Duration::from_millis(100));
    std::process::exit(1)
}

/// Signals are caught from here on, and acted on once the services start.
pub struct Services {
    runtime: Runtime,
    signals: [Signal; 3],
    listener: Option<TcpListener>,
    shares: bool,
}

impl Services {
    pub fn prepare(listener: Option<TcpListener>, shares: bool) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("cannot start the runtime")?;
        let [interrupt, terminate, hangup] = {
            let _entered = runtime.enter();
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal)
        };
        Ok(Self { runtime, signals: [interrupt?, terminate?, hangup?], listener, shares })
    }

    pub fn start(self) -> Result<Controls> {
        let (stop, flags) = (Stop::default(), Arc::new(Flags::default()));
        let (sender, expositions) = watch::channel(Arc::default());
        let summaries = watch::Sender::default();
        for mut signal in self.signals {
            let stop = stop.clone();
            self.runtime.spawn(async move {
                signal.recv().await;
                stop.request();
                let first = Instant::now();
                while signal.recv().await.is_some() {
                    if first.elapsed() >= ECHO {
                        give_up();
                    }
                }
            });
        }
        if let Some(listener) = self.listener {
            log::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
            let _entered = self.runtime.enter();
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let shared = self.shares.then(|| summaries.subscribe());
            self.runtime.spawn(server::serve(
                listener,
                Scraper { flags: flags.clone(), expositions },
                shared,
            ));
        }
        let runtime = self.runtime;
        std::thread::Builder::new()
            .name("services".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Controls { stop, flags, expositions: sender, summaries, published: Instant::now() })
    }
}
