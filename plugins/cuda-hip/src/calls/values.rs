//! Streams that wait for a word of memory to have some value, and batches of such waits and of writes.

use rewarp_device::Job;

use super::copies::Form;
use super::regions::row;
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::structures::memory::StreamMemOp;

/// The values of `CUstreamWaitValue_flags`.
const AT_LEAST: u32 = 0;
const EQUAL: u32 = 1;
const AND: u32 = 2;
const NOR: u32 = 3;
/// It asks that other devices' writes be seen, as they always are here.
const FLUSH: u32 = 1 << 30;

/// The values of `CUstreamBatchMemOpType`.
const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const FLUSH_REMOTE_WRITES: u32 = 3;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;
const MOST_IN_BATCH: u32 = 255;

/// What a stream waits for: that the word of `bytes` bytes at `at` compares with `value` as `flags` say.
#[derive(Clone, Copy)]
pub struct Condition {
    pub at: u64,
    pub bytes: u64,
    pub value: u64,
    pub flags: u32,
    /// The bits of the word that count, which only HIP gives. With a mask, "at least" does not wrap around.
    pub mask: Option<u64>,
}

calls! { c;
    Context cuStreamWaitValue32(stream: u64, at: u64, value: u64, flags: u32) =>
        c.wait_for_value(stream, Condition { at, bytes: 4, value, flags, mask: None });
    Context cuStreamWaitValue64(stream: u64, at: u64, value: u64, flags: u32) =>
        c.wait_for_value(stream, Condition { at, bytes: 8, value, flags, mask: None });
    Context cuStreamBatchMemOp(stream: u64, count: u32, list: u64, flags: u32) => {
        ensure(count <= MOST_IN_BATCH && flags == 0, Code::InvalidValue)?;
        c.call.array(list, count.into())?.into_iter().try_for_each(|it| c.batched(stream, it))
    };
}

impl Condition {
    fn is_met_by(&self, word: u64) -> bool {
        // At the top of 64 bits, both widths wrap and have their sign alike.
        let unused = u64::BITS - u8::BITS * self.bytes as u32;
        let mask = self.mask.unwrap_or(u64::MAX) << unused;
        let word = word << unused & mask;
        let value = self.value << unused;
        match self.flags & !FLUSH {
            AT_LEAST if self.mask.is_some() => word >= value,
            AT_LEAST => word.wrapping_sub(value).cast_signed() >= 0,
            EQUAL => word == value,
            AND => word & value != 0,
            _ => !(word | value) & mask != 0,
        }
    }
}

impl Cx<'_, '_> {
    pub fn wait_for_value(&mut self, stream: u64, condition: Condition) -> Result {
        ensure(
            condition.flags & !FLUSH <= NOR && condition.at.is_multiple_of(condition.bytes),
            Code::InvalidValue,
        )?;
        let word = row(condition.at, condition.bytes);
        self.check_region(&word)?;
        let stream = self.stream(stream)?;
        if self.is_capturing(stream) {
            return unsupported("in a capture");
        }
        let gate = self.submit(stream, Job::Gate, Vec::new())?;
        let (device, host) = self.device()?;
        Ok(device.open_gate_when(host, gate, word, move |word| condition.is_met_by(word))?)
    }

    fn batched(
        &mut self,
        stream: u64,
        StreamMemOp { operation, at, value, flags, .. }: StreamMemOp,
    ) -> Result {
        let bytes = if matches!(operation, WAIT_32 | WRITE_32) { 4 } else { 8 };
        match operation {
            WAIT_32 | WAIT_64 => {
                self.wait_for_value(stream, Condition { at, bytes, value, flags, mask: None })
            }
            WRITE_32 | WRITE_64 => {
                self.fill(row(at, 1), &value.to_le_bytes()[..bytes as usize], Form::Async(stream))
            }
            FLUSH_REMOTE_WRITES | BARRIER => Ok(()),
            _ => Err(Code::InvalidValue.into()),
        }
    }
}
