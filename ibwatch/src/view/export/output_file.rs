//! A file that appears whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use tempfile::NamedTempFile;

pub struct OutputFile {
    /// Such as "the report job.html".
    name: String,
    path: PathBuf,
    /// A device or a pipe, which must not be replaced.
    stream: Option<File>,
}

impl OutputFile {
    /// Tries what [`Self::write`] will do, so that a long run does not end in vain.
    pub fn prepare(given: &Path, noun: &str, others: &[PathBuf]) -> Result<Self> {
        let name = format!("the {noun} {}", given.display().to_string().escape_debug());
        let resolved = |path: &Path| {
            fs::canonicalize(path).or_else(|_| std::path::absolute(path)).unwrap_or(path.to_owned())
        };
        let mut file = Self { name, path: resolved(given), stream: None };
        let is_capture =
            |extension: &str| ["pcap", "pcapng", "cap", "gz", "zst", "xz", "bz2", "lz4"].contains(&extension);
        // `--html *.pcap` would otherwise destroy the first of them.
        if others.iter().any(|other| resolved(other) == file.path)
            || file.path.exists()
                && file.path.extension().and_then(|extension| extension.to_str()).is_some_and(is_capture)
        {
            return Err(anyhow!(
                "cannot write {}: it would replace a capture or another file of this run; give it a name of its own",
                file.name
            ));
        }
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

    fn draft(&self) -> io::Result<NamedTempFile> {
        let permissions =
            fs::metadata(&self.path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
        tempfile::Builder::new()
            .prefix(".ibwatch")
            .permissions(permissions)
            .tempfile_in(self.path.parent().unwrap_or(&self.path))
    }

    pub fn write(&self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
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
