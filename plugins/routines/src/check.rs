//! The checks for a library's call, which go by the memory that its routine has used.
//!
//! A routine has no instructions to check. But it notes each operand that it reads and writes, which is enough to
//! find overruns, unwritten inputs and new NaNs.

use std::ops::Range;

use rewarp_api::DeviceMemory;
use rewarp_api::check::{
    Access, AccessKind, Circumstances, Effect, Kind, Knowledge, Mistake, Ranges, Remark, Spot,
};
use rewarp_api::isa::{FaultKind, Space};
use rewarp_schema::DeviceAddr;

use crate::memory::{Error, Memory, Use};
use crate::operand::Buffer;

/// The most infinities that are remembered for one of a call's results.
const MOST_INFINITIES: usize = 1 << 16;
/// Memory is searched in pieces of so many bytes.
const PIECE: usize = 1 << 16;

/// A call that has run with [`Memory::observed`].
pub struct Run<'a> {
    pub function: &'a str,
    pub spot: Spot,
    pub before: &'a DeviceMemory,
    pub after: &'a Memory,
}

fn access(buffer: Buffer, writes: bool, address: DeviceAddr) -> Access {
    let kind = if writes { AccessKind::Write } else { AccessKind::Read };
    Access {
        kind,
        address,
        size: buffer.element.bytes() as u32,
        base: buffer.argument.or(Some(buffer.address)),
    }
}

impl Error {
    pub fn fault_kind(&self) -> FaultKind {
        match self {
            Error::OutOfBounds { .. } | Error::ReadOnly { .. } | Error::BadIndex { .. } => {
                FaultKind::IllegalAddress
            }
            Error::Misaligned { .. } => FaultKind::Misaligned,
            Error::TooLarge | Error::Unavailable(_) => FaultKind::Unsupported,
        }
    }
}

/// The addresses of the first `most` numbers of `used` for which `is_wanted` holds.
pub fn search(memory: &DeviceMemory, used: &Use, is_wanted: fn(f64) -> bool, most: usize) -> Vec<DeviceAddr> {
    let format = used.buffer.element.format;
    let mut found = Vec::new();
    if format.is_integer() {
        return found;
    }
    let mut bytes = vec![0; PIECE];
    let mut values: Vec<f64> = Vec::new();
    for Range { mut start, end } in used.bytes.iter() {
        while start < end && found.len() < most {
            let len =
                memory.read_allocated(DeviceAddr(start), &mut bytes[..PIECE.min((end - start) as usize)]);
            if len == 0 {
                break;
            }
            values.clear();
            format.decode(&bytes[..len], &mut values);
            let wanted =
                values.iter().zip((start..).step_by(format.bytes())).filter(|(value, _)| is_wanted(**value));
            found.extend(wanted.map(|(_, at)| DeviceAddr(at)));
            start += len as u64;
        }
    }
    found.truncate(most);
    found
}

