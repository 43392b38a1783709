//! Files that users give us, and files that we write for them.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use lazaret_core::text::byte_size;
use lazaret_core::{Error, Result};
use tempfile::NamedTempFile;

const LARGEST_SETTINGS_FILE: u64 = 256 << 20;

pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::input(format!("cannot read {}: {cause}", path.display()))
}

pub(crate) fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::input(format!("cannot write {}: {cause}", path.display()))
}

/// UTF-8, from UTF-8 or from the UTF-16 that Windows tools write.
pub(crate) fn as_text(file: impl Read) -> impl io::BufRead {
    BufReader::with_capacity(
        1 << 16,
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file),
    )
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).map_err(unreadable(path))?;
    let mut bytes = Vec::new();
    let stated = file.metadata().map_or(0, |metadata| metadata.len());
    if stated <= LARGEST_SETTINGS_FILE {
        file.take(LARGEST_SETTINGS_FILE + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
    }
    match stated.max(bytes.len() as u64) > LARGEST_SETTINGS_FILE {
        true => Err(Error::input(format!(
            "{} is over the limit of {}; is it the right file?",
            path.display(),
            byte_size(LARGEST_SETTINGS_FILE)
        ))),
        false => Ok(bytes),
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    io::read_to_string(as_text(&read_bytes(path)?[..]))
        .map_err(|_| Error::input(format!("{} is not UTF-8 text; save it as UTF-8", path.display())))
}

/// A file that only its owner can read, and that appears whole or not at all.
pub(crate) struct Output {
    path: PathBuf,
    writer: BufWriter<File>,
    /// `None` for a pipe or a device, which is written in place.
    draft: Option<tempfile::TempPath>,
}

impl Output {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(unwritable(path))?;
        let (file, draft) = match fs::metadata(&path) {
            Ok(existing) if !existing.is_file() => {
                (File::options().write(true).open(&path).map_err(unwritable(&path))?, None)
            }
            _ => {
                let draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))
                    .map_err(|cause| unwritable(&path)(cause.kind().into()))?;
                let (file, draft) = draft.into_parts();
                (file, Some(draft))
            }
        };
        Ok(Self { path, writer: BufWriter::with_capacity(1 << 18, file), draft })
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let mut finished = self.writer.flush();
        if let Some(draft) = self.draft {
            finished = finished
                .and_then(|()| self.writer.get_ref().sync_all())
                .and_then(|()| Ok(draft.persist(&self.path)?));
        }
        finished.map_err(unwritable(&self.path))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
