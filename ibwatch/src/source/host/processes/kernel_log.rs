//! The lines of the kernel's log that say why a rank may be stuck. Nothing else of it is kept.

use std::{
    collections::VecDeque,
    fs::File,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
};

use crate::model::{host::KernelEvent, names::name};

/// The oldest gives way.
const EVENT_LIMIT: usize = 64;
/// How many a stall quotes.
const QUOTED: usize = 4;
/// No record is longer.
const RECORD_SIZE: usize = 8192;

#[derive(Default)]
pub struct KernelLog {
    file: Option<File>,
    /// Each with the steady time at which it was last logged.
    events: VecDeque<(u64, KernelEvent)>,
}

impl KernelLog {
    /// Opening may take `CAP_SYSLOG`, and reading takes nothing.
    pub fn open() -> Self {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
        let file = file.inspect_err(|error| {
            log::info!("a hang will not be held against the kernel's log: cannot open /dev/kmsg: {error}; grant CAP_SYSLOG, and in a container that device");
        });
        Self { file: file.ok(), events: VecDeque::new() }
    }

    pub fn since(&mut self, since: u64) -> Vec<KernelEvent> {
        let mut record = [0; RECORD_SIZE];
        while let Some(read) = self.file.as_mut().map(|file| file.read(&mut record)) {
            match read {
                Ok(length @ 1..) => self.add(&String::from_utf8_lossy(&record[..length])),
                // Records were overwritten before they were read.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => break,
            }
        }
        self.events
            .iter()
            .filter(|&&(at, _)| at >= since)
            .take(QUOTED)
            .map(|(_, event)| event.clone())
            .collect()
    }

    /// A record is `PRIORITY,NUMBER,MICROSECONDS,FLAGS;TEXT`.
    fn add(&mut self, record: &str) {
        let Some((header, text)) = record.lines().next().and_then(|line| line.split_once(';')) else {
            return;
        };
        let time = header.split(',').nth(2).and_then(|time| time.parse::<u64>().ok());
        if let Some((time, event)) = time.zip(event(text)) {
            self.events.retain(|(_, earlier)| *earlier != event);
            self.events.drain(..usize::from(self.events.len() == EVENT_LIMIT));
            self.events.push_back((time.saturating_mul(1000), event));
        } else if let Some(server) =
            text.strip_prefix("nfs: server ").and_then(|rest| rest.strip_suffix(" OK"))
        {
            self.events.retain(|(_, event)| *event != KernelEvent::NfsTimeout { server: name(server) });
        }
    }
}

fn event(text: &str) -> Option<KernelEvent> {
    let number_after = |label| {
        let rest = text.split_once(label)?.1;
        rest[..rest.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(rest.len())].parse().ok()
    };
    if text.starts_with("NVRM: Xid (") {
        Some(KernelEvent::Xid { number: number_after("): ")?, pid: number_after(", pid=") })
    } else if text.starts_with("NVRM:") && text.contains("fallen off the bus") {
        Some(KernelEvent::FallenOffTheBus)
    } else if text.contains("of memory: Killed process ") {
        Some(KernelEvent::OomKill { pid: number_after("Killed process ") })
    } else {
        let (server, _) = text.strip_prefix("nfs: server ")?.split_once(" not responding")?;
        Some(KernelEvent::NfsTimeout { server: name(server) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_lines_since_the_stall_are_quoted_and_a_server_that_is_back_is_not() {
        let mut log = KernelLog::default();
        for record in [
            "4,1,5000,-;NVRM: Xid (PCI:0000:05:00): 13, pid=7, name=python3, Graphics Exception\n",
            "4,2,9000,-;NVRM: Xid (PCI:0000:05:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n",
            "3,3,9100,-;Memory cgroup out of memory: Killed process 4242 (pt_data_worker) total-vm:9kB\n SUBSYSTEM=x\n",
            "5,4,9200,-;nfs: server one not responding, still trying\n",
            "5,5,9300,-;nfs: server two not responding, timed out\n",
            "5,6,9400,-;nfs: server one OK\n",
            "6,7,9500,-;audit: secret\n",
        ] {
            log.add(record);
        }
        let expected = [
            KernelEvent::Xid { number: 79, pid: None },
            KernelEvent::OomKill { pid: Some(4242) },
            KernelEvent::NfsTimeout { server: "two".into() },
        ];
        assert_eq!(log.since(6_000_000), expected);
        assert_eq!(log.since(0)[0], KernelEvent::Xid { number: 13, pid: Some(7) });
    }
}
