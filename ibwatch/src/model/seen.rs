//! When the frames of some traffic passed.

use super::{Instant, Moment, Span, Timestamp};

/// The first frame and the last, if there were any. Each flow has several, so it keeps no more of a [`Span`] than the times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    first: Time,
    last: Time,
}

/// On the steady clock, and by the time of day.
type Time = (u64, Timestamp);

impl Default for Seen {
    /// Any frame is both earlier and later.
    fn default() -> Self {
        Self { first: (u64::MAX, Timestamp(0)), last: (0, Timestamp(0)) }
    }
}

impl Seen {
    #[inline]
    pub fn span(self) -> Option<Span> {
        let [first, last] =
            [self.first, self.last].map(|(steady, wall)| Moment::new(Instant::from_nanos(steady), wall));
        (self != Self::default()).then_some(Span { first, last })
    }

    #[inline]
    pub fn join(self, other: Self) -> Self {
        Self {
            first: if other.first.0 < self.first.0 { other.first } else { self.first },
            last: if other.last.0 >= self.last.0 { other.last } else { self.last },
        }
    }
}

impl From<Span> for Seen {
    #[inline]
    fn from(Span { first, last }: Span) -> Self {
        Self { first: (first.steady, first.timestamp()), last: (last.steady, last.timestamp()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Clock;

    #[test]
    fn it_joins_as_spans_do_though_the_clock_was_set_back() {
        let at = |offset, steady| Span::at(Clock { offset, epoch: 0 }.at(steady));
        let spans = [at(1000, 5), at(1000, 3), at(10, 9), at(10, 7)];
        let seen = spans.into_iter().fold(Seen::default(), |seen, span| seen.join(span.into()));
        assert_eq!(seen.join(Seen::default()).span(), spans.into_iter().reduce(Span::join));
        assert_eq!(Seen::default().join(Seen::default()).span(), None);
    }
}
