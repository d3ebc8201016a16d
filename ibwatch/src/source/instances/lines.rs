//! Reads a log line by line. What cannot be read is skipped and counted.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{
    long_line::LongLine,
    record::{Builder, KEYS_OF_LONG_LINES, Record},
};
use crate::{
    model::log::SourceState,
    source::capture::{archive, decompressed},
    units::count,
};

/// A longer line is cut down to the keys that are read.
const SHORT_LINE: usize = 1 << 20;
/// Of all the sources that are read at once, only one holds more of a line. An instance's `/summary` has less.
const SHARED_LINE: usize = 4 << 20;
static LONGER_LINE: Mutex<()> = Mutex::new(());
const REMEDY: &str = "give a log of `ibwatch --output json`";

pub fn read_file(input: Box<dyn Read>, builder: Builder<'_>) -> Record {
    let mut input = BufReader::new(input);
    if input.fill_buf().is_ok_and(<[u8]>::is_empty) {
        return builder.fail(SourceState::Unusable, &format!("it is empty; {REMEDY}"));
    }
    let mut input = match decompressed(input) {
        Ok(input) => input,
        Err(cause) => return builder.fail(SourceState::Unusable, &format!("{cause}; {REMEDY}")),
    };
    let damage: fn(io::Error) -> String =
        |error| format!("it is cut off or damaged ({error}); copy it again");
    // The lines in a tar archive would pass for the log of one instance.
    let mut head = Vec::new();
    let read_head = input.by_ref().take(archive::HEAD_SIZE as u64).read_to_end(&mut head);
    match read_head.err().map(damage).or_else(|| archive::refusal(&head)) {
        Some(problem) => builder.fail(SourceState::Unusable, &problem),
        None => read(head.as_slice().chain(input), builder, damage),
    }
}

/// `interruption` gives the cause and the remedy if the input fails or ends within its only line.
pub fn read(input: impl Read, mut builder: Builder<'_>, interruption: fn(io::Error) -> String) -> Record {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let (mut read, mut skipped, mut first_skipped, mut failure) = (0_u64, 0, 0, None);
    let (mut is_cut, mut too_large) = (false, 0);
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
        // The journal and `kubectl logs` may put a time or a name first.
        let json = &line[line.iter().position(|&byte| byte == b'{').unwrap_or(0)..];
        match str::from_utf8(json).map(|text| builder.add(text)) {
            Ok(Ok(())) => read += 1,
            _ if line.trim_ascii().is_empty() => {}
            outcome => {
                let is_ours = json.starts_with(br#"{"type""#) || br#"{"type""#.starts_with(json);
                is_cut = is_ours && outcome.is_ok_and(|added| added.is_err_and(|error| error.is_eof()));
                (skipped, first_skipped) = (skipped + 1, if skipped == 0 { number } else { first_skipped });
            }
        }
    }
    if read == 0 {
        let problem = match failure.or(is_cut.then(|| io::ErrorKind::UnexpectedEof.into())) {
            Some(error) => interruption(error),
            None if too_large != 0 => format!("it has a line larger than any that ibwatch writes; {REMEDY}"),
            None => format!(
                "none of its lines is ibwatch's JSON; {REMEDY}, or read a capture with `ibwatch --read`"
            ),
        };
        return builder.fail(SourceState::Unusable, &problem);
    }
    if let Some(error) = failure {
        builder.note(&interruption(error));
    }
    if skipped != 0 {
        builder.note(&format!("{} cut off or damaged, first line {first_skipped}", count(skipped, "line")));
    }
    if too_large != 0 {
        builder.note(&format!("{} larger than any that ibwatch writes", count(too_large, "line")));
    }
    builder.finish()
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
