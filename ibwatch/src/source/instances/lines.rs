//! Reads a log line by line. What cannot be read is skipped and counted.

use std::io::{BufRead, BufReader, Read};

use super::record::{Builder, Record};
use crate::{model::log::SourceState, source::capture::decompressed, units::count};

/// A summary with full tables fits.
const LINE_LIMIT: u64 = 128 << 20;
const REMEDY: &str = "give a log of `ibwatch --output json`";

pub fn read(input: Box<dyn Read>, mut builder: Builder<'_>) -> Record {
    let mut input = BufReader::with_capacity(1 << 16, input);
    if input.fill_buf().is_ok_and(<[u8]>::is_empty) {
        return builder.fail(SourceState::Unusable, &format!("it is empty; {REMEDY}"));
    }
    let mut input = match decompressed(input) {
        Ok(input) => BufReader::with_capacity(1 << 16, input),
        Err(cause) => return builder.fail(SourceState::Unusable, &format!("{cause}; {REMEDY}")),
    };
    let (mut line, mut read, mut skipped, mut first_skipped) = (Vec::new(), 0_u64, 0, 0);
    for number in 1_u64.. {
        line.clear();
        let mut length = input.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut line);
        if line.len() as u64 == LINE_LIMIT {
            length = input.skip_until(b'\n').map(|_| 1);
        }
        match length {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) => {
                builder.note(&format!("it breaks off in line {number}: {error}"));
                break;
            }
        }
        // The journal and `kubectl logs` may put a time or a name first.
        let start = line.iter().position(|&byte| byte == b'{').unwrap_or(0);
        if str::from_utf8(&line[start..]).is_ok_and(|text| builder.add(text).is_ok()) {
            read += 1;
        } else if !line.trim_ascii().is_empty() {
            (skipped, first_skipped) = (skipped + 1, if skipped == 0 { number } else { first_skipped });
        }
    }
    if read == 0 {
        return builder.fail(
            SourceState::Unusable,
            &format!(
                "none of its lines is ibwatch's JSON; {REMEDY}, or read a capture with `ibwatch --read`"
            ),
        );
    }
    if skipped != 0 {
        builder.note(&format!("{} cut off or damaged, first line {first_skipped}", count(skipped, "line")));
    }
    builder.finish()
}
