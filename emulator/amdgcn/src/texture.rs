//! Texture and surface objects, as the runtime lays them out and as image instructions find them.
//!
//! The first words of a [`TextureObject`] lead to the [`Texture`] that follows it.

use rewarp_api::DeviceMemory;
use rewarp_api::texture::{Channel, Texture};
use rewarp_schema::DeviceAddr;
use zerocopy::IntoBytes;

use crate::abi::TextureObject;

/// The fourth word of a descriptor is this plus the shape. No descriptor of a real buffer has these top bits.
const MARK: u32 = 0xf1ac_0000;

/// Which coordinates an image instruction takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Line,
    Plane,
    Volume,
    Lines,
    Planes,
    Cubes,
}

impl Shape {
    const ALL: [Shape; 6] = [Self::Line, Self::Plane, Self::Volume, Self::Lines, Self::Planes, Self::Cubes];

    /// The shape of an array with this extent, in which unused dimensions are 0.
    pub fn of([_, height, depth]: [u64; 3], is_layered: bool, is_cube: bool) -> Shape {
        match (height, depth) {
            _ if is_cube => Shape::Cubes,
            (0, 0) => Shape::Line,
            (_, 0) => Shape::Plane,
            (0, _) => Shape::Lines,
            _ if is_layered => Shape::Planes,
            _ => Shape::Volume,
        }
    }
}

/// The bytes of an object that lies at `at`.
pub fn texture_object(texture: &Texture, shape: Shape, at: DeviceAddr) -> Vec<u8> {
    const FILTERS: u32 = 1 << 20;
    // HSA numbers the types of each kind by their width: 8, 16 and 32 bits. Floats begin with 16.
    const SIGNED_INT8: u32 = 8;
    const UNSIGNED_INT8: u32 = 11;
    const HALF_FLOAT: u32 = 14;
    const ORDERS_R_RG_RGBA: [u32; 3] = [1, 3, 8];
    let width = texture.channel_bytes.ilog2();
    let address = at.0 + size_of::<TextureObject>() as u64;
    let object = TextureObject {
        image_head: [address as u32, (address >> 32) as u32, 0, MARK + shape as u32],
        channel_type: match texture.channel {
            Channel::Signed => SIGNED_INT8 + width,
            Channel::Unsigned => UNSIGNED_INT8 + width,
            Channel::Float => HALF_FLOAT + width - 1,
        },
        channel_order: ORDERS_R_RG_RGBA[texture.channels.ilog2() as usize],
        width: texture.size[0],
        // The library rounds coordinates for a sampler that does not filter. Here the texture does that.
        sampler_filters: FILTERS,
        ..TextureObject::default()
    };
    [object.as_bytes(), &texture.descriptor()].concat()
}

/// What the first four words of a descriptor stand for.
pub(crate) fn find(memory: &DeviceMemory, [low, high, _, mark]: [u32; 4]) -> Option<(Texture, Shape)> {
    let shape = *Shape::ALL.get(mark.checked_sub(MARK)? as usize)?;
    Some((Texture::load(memory, DeviceAddr(u64::from(high) << 32 | u64::from(low))).ok()?, shape))
}
