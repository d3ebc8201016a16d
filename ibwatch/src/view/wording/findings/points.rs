//! Captures at several points.

use super::{Host, Words, words};
use crate::{
    model::points::{LossLocated, Passage, SeveralPoints},
    units::{count, duration},
};

pub fn several(points: &SeveralPoints) -> Words {
    let clock = points.clocks.first().map_or(String::new(), |clock| {
        let side = if clock.ahead_ns < 0 { "behind" } else { "ahead of" };
        let others = if points.captures > 2 { ", and no other is further off" } else { "" };
        let offset = duration(clock.ahead_ns.unsigned_abs());
        format!("; the clock of {} is {offset} {side} that of {}{others}", clock.capture, points.reference)
    });
    if points.may_be_resends {
        return words(
            format!(
                "nearly every frame comes again after the same delay, and such copies cannot be told from resends; they were taken for copies from another point{clock}"
            ),
            "if this file was merged from several, give those to --read instead",
        );
    }
    words(
        format!("{} captures have the same traffic, and each frame counts once{clock}", points.captures),
        format!(
            "times are those of {}, and latencies those of the point nearest each requester",
            points.reference
        ),
    )
}

pub fn loss_located([requester, responder]: [Host<'_>; 2], loss: &LossLocated) -> Words {
    let Passage { near, far, requests_lost, responses_lost } = &loss.between;
    let places = [
        (loss.requests_lost_before, "request", format!("between {requester} and {near}")),
        (*requests_lost, "request", format!("between {near} and {far}")),
        (loss.requests_lost_beyond, "request", format!("between {far} and {responder}")),
        (*responses_lost, "response", format!("between {far} and {near}")),
        (loss.responses_lost_beyond, "response", format!("between {near} and {requester}")),
    ];
    let lossy = places.iter().filter(|(frames, ..)| *frames != 0);
    let mut parts: Vec<_> =
        lossy.clone().map(|(frames, noun, place)| format!("{} {place}", count(*frames, noun))).collect();
    if *requests_lost == 0 && *responses_lost == 0 {
        parts.push(format!("nothing between {near} and {far}"));
    }
    let hint = match lossy.max_by_key(|(frames, ..)| frames) {
        Some((.., place)) => format!(
            "check the discard and CRC counters {place}; frames that a capture itself dropped count here too"
        ),
        None => format!("check the links of {requester} and {responder}, outside the two points"),
    };
    words(format!("{requester} and {responder} lost {}", parts.join(", and ")), hint)
}
