//! What runs beside the capture, on a thread of its own: signal handling and the server.

mod routes;
mod server;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use routes::Extra;
pub use server::Server;
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use crate::{
    stop::Stop,
    view::{explain::Report, metrics::Exposition, share::Summary},
};

/// However many scrape, the capture stops to collect for them no more often than this.
const REFRESH_GAP: Duration = Duration::from_millis(200);
/// `sudo` and `timeout` deliver one signal twice. A repeat after this long comes from someone who is tired of waiting.
const ECHO: Duration = Duration::from_secs(2);

/// A follower that has not asked for this long is gone, and not just starting again.
const FOLLOWER_PATIENCE: Duration = Duration::from_mins(2);

/// What the capture and the server share. Neither holds a lock for longer than to copy a value.
#[derive(Default)]
struct Exchange {
    scrape_waiting: AtomicBool,
    /// Those that were too slow, or too many.
    dropped_clients: AtomicU64,
    times: Mutex<Times>,
    expositions: watch::Sender<Arc<Exposition>>,
    summaries: watch::Sender<Option<Arc<Summary>>>,
    /// None until a follower is ready.
    reports: watch::Sender<Option<Arc<Report>>>,
}

/// When each last happened.
#[derive(Default)]
struct Times {
    progress: Option<Instant>,
    published: Option<Instant>,
    followed: Option<Instant>,
}

impl Exchange {
    fn times(&self) -> MutexGuard<'_, Times> {
        self.times.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_within(patience: Duration, time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < patience)
}

/// The capture's side of the services. By default, neither signals nor a server are behind them.
#[derive(Default)]
pub struct Controls {
    pub stop: Stop,
    exchange: Arc<Exchange>,
}

impl Controls {
    pub fn is_scrape_waiting(&self) -> bool {
        self.exchange.scrape_waiting.load(Ordering::Relaxed)
            && !is_within(REFRESH_GAP, self.exchange.times().published)
    }

    /// By a follower that serves metrics.
    pub fn is_followed(&self) -> bool {
        is_within(FOLLOWER_PATIENCE, self.exchange.times().followed)
    }

    /// To a follower, a capture that is stuck would look like a job that is.
    pub fn note_progress(&self) {
        self.exchange.times().progress = Some(Instant::now());
    }

    pub fn share(&self, summary: Summary) {
        self.exchange.summaries.send_replace(Some(Arc::new(summary)));
    }

    /// None while its verdicts are still those of the past.
    pub fn show(&self, report: Option<Report>) {
        self.exchange.reports.send_replace(report.map(Arc::new));
    }

    pub fn publish(&self, exposition: Exposition) {
        self.exchange.scrape_waiting.store(false, Ordering::Relaxed);
        self.exchange.expositions.send_replace(Arc::new(exposition));
        self.exchange.times().published = Some(Instant::now());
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
    server: Option<Server>,
}

impl Services {
    pub fn prepare(server: Option<Server>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("cannot start the runtime")?;
        let [interrupt, terminate, hangup] = {
            let _entered = runtime.enter();
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal)
        };
        Ok(Self { runtime, signals: [interrupt?, terminate?, hangup?], server })
    }

    pub fn start(self) -> Result<Controls> {
        let controls = Controls::default();
        for mut signal in self.signals {
            let stop = controls.stop.clone();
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
        if let Some(server) = self.server {
            let url = server.url()?;
            let page = if server.extra == Some(Extra::Page) {
                format!(", and the page at {url}/")
            } else {
                String::new()
            };
            log::info!("serving metrics at {url}/metrics{page}");
            server.spawn(&controls, &self.runtime)?;
        }
        let runtime = self.runtime;
        std::thread::Builder::new()
            .name("services".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(controls)
    }
}
