//! Loads, stores and copies.

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Addresses, Flow, Pattern, each, window};

use super::lanewise::{Source, Value, vectorised};
use super::{Context, Decoded, Decoder, Given, LANES, Row, Run, Used};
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
    Frame,
    Generic(Source),
    /// The low word counts from the start of this window.
    Window(Source, u64),
}

impl Address {
    pub fn read(d: &mut Decoder<'_, '_>, index: usize, space: Space) -> Decoded<Address> {
        let Operand::Address(parts) = d.operand(index)? else {
            return Err("an address needs brackets".into());
        };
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
    fn argument(&self, size: u32) -> Option<u32> {
        let is_argument = matches!(self.base, Base::None) && window::of(self.offset) == window::ARGUMENTS;
        Some(self.offset as u32).filter(|offset| is_argument && offset.is_multiple_of(size))
    }

    /// For an access of `N` words.
    #[inline(always)]
    fn pattern<const N: usize>(&self, context: &Context<'_>) -> Option<Pattern> {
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

/// Takes the modifiers that only tune caches or order accesses. Returns whether the access is strong.
pub fn ordering(d: &mut Decoder<'_, '_>) -> bool {
    const HINTS: [&str; 14] =
        ["weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "cta", "cluster", "gpu", "sys", "mmio"];
    const STRONG: [&str; 6] = ["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
    let strong = d.modifiers.iter().any(|it| STRONG.contains(it) || *it == "cv" || *it == "cg");
    d.modifiers.retain(|it| {
        !(HINTS.contains(it) || STRONG.contains(it) || it.starts_with("L1::") || it.starts_with("L2::"))
    });
    strong
}

/// The bytes that `count` elements of `ty` take, which `.v2`, `.v4` or `.v8` must agree with.
pub fn vector_size(d: &mut Decoder<'_, '_>, ty: Type, count: usize) -> Decoded<u32> {
    let stated = d.one_of(&["v2", "v4", "v8"]).map_or(1, |vector| u32::from(vector.as_bytes()[1] - b'0'));
    if stated as usize != count || stated * ty.bytes() > 32 {
        return Err("its vector has the wrong length".into());
    }
    Ok(stated * ty.bytes())
}

pub fn load(d: &mut Decoder<'_, '_>) -> Decoded {
    let strong = ordering(d);
    let space = d.space();
    let ty = d.ty()?;
    let to = d.destinations(0, ty)?;
    let address = Address::read(d, 1, space)?;
    let size = vector_size(d, ty, to.len())?;
    let whole = !strong && ty.bits() >= 32 && to.iter().all(|it| it.ty.bits() == ty.bits());
    // The fast paths take only loads that fill whole registers.
    let mut rows = Vec::new();
    if whole {
        rows.extend(to.iter().flat_map(|it| it.row..it.row + it.rows()));
    }
    if whole && to.len() == 1 {
        d.note.given = address.argument(size).map(Given::Argument);
    }
    let from = address.clone();
    let general = vectorised(
        #[inline(always)]
        move |context| {
            let addresses = from.resolve(context);
            let mut words = [Row::ZERO; 8];
            if let Err(fault) = context.load(&addresses, size, &mut words[..size.div_ceil(4) as usize]) {
                return fault;
            }
            if strong {
                poll(context, &addresses);
            }
            unpack(context, &to, ty, &words);
            Flow::Next
        },
    );
    Ok(match rows[..] {
        [a] if let Base::Window(Source::Register(base), window::SHARED) = address.base => {
            load_shared(a, base, address.offset as u32, load_words([a], address))
        }
        [a] => load_words([a], address),
        [a, b] => load_words([a, b], address),
        [a, b, c, d] => load_words([a, b, c, d], address),
        _ => general,
    })
}

pub fn poll(context: &mut Context<'_>, addresses: &Addresses<LANES>) {
    match window::of(addresses.get(rewarp_simt::first(context.lanes))) {
        window::LOCAL => {}
        window => context.poll(window != window::SHARED),
    }
}

/// Tries `quick` first, which gives the words of these `rows`.
fn load_with<const N: usize>(
    rows: [u32; N],
    quick: impl Fn(&mut Context<'_>) -> Option<[Row; N]> + Send + Sync + 'static,
    otherwise: Run,
) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            let Some(words) = quick(context) else { return otherwise(context) };
            assign(context, rows, &words)
        },
    )
}

#[inline(always)]
fn assign<const N: usize>(context: &mut Context<'_>, rows: [u32; N], words: &[Row; N]) -> Flow {
    for index in 0..N {
        context.registers[rows[index] as usize].assign(&words[index], context.lanes);
    }
    Flow::Next
}

fn load_shared(row: u32, base: Register, offset: u32, otherwise: Run) -> Run {
    load_with(
        [row],
        #[inline(always)]
        move |context| Some([context.load_shared(&context.registers[base.row as usize], offset)?]),
        otherwise,
    )
}

fn load_words<const N: usize>(rows: [u32; N], address: Address) -> Run {
    let from = address.clone();
    let gather = vectorised(
        #[inline(always)]
        move |context| {
            let mut words = [Row::ZERO; N];
            match context.load(&from.resolve(context), 4 * N as u32, &mut words) {
                Ok(()) => assign(context, rows, &words),
                Err(fault) => fault,
            }
        },
    );
    let Some(offset) = address.argument(4 * N as u32).map(|offset| offset as usize) else {
        return load_with(
            rows,
            #[inline(always)]
            move |context| context.load_regular(address.pattern::<N>(context)?),
            gather,
        );
    };
    // Every warp begins by reading the kernel's arguments, which are the same in all lanes.
    load_with(
        rows,
        #[inline(always)]
        move |context| {
            let words = context.launch.arguments.get(offset..offset + 4 * N)?.as_chunks().0;
            let mut rows = [Row::ZERO; N];
            for index in 0..N {
                rows[index].0 = [u32::from_le_bytes(words[index]); LANES];
            }
            Some(rows)
        },
        gather,
    )
}

/// Fills registers from the elements that lie side by side in `words`.
#[inline(always)]
pub fn unpack(context: &mut Context<'_>, to: &[Register], ty: Type, words: &[Row; 8]) {
    for (register, start) in to.iter().zip((0..).step_by(ty.bytes() as usize)) {
        extend(context, *register, ty, &words[start / 4..], start as u32 % 4);
    }
}

/// Fills a register from the element of `ty` that begins at `byte` of `words`.
#[inline(always)]
fn extend(context: &mut Context<'_>, register: Register, ty: Type, words: &[Row], byte: u32) {
    let unused = 32 - 8 * ty.bytes().min(4);
    let rows = ty.bits().div_ceil(32) as usize;
    let keep = if ty.is_signed() { u32::MAX } else { u32::MAX >> unused };
    let mut last = Row::ZERO;
    for index in 0..register.rows() as usize {
        last = match words.get(index) {
            Some(word) if index < rows => {
                Row::from_fn(|lane| ((word[lane] >> (8 * byte) << unused) as i32 >> unused) as u32 & keep)
            }
            _ if ty.is_signed() => Row::from_fn(|lane| (last[lane] as i32 >> 31) as u32),
            _ => Row::ZERO,
        };
        context.registers[register.row as usize + index].assign(&last, context.lanes);
    }
}

pub fn store(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    let space = d.space();
    let ty = d.ty()?;
    let address = Address::read(d, 0, space)?;
    let from = d.sources(1, ty)?;
    let size = vector_size(d, ty, from.len())?;
    let to = address.clone();
    let sources = from.clone();
    let general = vectorised(
        #[inline(always)]
        move |context| {
            let words = packed(&sources, ty, context.registers);
            done(context.store(&to.resolve(context), size, &words[..size.div_ceil(4) as usize]))
        },
    );
    Ok(match (from.len(), ty.bytes()) {
        (1, 4) => store_words::<1, 1>(address, &from, general),
        (1, 8) => store_words::<1, 2>(address, &from, general),
        (2, 4) => store_words::<2, 2>(address, &from, general),
        (4, 4) => store_words::<4, 4>(address, &from, general),
        _ => general,
    })
}

/// The inverse of [`unpack`].
#[inline(always)]
pub fn packed(from: &[Source], ty: Type, registers: &[Row]) -> [Row; 8] {
    let mut words = [Row::ZERO; 8];
    let keep = u32::MAX >> (32 - 8 * ty.bytes().min(4));
    for (source, start) in from.iter().zip((0..).step_by(ty.bytes() as usize)) {
        let rows = &source.rows(registers)[..ty.bits().div_ceil(32) as usize];
        for (row, word) in rows.iter().zip(&mut words[start / 4..]) {
            *word = Row::from_fn(|lane| word[lane] | (row[lane] & keep) << (start % 4 * 8));
        }
    }
    words
}

/// Stores `N` words in all, from `SOURCES` operands. Tries the regular way first.
fn store_words<const SOURCES: usize, const N: usize>(
    address: Address,
    from: &[Source],
    otherwise: Run,
) -> Run {
    let from: [Source; SOURCES] = std::array::from_fn(|index| from[index].clone());
    vectorised(
        #[inline(always)]
        move |context| {
            let Some(pattern) = address.pattern::<N>(context) else { return otherwise(context) };
            let mut words = [Row::ZERO; N];
            let each = N / SOURCES;
            for index in 0..N {
                words[index] = from[index / each].rows(context.registers)[index % each];
            }
            context.store_regular(pattern, &words).map_or_else(|| otherwise(context), |()| Flow::Next)
        },
    )
}

#[inline(always)]
pub fn done(outcome: Result<(), Flow>) -> Flow {
    outcome.err().unwrap_or(Flow::Next)
}

/// `cp.async`, which is complete as soon as it is issued.
pub fn copy(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["async"])?;
    if d.one_of(&["commit_group", "wait_group", "wait_all", "prefetch"]).is_some() {
        return super::control::nothing(d);
    }
    if d.has("bulk") {
        return super::mbarrier::bulk_copy(d);
    }
    if d.has("mbarrier") {
        return super::mbarrier::copies_arrive(d);
    }
    let hinted = usize::from(d.modifiers.contains(&"L2::cache_hint"));
    ordering(d);
    let to_space = d.space();
    let from_space = d.space();
    let to = Address::read(d, 0, to_space)?;
    let from = Address::read(d, 1, from_space)?;
    let &Operand::Number(Number::Integer(size @ (4 | 8 | 16))) = d.operand(2)? else {
        return Err("its size is not 4, 8 or 16".into());
    };
    let given = if d.count() > 3 + hinted { d.source(3, Type::B32)? } else { d.constant(size) };
    let skips = matches!(given, Source::Register(Register { ty: Type::Pred, .. }));
    Ok(Box::new(move |context| {
        let lanes = context.lanes;
        let sources = from.resolve(context);
        let given = given.rows(context.registers)[0];
        let lengths = Row::from_fn(|lane| {
            if skips { size as u32 * (1 - given[lane].min(1)) } else { given[lane].min(size as u32) }
        });
        let words = &mut [Row::ZERO; 4][..size as usize / 4];
        let whole = lengths.equal_to(size as u32) & lanes;
        if whole != 0 {
            context.lanes = whole;
            let mut loaded = [Row::ZERO; 4];
            if let Err(fault) = context.load(&sources, size as u32, &mut loaded[..words.len()]) {
                return fault;
            }
            words.iter_mut().zip(&loaded).for_each(|(word, loaded)| word.assign(loaded, whole));
        }
        for lane in each(lanes & !whole & lengths.nonzero()) {
            let mut bytes = [0; 16];
            let address = sources.get(lane);
            context.depend_on_order();
            if !context.peek(lane, address, &mut bytes[..lengths[lane] as usize]) {
                return context.fail(
                    FaultKind::IllegalAddress,
                    lane,
                    format!("the copy from {address:#x} is outside every allocation"),
                );
            }
            words
                .iter_mut()
                .zip(bytes.as_chunks().0)
                .for_each(|(word, bytes)| word[lane] = u32::from_le_bytes(*bytes));
        }
        context.lanes = lanes;
        done(context.store(&to.resolve(context), size as u32, words))
    }))
}
