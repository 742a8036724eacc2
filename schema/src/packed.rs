//! A block of device records, compressed in memory, so that a reader can hold millions of them.

use capnp::Word;

use crate::{DeviceRecord, Error, message};

const FASTEST_LEVEL: i32 = 1;

pub struct PackedRecords {
    compressed: Box<[u8]>,
    raw_bytes: usize,
}

impl PackedRecords {
    pub fn new<'a>(records: impl IntoIterator<Item = &'a DeviceRecord>) -> Result<Self, Error> {
        let mut raw = Vec::new();
        for record in records {
            message::encode(record, &mut raw)?;
        }
        let compressed = zstd::bulk::compress(&raw, FASTEST_LEVEL).map_err(Error::Copy)?;
        Ok(Self { compressed: compressed.as_slice().into(), raw_bytes: raw.len() })
    }

    pub fn unpack(&self) -> Result<Vec<DeviceRecord>, Error> {
        let mut words = Word::allocate_zeroed_vec(self.raw_bytes / size_of::<Word>());
        let raw = Word::words_to_bytes_mut(&mut words);
        zstd::bulk::decompress_to_buffer(&self.compressed, raw).map_err(Error::Copy)?;
        let mut records = Vec::new();
        let mut start = 0;
        for end in message::boundaries(raw)? {
            records.push(message::decode(&raw[start..end])?);
            start = end;
        }
        Ok(records)
    }
}
