//! Texture and surface objects. A handle is the address of the object's descriptor.

use rewarp_api::isa::FaultKind;
use rewarp_api::texture::{Coordinates, Texture};
use rewarp_schema::DeviceAddr;
use rewarp_simt::{Addresses, Flow, each};

use super::format::{Format, Rounding};
use super::lanewise::Source;
use super::memory::{self, done, ordering};
use super::{Context, Decoded, Decoder, LANES, Row};
use crate::syntax::Operand;
use crate::types::Type;

/// `[handle, {coordinates}]`
struct Place {
    handle: Source,
    coordinates: Vec<Source>,
    /// Whether the first coordinate is a layer.
    layered: bool,
    dimensions: usize,
}

impl Place {
    fn read(d: &mut Decoder<'_, '_>, index: usize, geometry: &str) -> Decoded<Place> {
        let Operand::Address(parts) = d.operand(index)? else {
            return Err("its object needs brackets".into());
        };
        let (handle, coordinates) = match &parts[..] {
            [handle, Operand::Vector(coordinates)] => (handle, &coordinates[..]),
            [handle, coordinates @ ..] => (handle, coordinates),
            [] => return Err("it names no object".into()),
        };
        let coordinates = coordinates.iter().map(|it| d.value(it, Type::B32)).collect::<Decoded<_>>()?;
        let layered = geometry.starts_with('a');
        let dimensions = geometry.trim_matches(['a', 'd']).parse().unwrap_or(0);
        let dimensions = if geometry.ends_with("cube") { 3 } else { dimensions };
        Ok(Place { handle: d.value(handle, Type::B64)?, coordinates, layered, dimensions })
    }

    /// The handle, and the coordinates with any layer last.
    fn get(&self, context: &Context<'_>, lane: usize) -> (DeviceAddr, [u32; 3]) {
        let word = |index: usize| {
            self.coordinates.get(index).map_or(0, |it| it.bits(context.registers, lane) as u32)
        };
        let mut point = [0, 1, 2]
            .map(|axis| if axis < self.dimensions { word(axis + usize::from(self.layered)) } else { 0 });
        if self.layered && self.dimensions < 3 {
            point[2] = word(0);
        }
        (DeviceAddr(self.handle.bits(context.registers, lane)), point)
    }
}

const GEOMETRIES: [&str; 5] = ["1d", "2d", "3d", "a1d", "a2d"];

fn invalid(context: &mut Context<'_>, lane: usize, error: impl std::fmt::Display) -> Flow {
    context.fail(FaultKind::IllegalAddress, lane, format!("a texture or surface is not valid: {error}"))
}

pub fn tex(d: &mut Decoder<'_, '_>) -> Decoded {
    let cube = d.one_of(&["cube", "acube"]);
    let geometry = cube.map_or_else(|| d.mode(&GEOMETRIES), Ok)?;
    let is_cube = cube.is_some();
    d.mode(&["v4"])?;
    let result = d.ty()?;
    let coordinate = d.ty()?;
    // Textures have one level.
    let levels = match d.one_of(&["base", "level", "grad"]) {
        Some("level") => 1,
        Some("grad") => 2,
        _ => 0,
    };
    if d.count() > 2 + levels {
        return Err("the software device lacks its offset and depth operands".into());
    }
    if matches!(d.operand(0)?, crate::syntax::Operand::Pair(_)) {
        return Err("the software device lacks its predicate of residency".into());
    }
    let to = d.destinations(0, result)?;
    let place = Place::read(d, 1, geometry)?;
    Ok(Box::new(move |context| {
        let mut texels = [[0; 4]; LANES];
        let mut last = None;
        context.depend_on_order();
        for lane in each(context.lanes) {
            let (handle, point) = place.get(context, lane);
            let at = match coordinate {
                Type::F32 if is_cube => {
                    let layer = if place.layered { place.coordinates.first() } else { None };
                    let cube = layer.map_or(0, |it| it.bits(context.registers, lane) as u32);
                    Coordinates::Cube(point.map(f32::from_bits), cube)
                }
                Type::F32 if place.layered => {
                    Coordinates::Layered([point[0], point[1]].map(f32::from_bits), point[2])
                }
                Type::F32 => Coordinates::Float(point.map(f32::from_bits)),
                _ => Coordinates::Integer(point.map(|it| it as i32)),
            };
            let (_, texture) = *last.insert(
                last.filter(|&(known, _)| known == handle)
                    .unwrap_or_else(|| (handle, Texture::load(context.global, handle))),
            );
            match texture.and_then(|texture| context.sample(lane, &texture, at)) {
                Ok(texel) => texels[lane] = texel,
                Err(error) => return invalid(context, lane, error),
            }
        }
        let narrow = |word: u32| Format::F16.encode(f32::from_bits(word).into(), Rounding::Nearest) as u32;
        for (channel, register) in to.iter().take(4).enumerate() {
            register.fill(context, |lane| {
                if result == Type::F16 { narrow(texels[lane][channel]) } else { texels[lane][channel] }
            });
        }
        Flow::Next
    }))
}

