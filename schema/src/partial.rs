//! Large mapped files, of which a trace holds only the pages that the run touched.
//!
//! Such a *partial* file comes with a [`Proof`], by which a debugger can tell that a local file is the same one, and
//! take the other pages from there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::frame::Stream;
use crate::generated::common_capnp::stored_file::{self, partial::proof};
use crate::message::Message;
use crate::output::Output;
use crate::store::ChunkStore;
use crate::{Blob, Error, StoredFile};

/// Names a [`PartialFile`] within one trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileNumber(pub u32);

/// A large mapped file, without its pages. The path is the recorded machine's, and is not to be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartialFile {
    pub number: FileNumber,
    pub path: PathBuf,
    pub len: u64,
    pub proof: Option<Proof>,
}

/// How a local file can be shown to be the one that was recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// A hash of the file's contents.
    Hash(Vec<u8>),
    /// Random bytes that the recording machine keeps for that very file, until it changes.
    Token(Vec<u8>),
}

/// A run of pages of a [`PartialFile`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilePages {
    pub number: FileNumber,
    pub offset: u64,
    pub contents: Blob,
}

/// A message of the stream of mapped files.
pub(crate) enum FileRecord {
    Whole(StoredFile),
    Partial(PartialFile),
    Pages(FilePages),
}

/// Adds partial files to a trace, from any thread.
///
/// Their pages are found only after the program has touched them. So that every prefix of the trace replays, host
/// events are held back from the file until a search that began after them has ended.
pub struct PageWriter {
    pub(crate) output: Arc<Output>,
    pub(crate) chunks: Arc<ChunkStore>,
}

impl PageWriter {
    pub fn file(&self, file: PartialFile) -> Result<(), Error> {
        self.output.message(Stream::Files, &FileRecord::Partial(file))
    }

    pub fn pages(&self, number: FileNumber, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut contents = Blob::default();
        self.chunks.store_onto(&mut contents, bytes)?;
        self.output.message(Stream::Files, &FileRecord::Pages(FilePages { number, offset, contents }))
    }

    /// From now on, host events reach the file only through [`PageWriter::commit`].
    pub fn hold_events(&self) {
        self.output.hold_events();
    }

    /// Has `search` store the pages that the events so far need, and then writes those events. Only one thread at a
    /// time may call this.
    pub fn commit(&self, search: impl FnOnce()) -> Result<(), Error> {
        let frames = self.output.seal_held_events();
        search();
        self.output.release_events(frames)
    }

    /// The caller is to make only one in this many of its regular commits, so that a long trace stays within the limit
    /// on frames.
    pub fn commit_spacing(&self) -> u32 {
        self.output.flush_spacing()
    }

    /// Lets all events through to the file. Call it once all pages have been stored.
    pub fn stop_holding_events(&self) {
        self.output.stop_holding_events();
    }
}

impl Message for FileRecord {
    type Schema = stored_file::Owned;

    fn write(&self, mut to: stored_file::Builder<'_>) {
        match self {
            FileRecord::Whole(file) => file.write(to),
            FileRecord::Partial(file) => {
                to.set_path(file.path.as_os_str().as_bytes());
                let mut to = to.init_partial();
                to.set_number(file.number.0);
                to.set_len(file.len);
                let mut to = to.init_proof();
                match &file.proof {
                    None => to.set_none(()),
                    Some(Proof::Hash(hash)) => to.set_hash(hash),
                    Some(Proof::Token(token)) => to.set_token(token),
                }
            }
            FileRecord::Pages(pages) => {
                pages.contents.write(to.reborrow().init_contents());
                let mut to = to.init_pages();
                to.set_number(pages.number.0);
                to.set_offset(pages.offset);
            }
        }
    }

    fn read(from: stored_file::Reader<'_>) -> Result<Self, Error> {
        Ok(match from.which()? {
            stored_file::Whole(()) => FileRecord::Whole(StoredFile::read(from)?),
            stored_file::Partial(file) => FileRecord::Partial(PartialFile {
                number: FileNumber(file.get_number()),
                path: OsStr::from_bytes(from.get_path()?).into(),
                len: file.get_len(),
                proof: match file.get_proof().which()? {
                    proof::None(()) => None,
                    proof::Hash(hash) => Some(Proof::Hash(hash?.to_vec())),
                    proof::Token(token) => Some(Proof::Token(token?.to_vec())),
                },
            }),
            stored_file::Pages(pages) => FileRecord::Pages(FilePages {
                number: FileNumber(pages.get_number()),
                offset: pages.get_offset(),
                contents: Blob::read(from.get_contents()?)?,
            }),
        })
    }
}
