//! The files and pipes that the user has named.

use std::{
    collections::BTreeSet,
    fs::{File, Metadata},
    io::{self, BufReader, IsTerminal, Read},
    os::{
        fd::AsFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use indicatif::ProgressBar;
use walkdir::{DirEntry, WalkDir};

use super::frames::Frames;

/// Further files are opened anew for each read, so that thousands take no more descriptors.
const DESCRIPTOR_LIMIT: usize = 32;
const FILE_LIMIT: usize = 16_384;
const READ_SIZE: usize = 128 << 10;
const READ_SIZE_AMONG_MANY: usize = 16 << 10;
const CHECK_ACCESS: &str = "check the path, and that you may read the file";

#[derive(Clone)]
pub struct CaptureFile {
    /// Fit to be printed.
    pub name: String,
    pub size: u64,
    /// A pipe or the like, which may be live, and can be read only once.
    pub is_stream: bool,
    path: PathBuf,
    /// It stays readable when privileges have been dropped.
    descriptor: Option<Arc<File>>,
    read_size: usize,
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".to_owned()
    } else {
        path.display().to_string().escape_debug().to_string()
    }
}

/// A folder stands for the files in it, at any depth, but for the run's own `outputs`. Each error is a whole message.
pub fn open_all(paths: &[PathBuf], outputs: &[&PathBuf]) -> Vec<Result<CaptureFile, String>> {
    let mut found: Vec<_> =
        paths.iter().flat_map(|path| files_at(path, outputs)).take(FILE_LIMIT + 1).collect();
    if let Some(Ok(path)) = found.get(FILE_LIMIT) {
        found[FILE_LIMIT] = Err(format!(
            "cannot read {} and those after it: at most {FILE_LIMIT} files are merged; name fewer",
            name_of(path)
        ));
    }
    (0..).zip(found).map(|(index, path)| CaptureFile::open(&path?, index)).collect()
}

/// The path itself, unless it is a folder with something in it.
fn files_at(path: &Path, outputs: &[&PathBuf]) -> Vec<Result<PathBuf, String>> {
    let file = |entry: walkdir::Result<DirEntry>| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) if entry.file_type().is_file() => Some(Ok(entry.into_path())),
        Ok(entry) => Some(Err(format!(
            "cannot read {}: it is a pipe or a device; name it alone, or save it to a file",
            name_of(entry.path())
        ))),
        // What a link to a folder above it leads to is read anyway.
        Err(error) => error.io_error().map(|cause| {
            Err(format!("cannot read {}: {cause}; {CHECK_ACCESS}", name_of(error.path().unwrap_or(path))))
        }),
    };
    if path == Path::new("-") || !path.is_dir() {
        return vec![Ok(path.to_owned())];
    }
    // A link such as `latest.pcap` is no second capture.
    let identity = |file: Metadata| (file.dev(), file.ino());
    let mut seen: BTreeSet<_> =
        outputs.iter().filter_map(|output| output.metadata().ok()).map(identity).collect();
    let is_new = |entry: &DirEntry| entry.metadata().ok().is_none_or(|file| seen.insert(identity(file)));
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_new);
    let files: Vec<_> = entries.filter_map(file).take(FILE_LIMIT + 1).collect();
    if files.is_empty() { vec![Ok(path.to_owned())] } else { files }
}

impl CaptureFile {
    pub fn open(path: &Path, index: usize) -> Result<Self, String> {
        let name = name_of(path);
        let is_standard_input = path == Path::new("-");
        let file = if is_standard_input {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let (metadata, file) = file
            .and_then(|file| Ok((file.metadata()?, file)))
            .map_err(|error| format!("cannot read {name}: {error}; {CHECK_ACCESS}"))?;
        if metadata.is_dir() {
            return Err(format!(
                "cannot read {name}: it is a folder; name a capture, or for --read a folder that has some"
            ));
        }
        if file.is_terminal() {
            return Err(format!(
                "cannot read {name}: it is a terminal; pipe a capture in, as in `tcpdump -i mlx5_0 -w - | ibwatch --read -`"
            ));
        }
        let is_among_the_first = index < DESCRIPTOR_LIMIT;
        Ok(Self {
            name,
            size: metadata.len(),
            is_stream: !metadata.is_file(),
            path: path.to_owned(),
            descriptor: (is_among_the_first || is_standard_input).then(|| Arc::new(file)),
            read_size: if is_among_the_first { READ_SIZE } else { READ_SIZE_AMONG_MANY },
        })
    }

    /// From the start.
    pub fn frames(&self, progress: &ProgressBar) -> Result<Frames, String> {
        let input = progress.wrap_read(Position { file: self.clone(), offset: 0 });
        Frames::new(BufReader::with_capacity(READ_SIZE_AMONG_MANY, input), self.read_size)
    }
}

struct Position {
    file: CaptureFile,
    offset: u64,
}

impl Read for Position {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match self.file.descriptor.as_deref() {
            Some(mut stream) if self.file.is_stream => stream.read(buffer),
            Some(file) => file.read_at(buffer, self.offset),
            None => File::open(&self.file.path)?.read_at(buffer, self.offset),
        }?;
        self.offset += length as u64;
        Ok(length)
    }
}
