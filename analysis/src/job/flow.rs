//! Maps a byte of a collective's result back to the ranks, and the offset in their buffers, that it came from.

use std::ops::Range;

use rewarp_schema::device::{Collective, Pattern};

/// From the start of a call's buffer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offset(pub u64);

/// The ranks that have a part in the byte that `call` receives at `offset`, and where in their buffers that part lies.
pub fn contributors(call: &Collective, Offset(offset): Offset) -> Option<(Range<u32>, Offset)> {
    let Collective { signature, seat, .. } = *call;
    let share = signature.share_bytes();
    let owner = u32::try_from(offset.checked_div(share)?).ok().filter(|&it| it < seat.size)?;
    let within = offset % share;
    let in_own_share = share.checked_mul(seat.rank.into())?.checked_add(within)?;
    let only = |rank: u32| rank..rank + 1;
    let (ranks, offset) = match signature.pattern {
        Pattern::AllReduce | Pattern::Reduce => (0..seat.size, within),
        Pattern::ReduceScatter => (0..seat.size, in_own_share),
        Pattern::Broadcast | Pattern::Receive => (only(signature.peer), within),
        Pattern::Scatter => (only(signature.peer), in_own_share),
        Pattern::AllGather | Pattern::Gather => (only(owner), within),
        Pattern::AllToAll => (only(owner), in_own_share),
        Pattern::Send | Pattern::Join | Pattern::Split | Pattern::Leave | Pattern::Abort => return None,
    };
    Some((ranks, Offset(offset)))
}
