//! The contents of a communicator's *unique id*: where the ranks meet, and the secret that admits them.
//!
//! One rank asks for the id, and the program itself passes it to the others.

use std::io;
use std::net::SocketAddr;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_schema::CommunicatorId;

pub const ID_BYTES: usize = 128;

/// Tells these ids from those of a vendor's library.
const MAGIC: &[u8] = b"rewarp id 1";

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Secret([u8; blake3::KEY_LEN]);

impl Secret {
    pub fn fresh() -> io::Result<Self> {
        let mut bytes = [0; blake3::KEY_LEN];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(bytes))
    }

    /// What the side that connects shows.
    pub fn knock(&self) -> blake3::Hash {
        blake3::keyed_hash(&self.0, b"knock")
    }

    /// What the other side answers. It cannot be worked out from the knock.
    pub fn welcome(&self) -> blake3::Hash {
        blake3::keyed_hash(&self.0, b"welcome")
    }
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Invitation {
    pub(crate) secret: Secret,
    pub(crate) address: SocketAddr,
}

impl Invitation {
    pub fn to_id(&self) -> io::Result<Vec<u8>> {
        let mut id = MAGIC.to_vec();
        self.serialize(&mut id)?;
        id.resize(ID_BYTES, 0);
        Ok(id)
    }

    /// `None` unless a recorder has made `id`.
    pub fn from_id(id: &[u8]) -> Option<Self> {
        Self::deserialize(&mut id.strip_prefix(MAGIC)?).ok()
    }
}

/// The name by which traces know the communicator that was made from these bytes.
pub fn communicator_of(origin: &[u8]) -> CommunicatorId {
    let hash = blake3::hash(origin);
    CommunicatorId(u64::from_le_bytes(std::array::from_fn(|place| hash.as_bytes()[place])))
}
