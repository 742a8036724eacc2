//! The records of collectives: what a rank asks of the other ranks of a communicator, and how far that has come.
//!
//! Each rank has a trace of its own. Calls are matched across traces by their communicator, their [`Channel`] and
//! their sequence number.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{CommunicatorId, EventIndex, OperationId};

/// Declares enumerations whose variants have the same names in the Cap'n Proto schema.
macro_rules! enumerations {
    ($($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $variant:ident,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
        pub enum $name { $($(#[$note])* $variant),* }

        impl From<$name> for crate::generated::collective_capnp::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }

        impl From<crate::generated::collective_capnp::$name> for $name {
            fn from(value: crate::generated::collective_capnp::$name) -> Self {
                match value { $(crate::generated::collective_capnp::$name::$variant => Self::$variant),* }
            }
        }
    )*};
}

enumerations! {
    /// Who sends to whom.
    Pattern {
        Join,
        /// All learn each other's colour and key.
        Split,
        Leave,
        Abort,
        AllReduce,
        Reduce,
        Broadcast,
        AllGather,
        ReduceScatter,
        AllToAll,
        Gather,
        Scatter,
        Send,
        Receive,
    }
    Datatype { I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, E4m3, E5m2, }
    Reduction {
        /// The pattern only moves data.
        None,
        Sum,
        Product,
        Maximum,
        Minimum,
        Average,
        /// Each rank first multiplies its values by a factor of its own.
        ScaledSum,
    }
}

impl Datatype {
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::E4m3 | Self::E5m2 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

impl Pattern {
    pub fn has_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter)
    }

    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }

    pub fn has_buffers(self) -> bool {
        !matches!(self, Self::Join | Self::Split | Self::Leave | Self::Abort)
    }
}

/// What the ranks of a collective must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Signature {
    pub pattern: Pattern,
    /// The number of elements in one rank's share.
    pub count: u64,
    pub datatype: Datatype,
    pub reduction: Reduction,
    /// The root, or the other end of a send or a receive. Otherwise 0.
    pub peer: u32,
}

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Seat {
    pub rank: u32,
    pub size: u32,
}

/// Calls that are numbered together, and are matched with those of other ranks by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Channel {
    Collectives,
    Pair {
        from: u32,
        to: u32,
    },
    /// Calls that need no other rank.
    Own(u32),
}

impl Signature {
    /// The signature of a pattern that moves no data, such as `Join`.
    pub fn bare(pattern: Pattern) -> Self {
        Self { pattern, count: 0, datatype: Datatype::U8, reduction: Reduction::None, peer: 0 }
    }

    pub fn share_bytes(&self) -> u64 {
        self.count.saturating_mul(self.datatype.bytes())
    }

    /// How many elements the rank gives.
    pub fn sent(&self, seat: Seat) -> u64 {
        let shares = match self.pattern {
            Pattern::Broadcast | Pattern::Scatter if seat.rank != self.peer => 0,
            Pattern::Receive => 0,
            Pattern::ReduceScatter | Pattern::AllToAll | Pattern::Scatter => seat.size,
            _ => 1,
        };
        self.count.saturating_mul(shares.into())
    }

    /// How many elements the rank gets.
    pub fn received(&self, seat: Seat) -> u64 {
        let shares = match self.pattern {
            Pattern::Reduce | Pattern::Gather if seat.rank != self.peer => 0,
            Pattern::Send => 0,
            Pattern::AllGather | Pattern::AllToAll | Pattern::Gather | Pattern::Split => seat.size,
            _ => 1,
        };
        self.count.saturating_mul(shares.into())
    }

    pub fn sent_bytes(&self, seat: Seat) -> u64 {
        self.sent(seat).saturating_mul(self.datatype.bytes())
    }

    pub fn received_bytes(&self, seat: Seat) -> u64 {
        self.received(seat).saturating_mul(self.datatype.bytes())
    }
}

/// Shows the signature as named arguments, such as `count=4, datatype=f32`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pattern, count, datatype, reduction, peer } = self;
        if !pattern.has_buffers() {
            return Ok(());
        }
        let mut text = format!("count={count}, datatype={datatype:?}");
        if *reduction != Reduction::None {
            text += &format!(", op={reduction:?}");
        }
        if pattern.has_root() {
            text += &format!(", root={peer}");
        } else if pattern.is_point_to_point() {
            text += &format!(", peer={peer}");
        }
        f.write_str(&text.to_lowercase())
    }
}

/// One rank's call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collective {
    pub communicator: CommunicatorId,
    pub seat: Seat,
    /// How many earlier calls this rank has made in the same [`Channel`].
    pub sequence: u64,
    pub function: String,
    /// The event of the call. In a group or a graph, the work is submitted at a later event.
    pub called: EventIndex,
    pub signature: Signature,
}

impl Collective {
    pub fn channel(&self) -> Channel {
        match self.signature.pattern {
            Pattern::Send => Channel::Pair { from: self.seat.rank, to: self.signature.peer },
            Pattern::Receive => Channel::Pair { from: self.signature.peer, to: self.seat.rank },
            Pattern::Leave | Pattern::Abort => Channel::Own(self.seat.rank),
            _ => Channel::Collectives,
        }
    }
}

/// How far an exchange with other ranks has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exchanged {
    pub operation: OperationId,
    /// Nanoseconds since 1970.
    pub time: u64,
    pub stage: ExchangeStage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExchangeStage {
    Submitted(Collective),
    /// The operation's turn in its stream has come, and it waits for the other ranks.
    Began,
    /// It has waited for a second, and goes on waiting.
    Overdue,
    /// The other ranks' data has arrived. It is stored as an input, which the operation's launch then delivers.
    Arrived,
    Failed(String),
}
