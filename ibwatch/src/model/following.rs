//! What passes between a follower and the instances that it asks.

use serde::{Deserialize, Serialize};

use super::{
    Duration, Moment, Timestamp,
    log::{SourceReport, SourceState},
    tick::{Place, RunId, Tick},
};

/// How often each instance is asked.
pub const POLL_PERIOD: Duration = Duration::from_secs(2);

/// The query of `/summary`. Without `follow`, all that is kept is wanted.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Question {
    pub follow: Option<Purpose>,
    /// The run and the number of the latest tick that the follower has.
    pub run: Option<RunId>,
    pub after: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    Print,
    /// The follower serves metrics, so the instance's own verdicts need raise no alert.
    Alert,
}

impl Question {
    pub fn pairs(self) -> Vec<(&'static str, String)> {
        let values = [
            ("follow", self.follow.map(|purpose| purpose.to_string())),
            ("run", self.run.map(|run| run.to_string())),
            ("after", self.after.map(|number| number.to_string())),
        ];
        values.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

/// Where an answer stands in its run. Field names are JSON keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Head {
    /// Both of the latest tick.
    pub time: Timestamp,
    pub place: Place,
    pub run: RunId,
    /// It has only what is new. Otherwise it begins anew, and has all that stands.
    pub is_continued: bool,
}

pub struct Answer {
    pub head: Head,
    pub ticks: Vec<Tick>,
}

/// Tells an instance from all others that a follower has ever listed.
pub type TargetId = u64;

pub enum News {
    /// The instances have been listed again. With a `problem`, those of the earlier list stay.
    Listed {
        added: Vec<(TargetId, SourceReport)>,
        removed: Vec<TargetId>,
        problem: Option<String>,
    },
    Answered {
        id: TargetId,
        answer: Answer,
        at: Moment,
    },
    Failed {
        id: TargetId,
        state: SourceState,
        problem: String,
    },
}