/// `txq` and `suq`.
pub fn query(d: &mut Decoder<'_, '_>) -> Decoded {
    let axis = d
        .take(|name| ["width", "height", "depth"].iter().position(|it| *it == name))
        .ok_or("its query is unknown")?;
    d.mode(&["b32"])?;
    let to = d.destination(0, Type::B32)?;
    let place = Place::read(d, 1, "")?;
    Ok(Box::new(move |context| {
        let mut sizes = Row::ZERO;
        for lane in each(context.lanes) {
            match Texture::load(context.global, place.get(context, lane).0) {
                Ok(texture) => sizes[lane] = texture.size[axis],
                Err(error) => return invalid(context, lane, error),
            }
        }
        to.fill(context, |lane| sizes[lane]);
        Flow::Next
    }))
}

/// `suld.b` and `sust.b`.
pub fn surface(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    d.mode(&["b"])?;
    let geometry = d.mode(&GEOMETRIES)?;
    let ty = d.ty()?;
    let loads = d.name == "suld";
    let outside = d.mode(&["trap", "clamp", "zero"])?;
    let clamps = outside == "clamp";
    let gives_zero = outside == "zero";
    let place = Place::read(d, loads.into(), geometry)?;
    let (to, from) =
        if loads { (d.destinations(0, ty)?, Vec::new()) } else { (Vec::new(), d.sources(1, ty)?) };
    let size = memory::vector_size(d, ty, to.len() + from.len())?;
    Ok(Box::new(move |context| {
        let lanes = context.lanes;
        let mut addresses = [0; LANES];
        for lane in each(lanes) {
            let (handle, point) = place.get(context, lane);
            let surface = match Texture::load(context.global, handle) {
                Ok(surface) => surface,
                Err(error) => return invalid(context, lane, error),
            };
            let [width, height, depth] = surface.size.map(u64::from);
            let last = [(width * surface.element_bytes()).saturating_sub(size.into()), height - 1, depth - 1];
            let clamped = [0, 1, 2].map(|axis| ((point[axis] as i32).max(0) as u64).min(last[axis]));
            match surface.address(if clamps { clamped } else { point.map(u64::from) }, size.into()) {
                Some(address) => addresses[lane] = address.0,
                None if gives_zero => context.lanes &= !(1 << lane),
                None => {
                    return context.fail(
                        FaultKind::IllegalAddress,
                        lane,
                        format!("the access at {point:?} is outside its surface"),
                    );
                }
            }
        }
        let addresses = Addresses::from_fn(|lane| addresses[lane]);
        let count = size.div_ceil(4) as usize;
        if !loads {
            return done(context.store(
                &addresses,
                size,
                &memory::packed(&from, ty, context.registers)[..count],
            ));
        }
        let mut loaded = [Row::ZERO; 8];
        let mut words = [Row::ZERO; 8];
        if let Err(fault) = context.load(&addresses, size, &mut loaded[..count]) {
            return fault;
        }
        words.iter_mut().zip(&loaded).for_each(|(word, loaded)| word.assign(loaded, context.lanes));
        context.lanes = lanes;
        memory::unpack(context, &to, ty, &words);
        Flow::Next
    }))
}
