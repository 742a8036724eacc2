//! Tells the use of a freed sub-buffer from an overrun.
//!
//! A framework's pool cuts tensors, or *parts*, out of one large buffer. A checked launch is told of a freed part as
//! an empty one, so any access to it first shows as out of bounds. This renames those mistakes.

use std::ops::Range;

use rewarp_api::check::{Kind, Mistake};
use rewarp_schema::DeviceAddr;

pub fn explain(mistakes: &mut [Mistake], parts: &[Range<DeviceAddr>]) {
    for mistake in mistakes.iter_mut().filter(|mistake| mistake.kind == Kind::OutOfBounds) {
        if let Some(access) = mistake.access
            && parts.iter().any(|part| part.is_empty() && Some(part.start) == access.base)
        {
            mistake.kind = Kind::UseAfterFree;
            mistake.message = format!("{access} is in a sub-buffer that has been freed");
        }
    }
}
