//! The envelope of small files that are replaced whole: magic, version, checksum, contents.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::damage;
use crate::runtime::disk::{Access, FileSystem, if_exists};

pub const FORMAT_VERSION: u32 = 1;
const HEADER_BYTES: usize = 12;

pub trait Stored: Serialize + DeserializeOwned {
    const MAGIC: [u8; 4];

    /// `None` if there is no such file.
    fn load(files: &dyn FileSystem, path: &Path) -> io::Result<Option<Self>> {
        let Some(file) = if_exists(files.open(path, Access::Read))? else {
            return Ok(None);
        };
        let bytes = file.read_all()?;
        let parts = bytes.split_at_checked(HEADER_BYTES);
        let Some(([magic, version, crc], body)) = parts.and_then(|(header, body)| {
            Some((<[[u8; 4]; 3]>::try_from(header.as_chunks().0).ok()?, body))
        }) else {
            return Err(damage(
                path,
                bytes.len() as u64,
                "it ends inside its header",
            ));
        };
        if magic != Self::MAGIC {
            return Err(damage(path, 0, "it does not begin with its magic number"));
        }
        let version = u32::from_be_bytes(version);
        if version != FORMAT_VERSION {
            return Err(io::Error::other(format!(
                "{} has format version {version} and this corelog reads {FORMAT_VERSION}; run \
                 the release that wrote it, or a later one",
                path.display()
            )));
        }
        if u32::from_be_bytes(crc) != crc32c::crc32c(body) {
            return Err(damage(
                path,
                HEADER_BYTES as u64,
                "the checksum does not match",
            ));
        }
        postcard::from_bytes(body)
            .map(Some)
            .map_err(|it| damage(path, HEADER_BYTES as u64, it))
    }

    /// Writes the file in place, without flushing it.
    fn write(&self, files: &dyn FileSystem, path: &Path) -> io::Result<()> {
        let header = [Self::MAGIC, FORMAT_VERSION.to_be_bytes(), [0; 4]].concat();
        let mut bytes = postcard::to_extend(self, header).map_err(io::Error::other)?;
        let crc = crc32c::crc32c(&bytes[HEADER_BYTES..]);
        bytes[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&crc.to_be_bytes());
        let file = files.open(path, Access::Write)?;
        file.write_at(&bytes, 0)?;
        file.set_size(bytes.len() as u64)
    }

    /// Replaces the file durably. A crash leaves the old one or the new one.
    fn replace(&self, files: &dyn FileSystem, path: &Path) -> io::Result<()> {
        let draft = path.with_added_extension("new");
        self.write(files, &draft)?;
        files.flush(std::slice::from_ref(&draft))?;
        files.rename(&draft, path)?;
        files.flush(&[path.parent().expect("a file is in a directory").into()])
    }
}
