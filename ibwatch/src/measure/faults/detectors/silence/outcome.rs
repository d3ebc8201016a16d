//! Whether a requester's retries amount to a failure, and to which.

use crate::{
    measure::{
        faults::{
            context::Measurements,
            thresholds::{
                ALL_RESENDS, ANSWERS_IN_VAIN, AT_THE_END, BRIDGING_TIME, FAILURE_TIME, FITS_ANY_LINK,
                FITS_USUAL_LINK, NAKS_IN_VAIN, SHORT_TIMEOUT, SILENT_RESENDS, TIMEOUTS_TO_GIVE_UP,
            },
        },
        flows::{FlowId, Heard, Retries},
        totals::Sent,
    },
    model::{Hosts, finding::Kind, time::IDLE_LIMIT},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Unless it resends again.
    Harmless,
    /// Time will tell.
    Undecided,
    Failed(Kind),
}

/// How much of a flow's life was seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Seen,
    /// The first request that was seen may have been a resend.
    Unsure,
    /// It may have been forgotten, or have found no room, while it worked.
    Lost,
}

pub fn judge(id: FlowId, retries: &Retries, others_work: bool, context: &Measurements<'_>) -> Outcome {
    let largest_carried = context.totals.peers.largest_payload(Hosts::of(context.flows.key(id)));
    let Some(kind) = kind(retries, largest_carried, others_work, context.flows.is_guessed(id)) else {
        return Outcome::Harmless;
    };
    let (span, tries) = (retries.span, retries.resends.max(retries.answered_in_vain));
    let time =
        if retries.backs_off || retries.timeout < SHORT_TIMEOUT { BRIDGING_TIME } else { FAILURE_TIME };
    // A stream that is quiet may only be held up, so that counts only after a whole series.
    let quiet = if tries >= ALL_RESENDS { context.quiet } else { 0 };
    let has_lasted = context.now.age_of(span.first) + quiet >= time
        || context.is_last && (span.last.age_of(span.first) >= time / AT_THE_END || tries >= ALL_RESENDS);
    let has_given_up = context.now.age_of(span.last) > TIMEOUTS_TO_GIVE_UP * retries.timeout;
    let is_whole = has_given_up || context.is_last || tries >= ALL_RESENDS;
    match (kind, start(id, retries, context)) {
        _ if !has_lasted => Outcome::Undecided,
        // The next answer may be the one that arrives; and only a whole series of resends shows that the
        // watch has not begun in the midst of them.
        (Kind::ResponsesLost, _) | (Kind::NeverAnswered, Start::Unsure) if !is_whole => Outcome::Undecided,
        (Kind::NeverAnswered, Start::Unsure) if tries < ALL_RESENDS => Outcome::Failed(Kind::WentSilent),
        (Kind::NeverAnswered, Start::Lost) => Outcome::Failed(Kind::WentSilent),
        _ => Outcome::Failed(kind),
    }
}

pub fn start(id: FlowId, retries: &Retries, context: &Measurements<'_>) -> Start {
    let watched_before = context.source.duration.saturating_sub(context.now.age_of(retries.opened));
    let from_peer =
        context.totals.peers.get(Hosts::of(context.flows.key(id)).reversed()).and_then(Sent::seen);
    if retries.heard != Heard::Never || retries.opening_psn.is_some_and(|psn| psn.get() == 0) {
        Start::Seen
    } else if context.untracked_frames() != 0
        || from_peer.is_some_and(|seen| retries.opened.age_of(seen.last) > IDLE_LIMIT)
    {
        Start::Lost
    } else if retries.resends > ALL_RESENDS || watched_before > retries.timeout {
        Start::Seen
    } else {
        Start::Unsure
    }
}

/// `largest_carried` is the largest payload that any connection between the two hosts has carried.
fn kind(retries: &Retries, largest_carried: u32, others_work: bool, is_guessed: bool) -> Option<Kind> {
    // That a request was answered is known only through the pairing, but so many resends speak for themselves.
    let in_vain =
        Some(retries.answered_in_vain).filter(|&count| !is_guessed || count >= ANSWERS_IN_VAIN).unwrap_or(0);
    // A peer that is heard from is not dead, so what its other connections carry may take another path.
    let is_alive = in_vain != 0 || retries.naks != 0;
    // A connection that has carried nothing is held against those that work beside it.
    let own =
        retries.largest_answered.or((others_work && !is_alive && retries.heard == Heard::Never).then_some(0));
    let is_too_large = own.is_some_and(|own| {
        let largest = if is_alive { own } else { own.max(largest_carried) };
        retries.payload.is_none_or(|payload| may_fit_only(largest, payload))
    });
    let needed = if retries.heard == Heard::Inferred { ALL_RESENDS } else { SILENT_RESENDS };
    if is_too_large && retries.resends.max(in_vain) >= SILENT_RESENDS {
        Some(Kind::LargePacketsLost)
    } else if in_vain >= ANSWERS_IN_VAIN && retries.resends <= 1 {
        Some(Kind::ResponsesLost)
    } else if retries.naks != 0 {
        // Most responders NAK a gap once, and then drop all else in silence.
        (retries.naks >= NAKS_IN_VAIN || retries.resends_since_nak >= SILENT_RESENDS).then_some(Kind::NakLoop)
    } else if retries.resends >= needed {
        Some(if retries.heard == Heard::Never { Kind::NeverAnswered } else { Kind::WentSilent })
    } else {
        None
    }
}

/// Whether a link's MTU is likely to lie between two payloads.
fn may_fit_only(smaller: u32, larger: u32) -> bool {
    larger > FITS_ANY_LINK && (larger >= 2 * smaller || (smaller..larger).contains(&FITS_USUAL_LINK))
}
