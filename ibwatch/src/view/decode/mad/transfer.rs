//! The messages that RMPP carried, each printed whole when its transfer ends.

use std::io::{self, Write};

use crate::{
    model::{Moment, management::Transfer, names::Names},
    view::{json::write_line, text::time_of_day, wording::Naming},
};

const BYTES_PER_LINE: usize = 32;

pub struct Ended {
    pub at: Moment,
    pub transfer: Box<Transfer>,
}

impl Ended {
    pub fn write_text(&self, out: &mut Vec<u8>, names: &Names) -> io::Result<()> {
        writeln!(
            out,
            "  rmpp  {}  {}",
            time_of_day(self.at.timestamp()),
            Naming::new(names).of(&*self.transfer)
        )?;
        let lines = self.transfer.data.iter().flat_map(|data| data.0.chunks(BYTES_PER_LINE));
        lines.zip((0..).step_by(BYTES_PER_LINE)).try_for_each(|(bytes, offset): (_, usize)| {
            writeln!(out, "          {offset:06x}  {}", hex::encode(bytes))
        })
    }

    pub fn write_json(&self, out: &mut Vec<u8>, names: &Names) -> io::Result<()> {
        write_line(out, names, "rmpp", self.at, &self.transfer)
    }
}
