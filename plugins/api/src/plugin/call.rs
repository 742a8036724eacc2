//! The arguments of a trapped call, under the System V x86-64 convention.
//!
//! A plugin takes them from [`Call`] one after another, each as its Rust type, and need not know which came in
//! registers. Pointers lead into the program, so they are read and written through it too.

use std::marker::PhantomData;

use rewarp_schema::{Dim3, HostAddr};
use zerocopy::IntoBytes;

use super::error::BadPointer;
use super::host::Host;
use super::pattern::{NUMBER_BYTES, Pattern, Place, STACK};

/// The longest string that is read from the program.
const STRING_LIMIT: usize = 1 << 30;
/// The most bytes that are read as one argument.
const BYTES_LIMIT: u64 = 4 << 30;
const HOST_PAGE: u64 = 4096;
const WORD: usize = 8;
/// The most registers that one argument takes. A larger argument is passed on the stack.
const MOST_REGISTERS_OF_ONE: usize = 2;

/// A call in progress. Arguments are taken in order.
pub struct Call<'a> {
    pub host: &'a mut dyn Host,
    registers: [u64; 6],
    used: usize,
    stack: u64,
    /// The bytes of the stack that arguments have been taken from.
    stack_bytes: usize,
    /// A bit for each of the first 32-bit numbers of the [seen bytes](Pattern) that an argument has been taken from.
    taken: u128,
    last_place: Place,
}

impl<'a> Call<'a> {
    /// `stack` is the stack pointer at the function's first instruction.
    pub fn new(host: &'a mut dyn Host, registers: [u64; 6], stack: HostAddr) -> Self {
        Self {
            host,
            registers,
            used: 0,
            stack: stack.0 + WORD as u64,
            stack_bytes: 0,
            taken: 0,
            last_place: Place(0),
        }
    }

    pub fn argument<T: Argument>(&mut self) -> Result<T, BadPointer> {
        T::take(self)
    }

    /// Makes `word` the one argument that is left.
    pub fn continue_with(&mut self, word: u64) {
        self.used = self.registers.len() - 1;
        self.registers[self.used] = word;
    }

    /// The next `N` arguments, each of one word.
    pub fn arguments<const N: usize>(&mut self) -> Result<[u64; N], BadPointer> {
        let mut words = [0; N];
        for word in &mut words {
            *word = self.argument()?;
        }
        Ok(words)
    }

    /// Takes the next argument, which is an integer or a structure of integers. It lies in registers only if it is
    /// small and all of it fits.
    pub fn by_value<T: Plain>(&mut self) -> Result<T, BadPointer> {
        let words = T::BYTES.div_ceil(WORD);
        if words <= MOST_REGISTERS_OF_ONE && self.used + words <= self.registers.len() {
            let value = T::from_bytes(&self.registers[self.used..].as_bytes()[..T::BYTES]);
            self.note_taken(Place(WORD * self.used), T::BYTES);
            self.used += words;
            return Ok(value);
        }
        let value = self.get(self.stack + self.stack_bytes as u64)?;
        // The return address comes first.
        self.note_taken(STACK.plus(WORD + self.stack_bytes), T::BYTES);
        self.stack_bytes += WORD * words;
        Ok(value)
    }

    fn note_taken(&mut self, place: Place, len: usize) {
        self.last_place = place;
        for number in place.0 / NUMBER_BYTES..(place.0 + len).div_ceil(NUMBER_BYTES) {
            self.taken |= 1u128.unbounded_shl(number as u32);
        }
    }

    /// The next argument, with its place for a [`Pattern`].
    pub fn placed<T: Argument>(&mut self) -> Result<(T, Place), BadPointer> {
        let value = self.argument()?;
        Ok((value, self.last_place))
    }

    /// The pattern of the calls that have the same arguments as have been taken from this one.
    pub fn pattern(&self) -> Pattern {
        let mut pattern = Pattern::any(self.stack_bytes);
        for number in (0..u128::BITS as usize).filter(|number| self.taken >> number & 1 != 0) {
            pattern.keep(Place(number * NUMBER_BYTES), NUMBER_BYTES);
        }
        pattern
    }

    pub fn get<T: Plain>(&self, at: u64) -> Result<T, BadPointer> {
        Ok(T::from_bytes(&self.bytes(at, T::BYTES as u64)?))
    }

