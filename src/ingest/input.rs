//! From paths to text: folders, standard input, gzip and byte-order marks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use xxhash_rust::xxh3::Xxh3;

use crate::model::error::AtPath;
use crate::model::{Error, Result};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Each folder becomes the files in and below it, by name, leaving out hidden ones.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let (before, walk) = (files.len(), walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name());
        for entry in walk
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let entry = entry.map_err(io::Error::other).at_path(path)?;
            files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        }
        if files.len() == before {
            return Err(Error::input(
                format!("{} has no files in it", path.display()),
                "name the folder that holds the records",
            ));
        }
    }
    Ok(files)
}

pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    Ok(if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).at_path(path)?) })
}

pub fn decode<'a>(input: impl Read + 'a) -> Result<impl Read + 'a> {
    let mut input = BufReader::new(input);
    let plain: Box<dyn Read + 'a> =
        if input.fill_buf()?.starts_with(&GZIP_MAGIC) { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain))
}

/// A file's text, plain or gzipped; `-` is standard input.
pub fn open_text(path: &Path) -> Result<impl Read + use<>> {
    decode(open(path)?)
}

/// Names the source in an error from reading it.
pub fn explain(error: Error, name: &str) -> Error {
    match error {
        Error::Io(error)
            if matches!(
                error.kind(),
                io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData
            ) =>
        {
            Error::input(
                format!("{name}: the gzip stream is cut off or damaged ({error})"),
                "copy or export the file again; nothing was loaded",
            )
        }
        Error::Io(source) => Error::File { path: name.into(), source },
        other => other,
    }
}

/// Takes the checksum of what passes through.
pub struct Hashed<R> {
    input: R,
    hash: Xxh3,
}

impl<R> Hashed<R> {
    pub fn new(input: R) -> Self {
        Self { input, hash: Xxh3::new() }
    }

    /// As `xxhsum -H128` prints it.
    pub fn checksum(&self) -> String {
        format!("{:032x}", self.hash.digest128())
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
