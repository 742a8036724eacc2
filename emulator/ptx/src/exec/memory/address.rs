//! Decodes an operand in brackets, such as `[%rd1+8]`, and works out the generic address that it gives each lane.

use rewarp_simt::{Addresses, Pattern, window};

use crate::exec::lanewise::{Source, Value};
use crate::exec::{Access, Context, Decoded, Decoder, LANES, Row, Used};
use crate::load::{Register, Symbol};
use crate::syntax::{Number, Operand};
use crate::types::{Space, Type};

/// An operand in brackets.
#[derive(Clone, Debug)]
pub struct Address {
    base: Base,
    offset: u64,
}

#[derive(Clone, Debug)]
enum Base {
    /// `offset` is the generic address.
    None,
    /// `offset` counts from the start of the frame's local memory.
    Frame,
    /// The operand holds a generic address.
    Generic(Source),
    /// The low word counts from the start of this window.
    Window(Source, u64),
}

impl Address {
    pub fn read(d: &mut Decoder<'_, '_>, index: usize, space: Space) -> Decoded<Address> {
        let Operand::Address(parts) = d.operand(index)? else {
            return Err("an address needs brackets".into());
        };
        Address::of(d, parts, space)
    }

    /// From what is between the brackets.
    pub fn of<'a>(d: &mut Decoder<'a, '_>, parts: &[Operand<'a>], space: Space) -> Decoded<Address> {
        let window_of = |space| if space == Space::Shared { window::SHARED } else { 0 };
        let (base, start, offset) = match parts[..] {
            [Operand::Number(Number::Integer(address))] => (Base::None, window_of(space), address),
            [Operand::Name(name, offset)] => match d.symbol(name)? {
                Symbol::Static { space, address, .. } => {
                    d.note.addresses.push(Used::variable(space, address));
                    (Base::None, window_of(space) + address, offset as u64)
                }
                Symbol::Frame { offset: start, .. } => (Base::Frame, start.into(), offset as u64),
                Symbol::Register(register, _) => {
                    let base = match space {
                        Space::Shared => Base::Window(d.reads(register, Type::B32)?, window::SHARED),
                        Space::Local => Base::Window(d.reads(register, Type::B32)?, window::LOCAL),
                        _ => Base::Generic(d.reads(register, Type::B64)?),
                    };
                    d.note.addresses.extend(d.note.reads.pop());
                    (base, 0, offset as u64)
                }
                _ => return Err(format!("`{name}` is not in memory")),
            },
            _ => return Err("its address is not understood".into()),
        };
        Ok(Address { base, offset: start.wrapping_add(offset) })
    }

    /// Its place among the kernel's arguments, if that is fixed, and aligned for an access of `size` bytes.
    pub(super) fn argument(&self, size: u32) -> Option<u32> {
        let is_argument = matches!(self.base, Base::None) && window::of(self.offset) == window::ARGUMENTS;
        let offset = self.offset as u32;
        if is_argument && offset.is_multiple_of(size) { Some(offset) } else { None }
    }

    /// What a formula needs to know of an access here, unless it may be to local memory.
    pub(super) fn access(&self, d: &Decoder<'_, '_>, space: Space, ty: Type) -> Option<Access> {
        use rewarp_simt::Space::{Generic, Global, Shared};
        let (space, base) = match self.base {
            Base::None if window::of(self.offset) == window::SHARED => (Shared, None),
            Base::None => (Global, None),
            Base::Window(Source::Register(base), window::SHARED) => (Shared, Some(base)),
            Base::Generic(Source::Register(base)) => match space {
                Space::Global | Space::Constant => (Global, Some(base)),
                _ if d.function.layout.local_bytes == 0 => (Generic, Some(base)),
                _ => return None,
            },
            _ => return None,
        };
        Some(Access { space, base, offset: self.offset, ty })
    }

    /// The register and the offset, if it is an address in shared memory that a register holds.
    pub(super) fn in_shared_memory(&self) -> Option<(Register, u32)> {
        match self.base {
            Base::Window(Source::Register(base), window::SHARED) => Some((base, self.offset as u32)),
            _ => None,
        }
    }

    /// Where an access of `N` words lies, if it is regular.
    #[inline(always)]
    pub(super) fn pattern<const N: usize>(&self, context: &Context<'_>) -> Option<Pattern> {
        let (low, high, window) = match &self.base {
            Base::Generic(source) => {
                let [low, high] = source.words(context.registers);
                (low, high, None)
            }
            Base::Window(source, window) => {
                (&source.words::<1>(context.registers)[0], &Row::ZERO, Some(*window))
            }
            Base::None => return Some(Pattern::uniform(self.offset)),
            Base::Frame => {
                let offset = context.local_byte.wrapping_add(self.offset as u32);
                return Some(Pattern::uniform(window::LOCAL + u64::from(offset)));
            }
        };
        let high = if window == Some(window::LOCAL) {
            &const { rewarp_simt::Row([(window::LOCAL >> 32) as u32; LANES]) }
        } else {
            high
        };
        let mut pattern = context.pattern::<N>(low, high)?;
        let sum = pattern.lead.wrapping_add(self.offset);
        let stays = window.is_some() || window::of(sum) == window::of(pattern.lead);
        pattern.lead = window.map_or(sum, |window| window + u64::from(sum as u32));
        if stays { Some(pattern) } else { None }
    }

    /// Each lane's generic address.
    #[inline(always)]
    pub fn resolve(&self, context: &Context<'_>) -> Addresses<LANES> {
        let (low, high) = self.offset.split();
        let all = |word| rewarp_simt::Row([word; LANES]);
        match &self.base {
            Base::None => Addresses { low: all(low), high: all(high) },
            Base::Frame => Addresses {
                low: all(context.local_byte.wrapping_add(low)),
                high: all(window::LOCAL.split().1),
            },
            Base::Window(source, window) => {
                let [row] = source.words(context.registers);
                Addresses {
                    low: Row::from_fn(|lane| row[lane].wrapping_add(low)),
                    high: all(window.split().1),
                }
            }
            Base::Generic(source) => {
                let rows = source.words::<2>(context.registers);
                if self.offset == 0 {
                    return Addresses { low: rows[0], high: rows[1] };
                }
                let sums = Row::from_fn(|lane| rows[0][lane].wrapping_add(low));
                let carried =
                    |lane: usize| rows[1][lane].wrapping_add(high).wrapping_add((sums[lane] < low).into());
                Addresses { low: sums, high: Row::from_fn(carried) }
            }
        }
    }
}
