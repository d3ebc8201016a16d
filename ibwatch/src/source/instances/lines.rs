//! Reads a log line by line. What cannot be read is skipped and counted.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::{Mutex, MutexGuard, PoisonError},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    envelopes::{Content, Envelopes},
    long_line::LongLine,
    reading::{KEYS_OF_LONG_LINES, Reading},
};
use crate::{
    model::log::SourceState,
    source::capture::{archive, decompressed},
    units::count,
};

/// A longer line is cut down to the keys that are read.
const SHORT_LINE: usize = 1 << 20;
/// Of all the sources that are read at once, only one holds more of a line. An instance's `/summary` has less.
const SHARED_LINE: usize = 7 << 20;
static LONGER_LINE: Mutex<()> = Mutex::new(());
const REMEDY: &str = "give a log of `ibwatch --output json`";

pub fn read_file(input: Box<dyn Read + Send>, reading: &mut Reading<'_>) {
    let mut input = BufReader::new(input);
    if input.fill_buf().is_ok_and(<[u8]>::is_empty) {
        return reading.fail(SourceState::Unusable, &format!("it is empty; {REMEDY}"));
    }
    let mut input = match decompressed(input) {
        Ok((input, _)) => input,
        Err(cause) => return reading.fail(SourceState::Unusable, &format!("{cause}; {REMEDY}")),
    };
    let damage: fn(io::Error) -> String =
        |error| format!("it is cut off or damaged ({error}); copy it again");
    // The lines in a tar archive would pass for the log of one instance.
    let mut head = Vec::new();
    let read_head = input.by_ref().take(archive::HEAD_SIZE as u64).read_to_end(&mut head);
    match read_head.err().map(damage).or_else(|| archive::refusal(&head)) {
        Some(problem) => reading.fail(SourceState::Unusable, &problem),
        None => read(
            DecodeReaderBytesBuilder::new()
                .strip_bom(true)
                .utf8_passthru(true)
                .build(head.as_slice().chain(input)),
            reading,
            damage,
        ),
    }
}

/// `interruption` gives the cause and the remedy if the input fails or ends within its only line.
pub fn read(input: impl Read, reading: &mut Reading<'_>, interruption: fn(io::Error) -> String) {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let (mut read, mut skipped, mut first_skipped, mut failure) = (0_u64, 0, 0, None);
    let (mut is_cut, mut too_large, mut omitted, mut envelopes) = (false, 0, 0, Envelopes::default());
    for number in 1_u64.. {
        let mut turn = None;
        let line = match input.fill_buf().map(<[u8]>::is_empty) {
            Ok(true) => break,
            Ok(false) => next_line(&mut input, &mut turn),
            Err(error) => Err(error),
        };
        let line = match line {
            Ok(Some(line)) => line,
            Ok(None) => {
                too_large += 1;
                continue;
            }
            Err(error) => {
                failure = Some(error);
                break;
            }
        };
        let text = String::from_utf8_lossy(&line);
        match envelopes.open(&text) {
            Content::Nothing => {}
            Content::Omitted => omitted += 1,
            Content::TooLarge => too_large += 1,
            Content::Line(writer, json) => match reading.add(writer, &json) {
                Ok(()) => read += 1,
                Err(error) => {
                    is_cut = error.is_eof()
                        && (json.starts_with(r#"{"type""#) || r#"{"type""#.starts_with(&*json));
                    (skipped, first_skipped) =
                        (skipped + 1, if skipped == 0 { number } else { first_skipped });
                }
            },
        }
    }
    if read == 0 {
        let problem = match failure.or(is_cut.then(|| io::ErrorKind::UnexpectedEof.into())) {
            Some(error) => interruption(error),
            None if omitted != 0 => {
                "the journal has left out its long lines; use `journalctl --all`".to_owned()
            }
            None if too_large != 0 => format!("it has a line larger than any that ibwatch writes; {REMEDY}"),
            None => format!(
                "none of its lines is ibwatch's JSON; {REMEDY}, read a capture with `ibwatch --read`, or a file of hosts with --follow"
            ),
        };
        return reading.fail(SourceState::Unusable, &problem);
    }
    if let Some(error) = failure {
        reading.note(&interruption(error));
    }
    if skipped != 0 {
        reading.note(&format!("{} cut off or damaged, first line {first_skipped}", count(skipped, "line")));
    }
    if too_large != 0 {
        reading.note(&format!("{} larger than any that ibwatch writes", count(too_large, "line")));
    }
    // The lines of ticks are short enough for the journal.
    if omitted != 0 && reading.has_released_lines() {
        reading.note(&format!(
            "the journal has left out {}, which `journalctl --all` gives",
            count(omitted, "long line")
        ));
    }
}

/// None if it is too large. The caller keeps `turn` for as long as the line.
fn next_line(input: &mut impl BufRead, turn: &mut Option<MutexGuard<'_, ()>>) -> io::Result<Option<Vec<u8>>> {
    let mut start = Vec::new();
    input.take(SHORT_LINE as u64).read_until(b'\n', &mut start)?;
    if start.len() < SHORT_LINE || start.ends_with(b"\n") {
        return Ok(Some(start));
    }
    let (mut line, mut input) = (LongLine::new(KEYS_OF_LONG_LINES), start.as_slice().chain(input));
    if !line.read(&mut input, SHARED_LINE)? {
        *turn = Some(LONGER_LINE.lock().unwrap_or_else(PoisonError::into_inner));
        line.read(&mut input, usize::MAX)?;
    }
    // Without any object it is no blank line either.
    Ok(line.finish().filter(|kept| !kept.is_empty()))
}
