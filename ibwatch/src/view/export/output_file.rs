//! A file that appears whole or not at all, and replaces nothing of value.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use tempfile::NamedTempFile;

/// How much of an existing file is read to tell what it is.
const HEAD_SIZE: u64 = 64 << 10;
/// How the extensions of captures and logs begin. A ring's files count on: `ring.pcap7`.
const INPUT_EXTENSIONS: [&str; 4] = ["pcap", "cap", "jsonl", "log"];

/// A kind of output, and how to know an earlier one.
pub struct Format {
    pub noun: &'static str,
    /// What every such file that ibwatch has written starts with.
    pub start: &'static str,
    pub extensions: &'static [&'static str],
}

pub struct OutputFile {
    /// Such as "the report job.html".
    name: String,
    format: &'static Format,
    path: PathBuf,
    /// A device or a pipe, which must not be replaced.
    stream: Option<File>,
}

fn resolved(path: &Path) -> PathBuf {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let in_its_folder = || {
        let path = std::path::absolute(path).ok()?;
        Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
    };
    fs::canonicalize(path).ok().or_else(in_its_folder).unwrap_or(path.to_owned())
}

/// The same for every name and link of a file.
fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl OutputFile {
    /// Tries what [`Self::write`] will do, so that a long run does not end in vain. `others` are the files that
    /// the run reads or writes besides.
    pub fn prepare(given: &Path, format: &'static Format, others: &[PathBuf]) -> Result<Self> {
        let name = format!("the {} {}", format.noun, given.display().to_string().escape_debug());
        let mut file = Self { name, format, path: resolved(&Path::new(".").join(given)), stream: None };
        let own = identity(&file.path);
        let is_same = |other: PathBuf| other == file.path || own.is_some() && identity(&other) == own;
        ensure!(
            !others.iter().map(|other| resolved(other)).any(is_same),
            "cannot write {}: this run reads or writes that file already; give it a name of its own",
            file.name
        );
        file.ensure_replaceable()?;
        let tried = match fs::metadata(given) {
            _ if given.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(io::ErrorKind::IsADirectory.into())
            }
            Ok(existing) => File::options().write(true).open(given).and_then(|stream| {
                file.stream = (!existing.is_file()).then_some(stream);
                if existing.is_file() { file.draft().map(drop) } else { Ok(()) }
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => file.draft().map(drop),
            Err(error) => Err(error),
        };
        tried.map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::NotFound => "no such folder".to_owned(),
                kind => kind.to_string(),
            };
            anyhow!(
                "cannot write {}: {cause}; name a file in a folder that exists and that you may write to",
                file.name
            )
        })?;
        Ok(file)
    }

    /// `--html logs/*.jsonl` makes an output of the first log, so a file goes only if it is known to be expendable.
    fn ensure_replaceable(&self) -> Result<()> {
        if !self.path.is_file() {
            return Ok(());
        }
        let mut head = Vec::new();
        let read = File::open(&self.path).and_then(|file| file.take(HEAD_SIZE).read_to_end(&mut head));
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let extensions = || name.split('.').skip(1);
        let has_own_extension =
            extensions().last().is_some_and(|last| self.format.extensions.contains(&last));
        let is_expendable = if head.is_empty() {
            let is_of_input =
                |extension: &str| INPUT_EXTENSIONS.iter().any(|start| extension.starts_with(start));
            has_own_extension || !extensions().any(is_of_input)
        } else {
            // Captures and compressed files have zeros, and every line of a log has a type.
            let is_other_text = !head.contains(&0) && !String::from_utf8_lossy(&head).contains("\"type\"");
            head.starts_with(self.format.start.as_bytes()) || has_own_extension && is_other_text
        };
        ensure!(
            read.is_ok() && is_expendable,
            "cannot write {}: it would replace a file that is no earlier {}, and may be a capture or a log; give it a name of its own",
            self.name,
            self.format.noun
        );
        Ok(())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let permissions =
            fs::metadata(&self.path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
        tempfile::Builder::new()
            .prefix(".ibwatch")
            .permissions(permissions)
            .tempfile_in(self.path.parent().unwrap_or(&self.path))
    }

    pub fn write(&self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        // A capture may have taken the name while the run went on.
        self.ensure_replaceable()?;
        let fill = |file: &File| {
            let mut out = BufWriter::new(file);
            content(&mut out).and_then(|()| out.flush())
        };
        let written = match &self.stream {
            Some(stream) => fill(stream),
            None => self.draft().and_then(|draft| {
                fill(draft.as_file())?;
                draft.as_file().sync_all()?;
                draft.persist(&self.path).map(drop).map_err(|failure| failure.error)
            }),
        };
        written.map_err(|error| {
            anyhow!("cannot write {}: {error}; make room there, or name another file", self.name)
        })
    }
}
