//! A flow's state in a replay, where most flows need only its start.

use ibwatch_common::layout::{FlowState, State, StateStart};

/// A [`FlowState`] whose rest takes no memory while it is zero.
pub enum PackedState {
    Start(StateStart),
    Whole(Box<FlowState>),
}

impl Default for PackedState {
    fn default() -> Self {
        Self::Start(StateStart::default())
    }
}

impl PackedState {
    #[cold]
    fn shrink(&mut self) {
        if let Self::Whole(state) = self
            && let Some((start, rest)) = state.0.split_first_chunk()
            && rest.iter().all(|&word| word == 0)
        {
            *self = Self::Start(*start);
        }
    }
}

impl State for PackedState {
    #[inline(always)]
    fn start(&mut self) -> &mut StateStart {
        if matches!(self, Self::Whole(_)) {
            self.shrink();
        }
        match self {
            Self::Start(start) => start,
            Self::Whole(state) => state.start(),
        }
    }

    fn whole(&mut self) -> &mut FlowState {
        match self {
            Self::Whole(state) => state,
            Self::Start(start) => {
                let mut state = Box::<FlowState>::default();
                *state.start() = *start;
                *self = Self::Whole(state);
                self.whole()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_is_kept_for_just_as_long_as_it_is_not_zero() {
        let mut state = PackedState::default();
        state.start()[9] = 7;
        state.whole().0[10] = 1;
        state.start()[0] = 3;
        assert_eq!([0, 9, 10].map(|word| state.whole().0[word]), [3, 7, 1]);
        state.whole().0[10] = 0;
        assert_eq!([0, 9].map(|word| state.start()[word]), [3, 7]);
        assert!(matches!(state, PackedState::Start(_)));
    }
}
