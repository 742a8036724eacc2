//! The calls that encode tensor maps, which describe a tensor to a kernel's bulk copies.
//!
//! The bytes of a map are opaque to the program. On a GPU its driver makes them, and on the software device they have
//! rewarp's own layout.

use Parameter::{Array, Word};
use rewarp_ptx::TensorMap;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::context::Cx;
use crate::error::{Code, Result, ensure, ensure_that, unsupported};
use crate::vendor::protocol::{Argument, Forward, Forwarded, Query};

const MAP_ALIGNMENT: u64 = 64;
const MAX_STRIDE: u64 = (1 << 40) - 1;
const MAX_ELEMENT_STRIDE: u32 = 8;
/// The number that kernels have for each `CUtensorMapDataType`, and the first of those that are floating-point.
const ELEMENTS: [u32; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12];
const FIRST_FLOAT: u32 = 6;
const L2_PROMOTIONS: u32 = 4;
const FILL_WITH_NAN: u32 = 1;

/// A parameter of an encoding function, after the tensor's address.
#[derive(Clone, Copy)]
enum Parameter {
    Word,
    /// A pointer to an array of `rank - fewer` elements, each of `bytes` bytes.
    Array {
        bytes: u64,
        fewer: u64,
    },
}

const SIZES: Parameter = Array { bytes: 8, fewer: 0 };
const STRIDES: Parameter = Array { bytes: 8, fewer: 1 };
const EACH: Parameter = Array { bytes: 4, fewer: 0 };
const CORNER: Parameter = Array { bytes: 4, fewer: 2 };
const TILED: &[Parameter] = &[SIZES, STRIDES, EACH, EACH, Word, Word, Word, Word];
const IM2COL: &[Parameter] = &[SIZES, STRIDES, CORNER, CORNER, Word, Word, EACH, Word, Word, Word, Word];
const IM2COL_WIDE: &[Parameter] =
    &[SIZES, STRIDES, Word, Word, Word, Word, EACH, Word, Word, Word, Word, Word];

calls! { c;
    Context cuTensorMapEncodeTiled(out: u64, element: u32, rank: u32, address: u64) => match c.is_on_gpu() {
        true => c.encode_on_gpu("cuTensorMapEncodeTiled", out, [element.into(), rank.into(), address], TILED),
        false => c.encode_tiled(out, element, rank, address),
    };
    Context cuTensorMapEncodeIm2col(out: u64, element: u32, rank: u32, address: u64) =>
        c.encode_on_gpu("cuTensorMapEncodeIm2col", out, [element.into(), rank.into(), address], IM2COL);
    Context cuTensorMapEncodeIm2colWide(out: u64, element: u32, rank: u32, address: u64) =>
        c.encode_on_gpu("cuTensorMapEncodeIm2colWide", out, [element.into(), rank.into(), address], IM2COL_WIDE);
    Context cuTensorMapReplaceAddress(at: u64, address: u64) => {
        if c.is_on_gpu() {
            return c.compute_map("cuTensorMapReplaceAddress", at, vec![Argument::Word(address)]).map(|()| 0);
        }
        let mut map = TensorMap::read_from_bytes(&c.call.bytes(at, size_of::<TensorMap>() as u64)?).map_err(|_| Code::InvalidValue)?;
        map.address = address;
        c.put_tensor_map(at, &map)
    };
}

fn require(condition: bool, rule: &str) -> Result {
    ensure_that(condition, Code::InvalidValue, || rule.into())
}

impl Cx<'_, '_> {
    /// Has the GPU's driver encode a map. `first` are the type of element, the rank and the address, and `rest`
    /// describes the call's other parameters.
    fn encode_on_gpu(&mut self, function: &str, out: u64, first: [u64; 3], rest: &[Parameter]) -> Result {
        if !self.is_on_gpu() {
            return unsupported("on the software device");
        }
        let [_, rank, _] = first;
        require((1..=TensorMap::MAX_RANK as u64).contains(&rank), "a tensor has 1 to 5 dimensions")?;
        let mut arguments = Vec::from(first.map(Argument::Word));
        for parameter in rest {
            let word = self.call.argument()?;
            arguments.push(match *parameter {
                Array { bytes, fewer } if word != 0 => {
                    Argument::Buffer(self.call.bytes(word, bytes * rank.saturating_sub(fewer))?)
                }
                Array { .. } | Word => Argument::Word(word),
            });
        }
        self.compute_map(function, out, arguments)
    }

