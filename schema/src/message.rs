//! Turns events and records into Cap'n Proto messages, and back.
//!
//! [`Message`] is the trait that each stored type implements. Decoding is bounded in size and depth, since a trace
//! may be hostile.

use capnp::message::{self, ReaderOptions, ScratchSpaceHeapAllocator};
use capnp::traits::Owned;
use capnp::{Word, serialize};

use crate::{Error, limits};

/// A value that the trace stores as one message.
pub(crate) trait Message: Sized {
    type Schema: Owned;

    fn write(&self, to: <Self::Schema as Owned>::Builder<'_>);

    fn read(from: <Self::Schema as Owned>::Reader<'_>) -> Result<Self, Error>;
}

/// Appends `value` to `to`, in Cap'n Proto's stream framing.
pub(crate) fn encode<M: Message>(value: &M, to: &mut Vec<u8>) -> Result<(), Error> {
    // Most events fit here, which saves an allocation for each.
    let mut scratch = [capnp::word(0, 0, 0, 0, 0, 0, 0, 0); 64];
    let mut builder =
        message::Builder::new(ScratchSpaceHeapAllocator::new(Word::words_to_bytes_mut(&mut scratch)));
    value.write(builder.init_root());
    let size = serialize::compute_serialized_size_in_words(&builder) * size_of::<Word>();
    Error::check_limit("the size of a record", size as u64, limits::MESSAGE_BYTES as u64)?;
    Ok(serialize::write_message(to, &builder)?)
}

/// Reads the message at the start of `bytes`, which must be aligned to a word.
pub(crate) fn decode<M: Message>(mut bytes: &[u8]) -> Result<M, Error> {
    // Pointers may alias, so a small message could otherwise decode to a huge value.
    let traversal_limit_in_words = Some(4 * bytes.len() / size_of::<Word>() + 64);
    let options = ReaderOptions { traversal_limit_in_words, nesting_limit: limits::NESTING };
    M::read(serialize::read_message_from_flat_slice_no_alloc(&mut bytes, options)?.get_root()?)
}

/// Where each message in `bytes` ends.
pub(crate) fn boundaries(bytes: &[u8]) -> Result<Vec<usize>, Error> {
    let options = ReaderOptions {
        traversal_limit_in_words: Some(limits::MESSAGE_BYTES / size_of::<Word>()),
        nesting_limit: limits::NESTING,
    };
    let mut rest = bytes;
    let mut ends = Vec::new();
    while !rest.is_empty() {
        serialize::read_message_from_flat_slice_no_alloc(&mut rest, options)?;
        ends.push(bytes.len() - rest.len());
    }
    Ok(ends)
}

/// Fills a Cap'n Proto list of structures from a slice, with each item's own `write`.
macro_rules! write_list {
    ($builder:ident . $init:ident, $items:expr) => {{
        let items = $items;
        let mut list = $builder.reborrow().$init(items.len() as u32);
        for (i, item) in items.iter().enumerate() {
            item.write(list.reborrow().get(i as u32));
        }
    }};
}
pub(crate) use write_list;