    pub fn set<T: Plain>(&mut self, at: u64, value: T) -> Result<(), BadPointer> {
        self.write(at, &value.to_bytes())
    }

    pub fn array<T: Plain>(&self, at: u64, count: u64) -> Result<Vec<T>, BadPointer> {
        let bytes = self.bytes(at, count.saturating_mul(T::BYTES as u64))?;
        Ok(bytes.chunks(T::BYTES).map(T::from_bytes).collect())
    }

    pub fn bytes(&self, at: u64, len: u64) -> Result<Vec<u8>, BadPointer> {
        if len > BYTES_LIMIT {
            return Err(BadPointer(HostAddr(at)));
        }
        let mut bytes = vec![0; len as usize];
        if len > 0 {
            self.host.read(HostAddr(at), &mut bytes)?;
        }
        Ok(bytes)
    }

    /// The bytes up to the first NUL.
    pub fn c_bytes(&self, start: u64) -> Result<Vec<u8>, BadPointer> {
        let mut text = Vec::new();
        while text.len() < STRING_LIMIT {
            let at = start.wrapping_add(text.len() as u64);
            let page = self.bytes(at, HOST_PAGE - at % HOST_PAGE)?;
            let end = page.iter().position(|&byte| byte == 0);
            text.extend(&page[..end.unwrap_or(page.len())]);
            if end.is_some() {
                return Ok(text);
            }
        }
        Err(BadPointer(HostAddr(start)))
    }

    pub fn string(&self, at: u64) -> Result<String, BadPointer> {
        Ok(String::from_utf8_lossy(&self.c_bytes(at)?).into_owned())
    }

    pub fn write(&mut self, at: u64, bytes: &[u8]) -> Result<(), BadPointer> {
        if bytes.is_empty() { Ok(()) } else { self.host.write(HostAddr(at), bytes) }
    }

    pub fn put<T: Plain>(&mut self, out: Out<T>, value: T) -> Result<(), BadPointer> {
        self.write(out.address, &value.to_bytes())
    }

    /// Like [`Call::put`], where the program may pass a null pointer.
    pub fn put_optional<T: Plain>(&mut self, out: Out<T>, value: T) -> Result<(), BadPointer> {
        if out.is_null() { Ok(()) } else { self.put(out, value) }
    }
}

/// A value with a fixed little-endian layout.
pub trait Plain: Sized {
    const BYTES: usize;
    /// `bytes` holds exactly [`Plain::BYTES`].
    fn from_bytes(bytes: &[u8]) -> Self;
    fn to_bytes(&self) -> Vec<u8>;
}

/// A type of parameter.
pub trait Argument: Sized {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer>;
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Plain for $type {
            const BYTES: usize = size_of::<Self>();

            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(std::array::from_fn(|i| bytes[i]))
            }

            fn to_bytes(&self) -> Vec<u8> {
                self.to_le_bytes().into()
            }
        }
    )*};
}
plain!(u8, u16, u32, i32, u64, i64, f32);

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
                call.by_value()
            }
        }
    )*};
}
integers!(u8, u16, u32, i32, u64, i64);

impl<T: Plain, const N: usize> Plain for [T; N] {
    const BYTES: usize = N * T::BYTES;

    fn from_bytes(bytes: &[u8]) -> Self {
        std::array::from_fn(|i| T::from_bytes(&bytes[i * T::BYTES..][..T::BYTES]))
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.iter().flat_map(T::to_bytes).collect()
    }
}

/// A structure of `N` words, passed by value.
impl<const N: usize> Argument for [u64; N] {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
        call.by_value()
    }
}

impl Plain for Dim3 {
    const BYTES: usize = 12;

    fn from_bytes(bytes: &[u8]) -> Self {
        let [x, y, z] = Plain::from_bytes(bytes);
        Self { x, y, z }
    }

    fn to_bytes(&self) -> Vec<u8> {
        [self.x, self.y, self.z].to_bytes()
    }
}

impl Argument for Dim3 {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
        call.by_value()
    }
}

/// A pointer through which a call returns a `T`.
pub struct Out<T> {
    pub address: u64,
    target: PhantomData<T>,
}

impl<T> Out<T> {
    pub fn at(address: u64) -> Self {
        Self { address, target: PhantomData }
    }

    pub fn is_null(&self) -> bool {
        self.address == 0
    }
}

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Argument for Out<T> {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
        u64::take(call).map(Self::at)
    }
}
