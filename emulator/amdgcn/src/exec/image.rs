//! Instructions that read textures, and that read and write surfaces.

use rewarp_api::isa::FaultKind;
use rewarp_api::texture::{Addressing, Channel, Coordinates, Texture};
use rewarp_simt::{Addresses, Flow, each, first};

use super::memory::masked;
use super::{Compiled, Context, Placed, fail};
use crate::decode::{Encoding, Operand};
use crate::registers::{LANES, Row, Source};
use crate::table::kernel::to_half;
use crate::table::memory::Image;
use crate::texture::{self, Shape};

/// A lane's three coordinates, with any layer last. `coordinates` has the rows of their registers.
fn place(rows: &[Row], coordinates: [Option<usize>; 3], shape: Shape, lane: usize) -> [u32; 3] {
    let word = |index: usize| coordinates[index].map_or(0, |row| rows[row][lane]);
    match shape {
        Shape::Line => [word(0), 0, 0],
        Shape::Plane => [word(0), word(1), 0],
        Shape::Lines => [word(0), 0, word(1)],
        Shape::Volume | Shape::Planes | Shape::Cubes => [0, 1, 2].map(word),
    }
}

fn sampled_at(shape: Shape, [x, y, z]: [f32; 3]) -> Coordinates {
    match shape {
        Shape::Line | Shape::Plane | Shape::Volume => Coordinates::Float([x, y, z]),
        Shape::Lines | Shape::Planes => Coordinates::Layered([x, y], z as u32),
        // The last coordinate is the face plus eight times the cube.
        Shape::Cubes => Coordinates::Layered([x, y], z as u32 / 8 * 6 + z as u32 % 8),
    }
}

/// The texture as an instruction sees it.
fn viewed(texture: Texture, shape: Shape, image: Image) -> Texture {
    match (image, shape) {
        (Image::Sample, Shape::Cubes) => {
            Texture { normalized_coordinates: true, addressing: [Addressing::Clamp; 3], ..texture }
        }
        (Image::Sample, _) => texture,
        _ => Texture { addressing: [Addressing::Border; 3], border: [0; 4], ..texture },
    }
}

fn invalid(context: &mut Context<'_>, lane: usize, why: impl std::fmt::Display) -> Flow {
    context.fail(FaultKind::IllegalAddress, lane, format!("a texture or surface is not valid: {why}"))
}

/// Writes a surface's element at each lane's place. Stores outside the surface are dropped.
fn store(
    context: &mut Context<'_>,
    surface: &Texture,
    places: &[[u32; 3]],
    values: [Row; 4],
) -> Result<(), Flow> {
    let size = surface.element_bytes();
    let bits = 8 * usize::from(surface.channel_bytes);
    let address = |lane: usize| {
        let [x, y, z] = places[lane].map(u64::from);
        surface.address([x * size, y, z], size)
    };
    context.lanes &= Row::from_fn(|lane| address(lane).is_some().into()).nonzero();
    let mut words = [Row::ZERO; 4];
    for (channel, value) in values.iter().enumerate().take(surface.channels.into()) {
        for lane in each(context.lanes) {
            let narrow = match (surface.channel, bits) {
                (Channel::Float, 16) => to_half(f32::from_bits(value[lane]).into()).into(),
                _ => value[lane] & u32::MAX >> (32 - bits),
            };
            words[channel * bits / 32][lane] |= narrow << (channel * bits % 32);
        }
    }
    if context.lanes == 0 {
        return Ok(());
    }
    let addresses = Addresses::from_fn(|lane| address(lane).map_or(0, |it| it.0));
    context.store(&addresses, size as u32, &words[..size.div_ceil(4) as usize])
}

impl Placed<'_> {
    pub(super) fn image(&self, image: Image) -> Compiled {
        let [address, data, descriptor, offset] = self.it.sources;
        // Without optimisation, the library's offsets of zero are in registers.
        let (mask, offsets) = match (self.it.encoding, image) {
            (Encoding::Image { channels, .. }, _) => (channels, Vec::new()),
            (Encoding::Buffer { offset: has_offset, index: true }, Image::Fetch(words)) => {
                let own = Operand { code: address.code + 1, words: has_offset.into() };
                let constant = Source::constant(self.it.immediate as u64);
                ((1 << words) - 1, vec![self.integer(own)?, self.integer(offset)?, constant])
            }
            _ => return Err("formatted loads with no index".into()),
        };
        let data = self.row(if image == Image::Store { data } else { self.it.results[0] })?;
        let coordinates = self.it.coordinates().map(|it| self.layout.row(it));
        let descriptor = self.row(descriptor)?;
        // Each channel that has a register, with its row.
        let channels: Vec<_> = (0..4).filter(|channel| mask >> channel & 1 == 1).zip(data..).collect();
        Ok(masked(move |context| {
            context.depend_on_order();
            if offsets.iter().any(|it| it.row(context.registers).nonzero() & context.lanes != 0) {
                let message = "the software device lacks formatted loads at an offset";
                return Err(fail(context, FaultKind::Unsupported, message.into()));
            }
            let words = [0, 1, 2, 3].map(|index| context.registers[descriptor + index][0]);
            let Some((texture, shape)) = texture::find(context.global, words) else {
                return Err(invalid(
                    context,
                    first(context.lanes),
                    "the runtime did not make its descriptor",
                ));
            };
            let shape = if matches!(image, Image::Fetch(_)) { Shape::Line } else { shape };
            let texture = viewed(texture, shape, image);
            let mut values = [Row::ZERO; 4];
            let places: [_; LANES] =
                std::array::from_fn(|lane| place(context.registers, coordinates, shape, lane));
            if image == Image::Store {
                for &(channel, row) in &channels {
                    values[channel] = context.registers[row];
                }
                return store(context, &texture, &places, values);
            }
            for lane in each(context.lanes) {
                let at = match image {
                    Image::Sample => sampled_at(shape, places[lane].map(f32::from_bits)),
                    _ => Coordinates::Integer(places[lane].map(|it| it as i32)),
                };
                let texel = context.sample(lane, &texture, at).map_err(|why| invalid(context, lane, why))?;
                values.iter_mut().zip(texel).for_each(|(row, value)| row[lane] = value);
            }
            for &(channel, row) in &channels {
                context.registers[row].assign(&values[channel], context.lanes);
            }
            Ok(())
        }))
    }
}
