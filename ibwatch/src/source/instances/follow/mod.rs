//! Asks instances for what is new, again and again. Each has a thread of its own, so that none can delay another.

pub mod answer;
mod listing;

use std::{
    collections::BTreeMap,
    io::Read,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use listing::Listing;

use super::{Client, Target, http};
use crate::{
    model::{
        self, Moment,
        following::{Answer, News, POLL_PERIOD, Purpose, Question, TargetId},
        log::SourceState,
        time::TROUBLE_LIMIT,
    },
    source::clock,
};

const PERIOD: Duration = Duration::from_nanos(POLL_PERIOD.nanos());
/// An instance whose answer was of no use is left alone for longer, so that a flood costs little.
const BACK_OFF: Duration = Duration::from_secs(10);
const LISTING_PERIOD: Duration = Duration::from_secs(10);
/// Two answers of each instance. Beyond that, the threads wait.
const BACKLOG: usize = 8192;
const STACK_SIZE: usize = 512 << 10;

/// By URL. A thread ends when its sender is dropped, and begins anew when it is sent to.
type Threads = BTreeMap<String, (TargetId, SyncSender<()>)>;

pub struct Pollers {
    news: Receiver<News>,
    threads: Arc<Mutex<Threads>>,
}

/// Its steady time has room before it for the oldest tick, however lately this machine has booted.
pub fn now() -> Moment {
    let now = clock::wall().at(clock::steady());
    Moment::new(now.instant() + model::Duration::from_nanos(2 * TROUBLE_LIMIT), now.timestamp())
}

fn lock(threads: &Mutex<Threads>) -> MutexGuard<'_, Threads> {
    threads.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pollers {
    pub fn start(listing: Listing, client: Client, purpose: Purpose) -> Result<Self> {
        crate::kernel::allow_many_files();
        let ((sender, news), threads) = (mpsc::sync_channel(BACKLOG), Arc::<Mutex<Threads>>::default());
        let mut lister = Lister {
            listing,
            poller: Poller { client, purpose, news: sender },
            threads: threads.clone(),
            last_id: 0,
        };
        let list = move || {
            while lister.list().is_some() {
                thread::sleep(LISTING_PERIOD);
            }
        };
        thread::Builder::new()
            .name("listing".into())
            .spawn(list)
            .context("cannot start the thread that lists the instances")?;
        Ok(Self { news, threads })
    }

    /// It waits that long only for the first.
    pub fn take(&self, patience: Duration) -> impl Iterator<Item = News> {
        self.news.recv_timeout(patience).into_iter().chain(self.news.try_iter().take(BACKLOG))
    }

    /// The instance's next answer will have all that stands.
    pub fn begin_anew(&self, id: TargetId) {
        lock(&self.threads)
            .values()
            .filter(|(own, _)| *own == id)
            .for_each(|(_, thread)| _ = thread.try_send(()));
    }
}

struct Lister {
    listing: Listing,
    poller: Poller,
    threads: Arc<Mutex<Threads>>,
    last_id: TargetId,
}

impl Lister {
    /// None once nobody takes the news.
    fn list(&mut self) -> Option<()> {
        let (targets, problem) = self.listing.read();
        let mut threads = lock(&self.threads);
        let gone = threads.extract_if(.., |url, _| problem.is_none() && !targets.contains_key(url));
        let removed = gone.map(|(_, (id, _))| id).collect();
        let mut new = Vec::new();
        for (url, target) in targets {
            threads.entry(url).or_insert_with(|| {
                let (sender, orders) = mpsc::sync_channel(1);
                self.last_id += 1;
                new.push((self.last_id, target, orders));
                (self.last_id, sender)
            });
        }
        drop(threads);
        let added = new.iter().map(|(id, target, _)| (*id, target.report())).collect();
        self.poller.news.send(News::Listed { added, removed, problem }).ok()?;
        let gap = PERIOD / new.len().max(1) as u32;
        for (place, (id, target, orders)) in (0..).zip(new) {
            let poller = self.poller.clone();
            let poll = move || poller.run(id, &target, &orders, gap * place);
            if let Err(error) =
                thread::Builder::new().name("poller".into()).stack_size(STACK_SIZE).spawn(poll)
            {
                let problem =
                    format!("there is no thread to ask it ({error}); raise the follower's limit on tasks");
                self.poller.news.send(News::Failed { id, state: SourceState::Unusable, problem }).ok()?;
            }
        }
        Some(())
    }
}

#[derive(Clone)]
struct Poller {
    client: Client,
    purpose: Purpose,
    news: SyncSender<News>,
}

impl Poller {
    /// The `delay` spreads the instances' answers over the period.
    fn run(&self, id: TargetId, target: &Target, orders: &Receiver<()>, delay: Duration) -> Option<()> {
        let opening = Question { follow: Some(self.purpose), ..Question::default() };
        let (mut question, mut due) = (opening, Instant::now() + delay);
        loop {
            match orders.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(()) => {
                    question = opening;
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => due = Instant::now() + PERIOD,
                Err(RecvTimeoutError::Disconnected) => return None,
            }
            let news = match self.ask(target, question) {
                Ok(answer) => {
                    question = Question {
                        run: Some(answer.head.run),
                        after: Some(answer.head.place.number),
                        ..opening
                    };
                    News::Answered { id, answer, at: now() }
                }
                Err((state, problem)) => {
                    due = if state == SourceState::Unusable { Instant::now() + BACK_OFF } else { due };
                    News::Failed { id, state, problem }
                }
            };
            self.news.send(news).ok()?;
        }
    }

    fn ask(&self, target: &Target, question: Question) -> Result<Answer, (SourceState, String)> {
        let mut body = Vec::new();
        let read = self.client.summary(&target.url, question)?.read_to_end(&mut body);
        read.map_err(|error| (SourceState::Unusable, http::interruption(&error.into())))?;
        answer::read(&body).map_err(|problem| (SourceState::Unusable, problem.to_owned()))
    }
}
