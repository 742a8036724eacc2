//! Texture and surface objects. A handle is the device address of a descriptor, so snapshots hold both.
//!
//! On a GPU the handle is the driver's own number. It is then stored after the descriptor as a *label*, by which the
//! descriptor is found.

use rewarp_schema::DeviceAddr;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Allocation, AllocationKind, DeviceMemory, MemoryError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Channel {
    #[default]
    Signed,
    Unsigned,
    Float,
}

/// What a coordinate outside the texture reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Addressing {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

impl Addressing {
    pub const ALL: [Self; 4] = [Self::Wrap, Self::Clamp, Self::Mirror, Self::Border];

    fn apply(self, index: i64, size: i64) -> Option<u64> {
        let index = match self {
            Self::Wrap => index.rem_euclid(size),
            Self::Clamp => index.clamp(0, size - 1),
            Self::Mirror => index.rem_euclid(2 * size).min(2 * size - 1 - index.rem_euclid(2 * size)),
            Self::Border => index,
        };
        if (0..size).contains(&index) { Some(index as u64) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Texture {
    pub start: DeviceAddr,
    /// The width, height and depth in elements, each at least 1.
    pub size: [u32; 3],
    pub row_pitch: u64,
    pub channel: Channel,
    pub channel_bytes: u8,
    pub channels: u8,
    pub addressing: [Addressing; 3],
    pub border: [u32; 4],
    pub linear_filter: bool,
    pub normalized_coordinates: bool,
    /// Integers are read as floats from 0 or -1 to 1.
    pub normalized_values: bool,
}

/// A place in a texture. Unused dimensions are 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    Integer([i32; 3]),
    Float([f32; 3]),
    /// A place within one layer. The layers lie along the last dimension.
    Layered([f32; 2], u32),
    /// A direction from the middle of one of the cubes, each of which is six layers.
    Cube([f32; 3], u32),
}

/// Fills a buffer with the bytes of the texel at an address.
pub trait ReadTexel: FnMut(DeviceAddr, &mut [u8]) -> Result<(), MemoryError> {}

impl<F: FnMut(DeviceAddr, &mut [u8]) -> Result<(), MemoryError>> ReadTexel for F {}

/// The face that a direction meets, and the place on it from 0 to 1.
fn on_cube([x, y, z]: [f32; 3]) -> (u32, [f32; 2]) {
    let (face, length, place) = if x.abs() > y.abs() && x.abs() > z.abs() {
        (0, x, [-z * x.signum(), -y])
    } else if y.abs() > z.abs() {
        (2, y, [x, z * y.signum()])
    } else {
        (4, z, [x * z.signum(), -y])
    };
    (face + u32::from(length < 0.0), place.map(|it| (it / length.abs() + 1.0) / 2.0))
}

/// A texture in device memory. Traces hold these, so the layout must not change.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Descriptor {
    start: u64,
    row_pitch: u64,
    size: [u32; 3],
    border: [u32; 4],
    channel: u8,
    channel_bytes: u8,
    channels: u8,
    addressing: [u8; 3],
    linear_filter: u8,
    normalized_coordinates: u8,
    normalized_values: u8,
    _padding: [u8; 3],
}

/// Precedes a driver's handle.
const LABEL_MARK: [u8; 8] = *b"a handle";
const LABEL_BYTES: usize = LABEL_MARK.len() + size_of::<u64>();

/// What follows the descriptor of an object that a driver has given `handle`.
pub fn label(handle: u64) -> Vec<u8> {
    [LABEL_MARK, handle.to_le_bytes()].concat()
}

/// Whether it may be a descriptor with a label, which a kernel can reach without a pointer to it.
pub fn may_be_labelled(allocation: &Allocation) -> bool {
    allocation.kind == AllocationKind::Constant
        && allocation.size == (size_of::<Descriptor>() + LABEL_BYTES) as u64
}

/// The address of the descriptor for `handle`, which is either that address or a driver's handle in a label.
fn descriptor_of(memory: &DeviceMemory, handle: DeviceAddr) -> DeviceAddr {
    if memory.allocation_at(handle).is_some() {
        return handle;
    }
    let has_label = |allocation: &&Allocation| {
        let mut found = [0; LABEL_BYTES];
        let at = DeviceAddr(allocation.start.0 + size_of::<Descriptor>() as u64);
        memory.read(at, &mut found).is_ok() && label(handle.0) == found
    };
    memory.allocations().iter().filter(|it| may_be_labelled(it)).find(has_label).map_or(handle, |it| it.start)
}

impl Channel {
    /// In the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Signed, Self::Unsigned, Self::Float];
}

impl Texture {
    pub fn descriptor(&self) -> Vec<u8> {
        let descriptor = Descriptor {
            start: self.start.0,
            row_pitch: self.row_pitch,
            size: self.size,
            border: self.border,
            channel: self.channel as u8,
            channel_bytes: self.channel_bytes,
            channels: self.channels,
            addressing: self.addressing.map(|mode| mode as u8),
            linear_filter: self.linear_filter.into(),
            normalized_coordinates: self.normalized_coordinates.into(),
            normalized_values: self.normalized_values.into(),
            _padding: [0; 3],
        };
        descriptor.as_bytes().to_vec()
    }

