//! Whether a requester's retries amount to a failure, and to which.

use crate::{
    analysis::{
        findings::{
            context::RuleContext,
            thresholds::{
                ALL_RESENDS, ANSWERS_IN_VAIN, AT_THE_END, BACKING_OFF_FAILURE_TIME, FAILURE_TIME,
                FITS_ANY_LINK, NAKS_IN_VAIN, SILENT_RESENDS, TIMEOUTS_TO_GIVE_UP,
            },
        },
        flows::{Heard, Retries},
    },
    model::finding::Kind,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Unless it resends again.
    Harmless,
    /// Time will tell.
    Undecided,
    Failed(Kind),
}

pub fn judge(retries: &Retries, is_guessed: bool, context: &RuleContext<'_>) -> Verdict {
    let Some(kind) = kind(retries, is_guessed) else { return Verdict::Harmless };
    let (span, tries) = (retries.span, retries.resends.max(retries.answered_in_vain));
    let has_given_up = context.now.age_of(span.last) > TIMEOUTS_TO_GIVE_UP * retries.timeout;
    let time = if retries.backs_off && !has_given_up { BACKING_OFF_FAILURE_TIME } else { FAILURE_TIME };
    let has_lasted = context.now.age_of(span.first) >= time
        || context.is_paused
            && (span.last.age_of(span.first) >= time / AT_THE_END
                || tries >= ALL_RESENDS + u32::from(retries.backs_off));
    let is_whole = has_given_up || context.is_last || tries >= ALL_RESENDS;
    match kind {
        _ if !has_lasted => Verdict::Undecided,
        // The next answer may be the one that arrives.
        Kind::ResponsesLost if !is_whole => Verdict::Undecided,
        // Only a whole series of resends shows that the watch has not begun in the midst of them.
        // A full table may have hidden its answers for any length of time.
        Kind::NeverAnswered
            if !is_seen_from_start(retries, context)
                && (tries < ALL_RESENDS || context.untracked_frames() != 0) =>
        {
            if is_whole {
                Verdict::Failed(Kind::WentSilent)
            } else {
                Verdict::Undecided
            }
        }
        kind => Verdict::Failed(kind),
    }
}

/// Whether the first request that was seen of the flow was no resend itself.
pub fn is_seen_from_start(retries: &Retries, context: &RuleContext<'_>) -> bool {
    let watched_before = context.source.duration.saturating_sub(context.now.age_of(retries.opened));
    retries.heard != Heard::Never
        || retries.opening_psn.is_some_and(|psn| psn.get() == 0)
        || (context.untracked_frames() == 0
            && (retries.resends > ALL_RESENDS || watched_before > retries.timeout))
}

fn kind(retries: &Retries, is_guessed: bool) -> Option<Kind> {
    // That a request was answered is known only through the pairing.
    let in_vain = if is_guessed { 0 } else { retries.answered_in_vain };
    let is_too_large = (retries.largest_answered)
        .is_some_and(|largest| retries.payload.is_none_or(|payload| payload > largest.max(FITS_ANY_LINK)));
    let needed = if retries.heard == Heard::Inferred { ALL_RESENDS } else { SILENT_RESENDS };
    if is_too_large && retries.resends.max(in_vain) >= SILENT_RESENDS {
        Some(Kind::LargePacketsLost)
    } else if in_vain >= ANSWERS_IN_VAIN && retries.resends <= 1 {
        Some(Kind::ResponsesLost)
    } else if retries.is_still_naked {
        (retries.naks >= NAKS_IN_VAIN).then_some(Kind::NakLoop)
    } else if retries.resends >= needed {
        Some(if retries.heard == Heard::Never { Kind::NeverAnswered } else { Kind::WentSilent })
    } else {
        None
    }
}
