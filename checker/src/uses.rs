//! What operations do with memory.

use std::fmt;
use std::rc::Rc;

use rewarp_api::check::{Ranges, Touch};
use rewarp_schema::device::Operation;
use rewarp_schema::{EventIndex, OperationId, StreamId};

use crate::draft::{Place, Remark};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    Kernel,
    Copy,
    Fill,
    Allocation,
    Free,
}

/// Memory that one copy, or one instruction of a kernel, read or wrote.
pub struct Use {
    pub place: Place,
    pub user: User,
    pub writes: bool,
    pub atomic: bool,
    pub bytes: Ranges,
}

/// A use, with the operation that made it.
pub struct OperationUse {
    pub used: Use,
    pub operation: OperationId,
    pub stream: StreamId,
    pub submitted: EventIndex,
}

impl Use {
    pub fn by(self, operation: &Operation) -> Rc<OperationUse> {
        Rc::new(OperationUse {
            used: self,
            operation: operation.id,
            stream: operation.stream,
            submitted: operation.submitted,
        })
    }

    pub fn remark(&self) -> Remark {
        self.place.clone().remark(self.to_string())
    }
}

impl From<Touch> for Use {
    fn from(Touch { spot, writes, atomic, bytes }: Touch) -> Self {
        Use { place: Place::Device(spot), user: User::Kernel, writes, atomic, bytes }
    }
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = if self.writes { "write" } else { "read" };
        match self.user {
            User::Kernel => write!(f, "a kernel's {access}"),
            User::Copy => write!(f, "a copy's {access}"),
            User::Fill => write!(f, "a fill's {access}"),
            User::Allocation => write!(f, "the allocation"),
            User::Free => write!(f, "the free"),
        }
    }
}
