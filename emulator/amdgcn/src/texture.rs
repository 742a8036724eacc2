//! Texture and surface objects, as the runtime lays them out and as image instructions find them.
//!
//! An object is an image descriptor of twelve words and a sampler of eight, and the device library reads a few of
//! those. The words that only a GPU would read lead to the [`Texture`] that follows them.

use rewarp_api::DeviceMemory;
use rewarp_api::plugin::Plain;
use rewarp_api::texture::{Channel, Texture};
use rewarp_schema::DeviceAddr;

const DESCRIPTORS_BYTES: usize = 80;

/// Word 3 is this plus the shape. No descriptor of a real buffer has these top bits.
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

    /// Of an array with this extent, in which unused dimensions are 0.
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
    let width = texture.channel_bytes.ilog2();
    // `hsa_ext_image_channel_type_t` and `hsa_ext_image_channel_order_t`, which turn a surface's bytes into elements.
    let channel_type = match texture.channel {
        Channel::Signed => 8 + width,
        Channel::Unsigned => 11 + width,
        Channel::Float => 13 + width,
    };
    let order: u32 = [1, 3, 8][texture.channels.ilog2() as usize];
    let address = at.0 + DESCRIPTORS_BYTES as u64;
    let image = [
        address as u32,
        (address >> 32) as u32,
        0,
        MARK + shape as u32,
        0,
        0,
        0,
        0,
        channel_type,
        order,
        texture.size[0],
        0,
    ];
    // The library rounds coordinates for a sampler that does not filter. Here the texture does that.
    let sampler = [0, 0, FILTERS, 0, 0, 0, 0, 0];
    [image.to_bytes(), sampler.to_bytes(), texture.descriptor()].concat()
}

/// What the first four words of a descriptor stand for.
pub(crate) fn find(memory: &DeviceMemory, [low, high, _, mark]: [u32; 4]) -> Option<(Texture, Shape)> {
    let shape = *Shape::ALL.get(mark.checked_sub(MARK)? as usize)?;
    Some((Texture::load(memory, DeviceAddr(u64::from(high) << 32 | u64::from(low))).ok()?, shape))
}