    /// Has the driver change the map at `at`, which is the function's first argument.
    fn compute_map(&mut self, function: &str, at: u64, mut arguments: Vec<Argument>) -> Result {
        require(at.is_multiple_of(MAP_ALIGNMENT), "a tensor map lies at a multiple of 64 bytes")?;
        arguments.insert(0, Argument::Buffer(self.call.bytes(at, size_of::<TensorMap>() as u64)?));
        let call = Forward { function: function.into(), arguments };
        let Forwarded { code, buffers } =
            self.ask_driver(&Query::Compute { device: self.ordinal(), call })?;
        ensure(code == Code::Success as u32, Code::from_number(code).unwrap_or(Code::Unknown))?;
        Ok(self.call.write(at, &buffers[0])?)
    }

    fn encode_tiled(&mut self, out: u64, element: u32, rank: u32, address: u64) -> Result {
        let [sizes, strides, box_sizes, element_strides] = self.call.arguments()?;
        let [interleave, swizzle, promotion, fill] = self.call.arguments()?.map(|word: u64| word as u32);
        require((1..=TensorMap::MAX_RANK as u32).contains(&rank), "a tensor has 1 to 5 dimensions")?;
        ensure(promotion < L2_PROMOTIONS && fill <= FILL_WITH_NAN, Code::InvalidValue)?;
        require(fill != FILL_WITH_NAN || element >= FIRST_FLOAT, "integers cannot be filled with NaNs")?;
        let Some(&element) = ELEMENTS.get(element as usize) else {
            return unsupported("with packed elements");
        };
        let mut map = TensorMap {
            address,
            mark: TensorMap::MARK,
            last_dimension: rank - 1,
            element,
            swizzle,
            fill,
            ..TensorMap::new_zeroed()
        };
        let (Some(element_bytes), Some(swizzle_bytes), 0) =
            (map.element_bytes(), map.swizzle_bytes(), interleave)
        else {
            return unsupported("with this swizzle or interleaving");
        };
        for (to, size) in map.sizes.iter_mut().zip(self.call.array::<u64>(sizes, rank.into())?) {
            require((1..=1 << u32::BITS).contains(&size), "a dimension has 1 to 2^32 elements")?;
            // A size of 2^32 is stored as one less, since no coordinate reaches the last element.
            *to = size.min(u32::MAX.into()) as u32;
        }
        for (to, stride) in map.strides.iter_mut().zip(self.call.array::<u64>(strides, (rank - 1).into())?) {
            require(
                stride <= MAX_STRIDE && stride.is_multiple_of(TensorMap::GRANULE.into()),
                "a stride is a multiple of 16 bytes, below 2^40",
            )?;
            *to = stride;
        }
        for (to, size) in map.box_sizes.iter_mut().zip(self.call.array::<u32>(box_sizes, rank.into())?) {
            require(
                (1..=TensorMap::MAX_BOX_SIZE).contains(&size),
                "a box has 1 to 256 elements in each dimension",
            )?;
            *to = size;
        }
        for (to, stride) in
            map.element_strides.iter_mut().zip(self.call.array::<u32>(element_strides, rank.into())?)
        {
            require((1..=MAX_ELEMENT_STRIDE).contains(&stride), "an element stride is 1 to 8")?;
            *to = stride;
        }
        let row_bytes = map.box_sizes[0] * element_bytes;
        require(row_bytes.is_multiple_of(TensorMap::GRANULE), "a box's row is a multiple of 16 bytes")?;
        require(swizzle == 0 || row_bytes <= swizzle_bytes, "a box's row is no longer than its swizzle")?;
        self.put_tensor_map(out, &map)
    }

    fn put_tensor_map(&mut self, at: u64, map: &TensorMap) -> Result {
        require(at.is_multiple_of(MAP_ALIGNMENT), "a tensor map lies at a multiple of 64 bytes")?;
        require(
            map.address.is_multiple_of(TensorMap::GRANULE.into()),
            "a tensor begins at a multiple of 16 bytes",
        )?;
        Ok(self.call.write(at, map.as_bytes())?)
    }
}
