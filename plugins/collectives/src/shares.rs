//! Computes a collective's result from what all ranks have given, and cuts out each rank's share of it.
//!
//! It first checks that the ranks have asked for the same collective.

use rewarp_device::peers::Trouble;
use rewarp_schema::device::{Collective, Pattern, Reduction, Seat, Signature};

use crate::endpoint::Message;
use crate::reduce::reduce;

pub struct Shares {
    signature: Signature,
    size: u32,
    /// What each rank has given. After a reduction, this holds only the result.
    contributions: Vec<Vec<u8>>,
}

/// The error for two ranks that ask for different things. Each side is a rank and its signature.
pub fn mismatch(sides: [(u32, Signature); 2]) -> Trouble {
    let [one, other] = sides.map(|(rank, it)| format!("rank {rank} calls {:?}({it})", it.pattern));
    Trouble::Mismatch(format!("{one}, and {other}; `rewarp check` on the job's traces gives their lines"))
}

/// Whether two ranks' calls match. Where data is only moved, its type does not matter.
fn fit(one: &Signature, other: &Signature) -> bool {
    let is_same_move = one.reduction == Reduction::None
        && one.pattern == other.pattern
        && one.peer == other.peer
        && one.share_bytes() == other.share_bytes();
    is_same_move || one == other
}

impl Shares {
    /// `messages` are in the order of the ranks. All are there, unless one is a failure.
    pub fn of(call: &Collective, messages: Vec<Message>) -> Result<Self, Trouble> {
        let Collective { signature, seat, .. } = *call;
        let mut contributions = Vec::new();
        for (rank, message) in (0..).zip(messages) {
            let bytes = message.body?;
            let is_whole = bytes.len() as u64 == signature.sent_bytes(Seat { rank, ..seat });
            if !is_whole || !fit(&signature, &message.signature) {
                return Err(mismatch([(seat.rank, signature), (rank, message.signature)]));
            }
            contributions.push(bytes);
        }
        if signature.reduction != Reduction::None {
            contributions = vec![reduce(&signature, contributions)];
        }
        Ok(Self { signature, size: seat.size, contributions })
    }

    pub fn for_rank(&self, rank: u32) -> Vec<u8> {
        if self.signature.received(Seat { rank, size: self.size }) == 0 {
            return Vec::new();
        }
        // A broadcast or a scatter has one contribution that is not empty, and so has a reduction.
        let mut pieces =
            Vec::from_iter(self.contributions.iter().map(Vec::as_slice).filter(|it| !it.is_empty()));
        if matches!(self.signature.pattern, Pattern::ReduceScatter | Pattern::AllToAll | Pattern::Scatter) {
            let len = self.signature.share_bytes() as usize;
            for piece in &mut pieces {
                *piece = &piece[rank as usize * len..][..len];
            }
        }
        pieces.concat()
    }
}