    pub fn load(memory: &DeviceMemory, handle: DeviceAddr) -> Result<Self, MemoryError> {
        let mut stored = Descriptor::new_zeroed();
        memory.read(descriptor_of(memory, handle), stored.as_mut_bytes())?;
        let invalid = MemoryError::Outside { address: handle, len: size_of::<Descriptor>() as u64 };
        if !matches!(stored.channel_bytes, 1 | 2 | 4)
            || !matches!(stored.channels, 1..=4)
            || stored.size.contains(&0)
        {
            return Err(invalid);
        }
        Ok(Self {
            start: DeviceAddr(stored.start),
            size: stored.size,
            row_pitch: stored.row_pitch,
            channel: *Channel::ALL.get(usize::from(stored.channel)).ok_or(invalid)?,
            channel_bytes: stored.channel_bytes,
            channels: stored.channels,
            addressing: stored
                .addressing
                .map(|mode| Addressing::ALL[usize::from(mode) % Addressing::ALL.len()]),
            border: stored.border,
            linear_filter: stored.linear_filter != 0,
            normalized_coordinates: stored.normalized_coordinates != 0,
            normalized_values: stored.normalized_values != 0,
        })
    }

    pub fn element_bytes(&self) -> u64 {
        u64::from(self.channel_bytes * self.channels)
    }

    /// For a surface: the address of `len` bytes from byte `x` of a row. `None` outside the surface.
    pub fn address(&self, [x, y, z]: [u64; 3], len: u64) -> Option<DeviceAddr> {
        let [width, height, depth] = self.size.map(u64::from);
        let inside = x.checked_add(len)? <= width * self.element_bytes() && y < height && z < depth;
        if !inside {
            return None;
        }
        let offset = (z * height + y).wrapping_mul(self.row_pitch).wrapping_add(x);
        Some(DeviceAddr(self.start.0.wrapping_add(offset)))
    }

    fn texel(&self, read: &mut impl ReadTexel, index: [i64; 3]) -> Result<[u32; 4], MemoryError> {
        let [x, y, z] =
            [0, 1, 2].map(|axis| self.addressing[axis].apply(index[axis], self.size[axis].into()));
        let place = x.zip(y).zip(z).map(|((x, y), z)| [x * self.element_bytes(), y, z]);
        let Some(address) = place.and_then(|place| self.address(place, self.element_bytes())) else {
            return Ok(self.border);
        };
        let mut bytes = [0; 16];
        let mut texel = [0; 4];
        let bytes = &mut bytes[..self.element_bytes() as usize];
        read(address, bytes)?;
        for (value, bytes) in texel.iter_mut().zip(bytes.chunks(self.channel_bytes.into())) {
            *value = self.widen(bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
        }
        Ok(texel)
    }

    /// Turns a channel's stored bits into the 32 bits that a kernel reads.
    fn widen(&self, raw: u32) -> u32 {
        let unused = 32 - 8 * u32::from(self.channel_bytes);
        let signed = (raw << unused) as i32 >> unused;
        match (self.channel, self.normalized_values) {
            (Channel::Float, _) if unused == 16 => half::f16::from_bits(raw as u16).to_f32().to_bits(),
            (Channel::Float, _) | (Channel::Unsigned, false) => raw,
            (Channel::Signed, false) => signed as u32,
            (Channel::Unsigned, true) => (raw as f32 / (u32::MAX >> unused) as f32).to_bits(),
            (Channel::Signed, true) => (signed as f32 / (i32::MAX >> unused) as f32).max(-1.0).to_bits(),
        }
    }

    /// The four 32-bit channels at `at`.
    pub fn sample(&self, read: &mut impl ReadTexel, at: Coordinates) -> Result<[u32; 4], MemoryError> {
        let (point, layer) = match at {
            Coordinates::Integer(index) => return self.texel(read, index.map(i64::from)),
            Coordinates::Float(point) => (point, None),
            Coordinates::Cube(direction, cube) => {
                let (face, place) = on_cube(direction);
                let layer = cube.min((self.size[2] / 6).saturating_sub(1)) * 6 + face;
                let flat = Self { normalized_coordinates: true, addressing: [Addressing::Clamp; 3], ..*self };
                return flat.sample(read, Coordinates::Layered(place, layer));
            }
            Coordinates::Layered([x, y], layer) => ([x, y, 0.0], Some(layer.min(self.size[2] - 1))),
        };
        // Along each axis: the first texel, and the weight of the second, which has eight fractional bits.
        let axes = [0, 1, 2].map(|axis| {
            let scale = if self.normalized_coordinates { self.size[axis] as f32 } else { 1.0 };
            let x = (point[axis] * scale).clamp(i32::MIN as f32, i32::MAX as f32);
            match layer {
                Some(layer) if axis == 2 => (i64::from(layer), 0.0),
                _ if axis > 0 && self.size[axis] == 1 && x == 0.0 => (0, 0.0),
                _ if !self.linear_filter => (x.floor() as i64, 0.0),
                _ => ((x - 0.5).floor() as i64, ((x - 0.5 - (x - 0.5).floor()) * 256.0).round() / 256.0),
            }
        });
        if !self.linear_filter {
            return self.texel(read, axes.map(|(index, _)| index));
        }
        let mut sum = [0f32; 4];
        for corner in 0..8 {
            let far = [0, 1, 2].map(|axis| corner >> axis & 1 == 1);
            let weight: f32 =
                (0..3).map(|axis| if far[axis] { axes[axis].1 } else { 1.0 - axes[axis].1 }).product();
            if weight != 0.0 {
                let texel = self.texel(read, [0, 1, 2].map(|axis| axes[axis].0 + i64::from(far[axis])))?;
                sum.iter_mut().zip(texel).for_each(|(sum, value)| *sum += weight * f32::from_bits(value));
            }
        }
        // Every NaN gets the same bits, since the compiler would choose among several.
        Ok(sum.map(|sum| if sum.is_nan() { u32::MAX >> 1 } else { sum.to_bits() }))
    }
}