impl Run<'_> {
    fn uses(&self, writes: bool) -> impl Iterator<Item = &Use> {
        self.after.uses().iter().filter(move |used| used.writes == writes)
    }

    fn mistake(&self, kind: Kind, message: String, spots: Vec<Remark>, access: Option<Access>) -> Mistake {
        let circumstances = Circumstances { memory: Some(Space::Global), ..Circumstances::default() };
        let mut threads = Ranges::default();
        threads.insert(0..1);
        Mistake { kind, message, spots, access, circumstances, threads }
    }

    /// The finding for a routine's fault, or `None` if the fault is not the program's mistake.
    pub fn fault(&self, error: &Error) -> Option<Mistake> {
        let (kind, access) = match *error {
            Error::OutOfBounds { buffer, writes, outside, .. } => {
                (Kind::OutOfBounds, Some(access(buffer, writes, outside)))
            }
            Error::ReadOnly { buffer } => (Kind::OutOfBounds, Some(access(buffer, true, buffer.address))),
            Error::BadIndex { .. } => (Kind::OutOfBounds, None),
            Error::Misaligned { buffer, writes } => {
                (Kind::Misaligned, Some(access(buffer, writes, buffer.address)))
            }
            Error::TooLarge | Error::Unavailable(_) => return None,
        };
        let spots = vec![self.spot.clone().remark("the call")];
        Some(self.mistake(kind, format!("`{}` {error}", self.function), spots, access))
    }

    /// Finds the operands that begin at the start of one of the sub-buffers `parts`, and go beyond its end.
    pub fn overruns(&self, parts: &[Range<DeviceAddr>]) -> Vec<Mistake> {
        let overrun = |used: &Use| {
            let part = parts.iter().find(|part| Some(part.start) == used.buffer.argument)?;
            let beyond = used.bytes.within(part.end.0..u64::MAX).last()?;
            let len = part.end.0 - part.start.0;
            let verb = if used.writes { "writes" } else { "reads" };
            let message = format!(
                "`{}` {verb} `{}` beyond the end of a sub-buffer, which has {len} bytes",
                self.function, used.buffer.name
            );
            let access = access(used.buffer, used.writes, DeviceAddr(beyond.start));
            Some(self.mistake(
                Kind::OutOfBounds,
                message,
                vec![self.spot.clone().remark("the call")],
                Some(access),
            ))
        };
        self.after.uses().iter().filter_map(overrun).collect()
    }

    /// Finds the inputs that nothing has written. Each is a mistake, since a routine reads only what affects its
    /// result.
    pub fn unwritten_inputs(&self, known: &Knowledge) -> Vec<Mistake> {
        let mut mistakes = Vec::new();
        for used in self.uses(false) {
            let Some(mut bytes) = used.bytes.iter().find(|bytes| !known.written.covers(bytes.clone())) else {
                continue;
            };
            if let Some(first) =
                known.written.within(bytes.clone()).last().filter(|it| it.start == bytes.start)
            {
                bytes.start = first.end;
            }
            let message =
                format!("`{}` reads `{}` before anything has written it", self.function, used.buffer.name);
            let read = access(used.buffer, false, DeviceAddr(bytes.start));
            let spots = vec![self.spot.clone().remark("the read")];
            let mut mistake = self.mistake(Kind::Uninitialized, message, spots, Some(read));
            mistake.circumstances.effect = Some(Effect::Store);
            mistakes.push(mistake);
        }
        mistakes
    }

    /// Where an infinity among the inputs was made.
    fn overflow(&self, known: &Knowledge) -> Option<Spot> {
        let mut inputs = self.uses(false).flat_map(|used| used.bytes.iter());
        inputs.find_map(|bytes| Some(known.infinities_in(bytes).next()?.1.clone()))
    }

    /// Finds a NaN in a result, if there is none in the inputs.
    pub fn new_nan(&self, known: &Knowledge) -> Option<Mistake> {
        let holds = |memory, used, is_wanted| !search(memory, used, is_wanted, 1).is_empty();
        let output = self.uses(true).find(|used| holds(&self.after.device, used, f64::is_nan))?;
        if self.uses(false).any(|used| holds(self.before, used, f64::is_nan)) {
            return None;
        }
        let source = match self.uses(false).find(|used| holds(self.before, used, f64::is_infinite)) {
            Some(input) => format!("an infinity in `{}`", input.buffer.name),
            None => "numbers".into(),
        };
        let mut spots = vec![self.spot.clone().remark("the NaN is made")];
        spots.extend(self.overflow(known).map(|spot| spot.remark("the result became infinite")));
        let message = format!("`{}` makes a NaN in `{}` from {source}", self.function, output.buffer.name);
        Some(self.mistake(Kind::Nan, message, spots, None))
    }

    /// Brings `known` up to the end of the call.
    pub fn learn(&self, known: &mut Knowledge) {
        let origin = self.overflow(known).unwrap_or_else(|| self.spot.clone());
        for used in self.uses(true) {
            for bytes in used.bytes.iter() {
                known.written.insert(bytes.clone());
                let overwritten = DeviceAddr(bytes.start)..DeviceAddr(bytes.end);
                known.infinities.extract_if(overwritten, |_, _| true).for_each(drop);
            }
            let infinities = search(&self.after.device, used, f64::is_infinite, MOST_INFINITIES);
            known.infinities.extend(infinities.into_iter().map(|at| (at, origin.clone())));
        }
    }
}
