//! What a switch says of a frame that it has sampled or dropped.

use ibwatch_common::wire::sflow::{Datagram, DropReason, Sample};

use super::{Decoded, Dissected};
use crate::view::wording::{Naming, known};

impl Decoded {
    pub fn sampled(mut self, datagram: &Datagram<'_>, sample: &Sample<'_>, naming: Naming<'_>) -> Self {
        let (what, [input, output], head, frame) = match *sample {
            Sample::Flow(flow, Some(frame)) => {
                (format!("sampled 1 in {}", flow.sampling_rate), flow.ports(), Dissected::of(&flow), frame)
            }
            Sample::Discard(discard, Some(frame)) => {
                let reason =
                    DropReason(discard.reason).name().map_or(discard.reason.to_string(), str::to_owned);
                (
                    format!("dropped ({reason})"),
                    discard.ports(),
                    Dissected::of(&discard).meaning("reason", reason),
                    frame,
                )
            }
            _ => return self,
        };
        let (switch, [input, output]) = (naming.of(datagram.agent), [input, output].map(known));
        self.summary = format!("{} [{what} by {switch}, port {input} → {output}]", self.summary);
        if !self.headers.is_empty() {
            self.headers.splice(..0, [Dissected::of(&datagram.header), head, Dissected::of(&frame.header)]);
        }
        self
    }
}
