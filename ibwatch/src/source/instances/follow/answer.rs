//! Reads what an instance has answered a follower. An answer is taken whole or not at all.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{
    following::{Answer, Head},
    tick::{Place, Tick},
};

/// Above what an instance's own limits in bytes allow. Rows take more memory than their text, and a liar's far more.
const ROW_LIMIT: usize = 65_536;
const LINE_LIMIT: usize = 128 << 10;

#[derive(Deserialize)]
struct Lines<'a> {
    #[serde(borrow)]
    history: Vec<&'a RawValue>,
}

/// The parts of each tick are joined, and the ticks put in order. An error has the cause and the remedy.
pub fn read(body: &[u8]) -> Result<Answer, &'static str> {
    const FOREIGN: &str = "its answer is not ibwatch's; check that this is the URL of the instance itself";
    const TOO_LARGE: &str = "its answer has more rows than any of ibwatch's; check what serves this URL";
    let Lines { history } = serde_json::from_slice(body).map_err(|_| FOREIGN)?;
    let head: Head = serde_json::from_slice(body).map_err(|_| "it is too old to be followed; upgrade it")?;
    let (mut ticks, mut rows) = (BTreeMap::<Place, Tick>::new(), history.len());
    for line in history.iter().map(|line| line.get()) {
        if line.len() > LINE_LIMIT || rows > ROW_LIMIT {
            return Err(TOO_LARGE);
        }
        let part: Tick = serde_json::from_str(line)
            .map_err(|_| "it has a tick that cannot be read; upgrade the follower")?;
        rows += part.row_count();
        // What stands is told after the tick that it follows.
        let place = Place {
            steady_ns: part.place.steady_ns.min(head.place.steady_ns),
            part: part.place.part & (Place::EXCERPT | Place::STANDING),
            ..part.place
        };
        ticks.entry(place).or_insert_with(|| Tick { place, ..part.empty() }).absorb(part);
    }
    let compact = |mut tick: Tick| {
        tick.paths.shrink_to_fit();
        tick.queues.shrink_to_fit();
        tick
    };
    Ok(Answer { head, ticks: ticks.into_values().map(compact).collect() })
}
