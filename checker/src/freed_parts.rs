//! Tells the use of a freed part of a buffer from an overrun. A launch is given such a part as an empty one.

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
