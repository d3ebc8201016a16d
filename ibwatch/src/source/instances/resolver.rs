//! Remembers the addresses of names, since a follower asks each of a thousand hosts every two seconds.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use ureq::{
    Error,
    config::Config,
    http::Uri,
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::NextTimeout,
    },
};

const LIFETIME: Duration = Duration::from_mins(1);

type Known = HashMap<String, (Instant, ResolvedSocketAddrs)>;

#[derive(Debug, Default)]
pub struct CachingResolver(Mutex<Known>);

impl CachingResolver {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Resolver for CachingResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let key = format!("{:?} {:?}", uri.scheme_str(), uri.authority());
        if let Some((_, addresses)) = self.known().get(&key).filter(|(at, _)| at.elapsed() < LIFETIME) {
            return Ok(addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        let mut known = self.known();
        if known.len() == known.capacity() {
            known.retain(|_, (at, _)| at.elapsed() < LIFETIME);
        }
        known.insert(key, (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}
