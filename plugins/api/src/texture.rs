//! Texture and surface objects. A handle is the device address of a descriptor, so snapshots hold both.

use rewarp_schema::DeviceAddr;

use crate::plugin::Fields;
use crate::{DeviceMemory, MemoryError};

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
        (0..size).contains(&index).then_some(index as u64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Texture {
    pub start: DeviceAddr,
    /// In elements, each at least 1.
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

/// The face that a direction meets, and the place on it from 0 to 1.
fn on_cube([x, y, z]: [f32; 3]) -> (u32, [f32; 2]) {
    let (face, length, place) = match () {
        () if x.abs() > y.abs() && x.abs() > z.abs() => (0, x, [-z * x.signum(), -y]),
        () if y.abs() > z.abs() => (2, y, [x, z * y.signum()]),
        () => (4, z, [x * z.signum(), -y]),
    };
    (face + u32::from(length < 0.0), place.map(|it| (it / length.abs() + 1.0) / 2.0))
}

impl Texture {
    const DESCRIPTOR_BYTES: usize = 56;

    pub fn descriptor(&self) -> Vec<u8> {
        let flags = [self.linear_filter, self.normalized_coordinates, self.normalized_values].map(u8::from);
        let mut fields = Fields::zeroed(Self::DESCRIPTOR_BYTES);
        fields.set(0, self.start.0).set(8, self.row_pitch).set(16, self.size).set(28, self.border);
        fields.set(44, [self.channel as u8, self.channel_bytes, self.channels]);
        fields.set(47, self.addressing.map(|mode| mode as u8)).set(50, flags);
        fields.0
    }

    pub fn load(memory: &DeviceMemory, handle: DeviceAddr) -> Result<Self, MemoryError> {
        let mut fields = Fields::zeroed(Self::DESCRIPTOR_BYTES);
        memory.read(handle, &mut fields.0)?;
        let ([channel, channel_bytes, channels], size) =
            (fields.get::<[u8; 3]>(44), fields.get::<[u32; 3]>(16));
        if channel > 2
            || ![1, 2, 4].contains(&channel_bytes)
            || !(1..=4).contains(&channels)
            || size.contains(&0)
        {
            return Err(MemoryError::Outside { address: handle, len: Self::DESCRIPTOR_BYTES as u64 });
        }
        let [linear_filter, normalized_coordinates, normalized_values] =
            fields.get::<[u8; 3]>(50).map(|it| it != 0);
        Ok(Self {
            start: DeviceAddr(fields.get(0)),
            size,
            row_pitch: fields.get(8),
            channel: [Channel::Signed, Channel::Unsigned, Channel::Float][usize::from(channel)],
            channel_bytes,
            channels,
            addressing: fields.get::<[u8; 3]>(47).map(|mode| Addressing::ALL[usize::from(mode & 3)]),
            border: fields.get(28),
            linear_filter,
            normalized_coordinates,
            normalized_values,
        })
    }

    pub fn element_bytes(&self) -> u64 {
        u64::from(self.channel_bytes * self.channels)
    }

    /// For a surface: the address of `len` bytes from byte `x` of a row. `None` outside the surface.
    pub fn address(&self, [x, y, z]: [u64; 3], len: u64) -> Option<DeviceAddr> {
        let [width, height, depth] = self.size.map(u64::from);
        let inside = x.checked_add(len)? <= width * self.element_bytes() && y < height && z < depth;
        let offset = inside.then(|| (z * height + y).wrapping_mul(self.row_pitch).wrapping_add(x))?;
        Some(DeviceAddr(self.start.0.wrapping_add(offset)))
    }

    fn texel(&self, memory: &DeviceMemory, index: [i64; 3]) -> Result<[u32; 4], MemoryError> {
        let [x, y, z] =
            [0, 1, 2].map(|axis| self.addressing[axis].apply(index[axis], self.size[axis].into()));
        let place = x.zip(y).zip(z).map(|((x, y), z)| [x * self.element_bytes(), y, z]);
        let Some(address) = place.and_then(|place| self.address(place, self.element_bytes())) else {
            return Ok(self.border);
        };
        let (mut bytes, mut texel) = ([0; 16], [0; 4]);
        let bytes = &mut bytes[..self.element_bytes() as usize];
        memory.read(address, bytes)?;
        for (value, bytes) in texel.iter_mut().zip(bytes.chunks(self.channel_bytes.into())) {
            *value = self.widen(bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
        }
        Ok(texel)
    }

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
    pub fn sample(&self, memory: &DeviceMemory, at: Coordinates) -> Result<[u32; 4], MemoryError> {
        let (point, layer) = match at {
            Coordinates::Integer(index) => return self.texel(memory, index.map(i64::from)),
            Coordinates::Float(point) => (point, None),
            Coordinates::Cube(direction, cube) => {
                let (face, place) = on_cube(direction);
                let layer = cube.min((self.size[2] / 6).saturating_sub(1)) * 6 + face;
                let flat = Self { normalized_coordinates: true, addressing: [Addressing::Clamp; 3], ..*self };
                return flat.sample(memory, Coordinates::Layered(place, layer));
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
            return self.texel(memory, axes.map(|(index, _)| index));
        }
        let mut sum = [0f32; 4];
        for corner in 0..8 {
            let far = [0, 1, 2].map(|axis| corner >> axis & 1 == 1);
            let weight: f32 =
                (0..3).map(|axis| if far[axis] { axes[axis].1 } else { 1.0 - axes[axis].1 }).product();
            if weight != 0.0 {
                let texel = self.texel(memory, [0, 1, 2].map(|axis| axes[axis].0 + i64::from(far[axis])))?;
                sum.iter_mut().zip(texel).for_each(|(sum, value)| *sum += weight * f32::from_bits(value));
            }
        }
        // The compiler would choose among several NaNs.
        Ok(sum.map(|sum| if sum.is_nan() { u32::MAX >> 1 } else { sum.to_bits() }))
    }
}
