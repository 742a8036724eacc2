//! The table's rows for the instructions that go to memory. Flat, global, scratch and buffer instructions share their
//! opcodes.

use half::bf16;

use super::arithmetic::{max, min};
use super::kernel::{from_half, to_half};
use super::nan::settled;
use super::{Action, Family, Table, Type};

#[derive(Clone, Copy)]
pub struct Transfer {
    pub kind: Kind,
    pub bytes: u32,
    /// For an instruction that makes two accesses, such as `ds_read2`, the bytes in one unit of its offsets.
    pub stride: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Into a whole register, or into this half of one.
    Load {
        signed: bool,
        half: Option<u32>,
    },
    Store {
        high: bool,
    },
    /// `returns` is for shared memory only: elsewhere the `glc` bit says whether the old value is returned. `tallies`
    /// is set for all but exchanges and compare-and-swap.
    Atomic {
        update: Update,
        operands: u8,
        returns: bool,
        tallies: bool,
    },
    /// Loads a word for each lane into the shared memory at `m0`.
    IntoShared,
    Swizzle,
    Permute {
        backward: bool,
    },
    /// Writes back or invalidates a cache.
    Fence,
    GridBarrier,
}

/// What an instruction does with a texture or a surface. They have one level, so `mip` changes nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Image {
    Load,
    Store,
    Sample,
    /// Loads so many channels from a texture over linear memory.
    Fetch(u8),
}

/// What is added to the opcode of a load to find the row for its form with `lds`.
pub const INTO_SHARED: u32 = 0x80;

fn singles(operands: [u64; 2], compute: impl Fn(f32, f32) -> f32) -> u64 {
    let [a, b] = operands.map(|bits| f32::from_bits(bits as u32));
    settled(Type::F32, compute(a, b).to_bits().into(), operands.map(|bits| (Type::F32, bits)))
}

fn doubles(operands: [u64; 2], compute: impl Fn(f64, f64) -> f64) -> u64 {
    let [a, b] = operands.map(f64::from_bits);
    settled(Type::F64, compute(a, b).to_bits(), operands.map(|bits| (Type::F64, bits)))
}

fn add_halves(old: u64, a: u64, _: u64) -> u64 {
    let part = |word: u64, at: u32| f64::from(from_half(word as u32 >> at));
    let sum = |at: u32| to_half(part(old, at) + part(a, at)).into();
    [0, 16].map(|at| settled(Type::F16, sum(at), [old, a].map(|it| (Type::F16, it >> at))) << at).iter().sum()
}

fn add_brain_halves(old: u64, a: u64, _: u64) -> u64 {
    let sum = |at: u32| singles([old, a].map(|word| (word >> at & 0xffff) << 16), |a, b| a + b) as u32;
    [0, 16].map(|at| u64::from(bf16::from_f32(f32::from_bits(sum(at))).to_bits()) << at).iter().sum()
}

/// Gives the new value, from the old one and two operands.
pub type Update = fn(u64, u64, u64) -> u64;

/// In the place of an opcode: the instruction does not exist for that memory.
const NONE: u32 = u32::MAX;
/// A row has the name and the opcode in shared memory, the same in global memory, the bytes, and the update. In shared
/// memory, the form that returns has an opcode 0x20 higher.
const ATOMICS: [(&str, u32, &str, u32, u32, Update); 38] = [
    ("add_u32", 0x00, "add", 0x42, 4, |old, a, _| old.wrapping_add(a)),
    ("sub_u32", 0x01, "sub", 0x43, 4, |old, a, _| old.wrapping_sub(a)),
    ("rsub_u32", 0x02, "", NONE, 4, |old, a, _| a.wrapping_sub(old)),
    ("inc_u32", 0x03, "inc", 0x4b, 4, |old, a, _| if old >= a { 0 } else { old + 1 }),
    ("dec_u32", 0x04, "dec", 0x4c, 4, |old, a, _| if old == 0 || old > a { a } else { old - 1 }),
    ("min_i32", 0x05, "smin", 0x44, 4, |old, a, _| (old as i32).min(a as i32) as u64),
    ("max_i32", 0x06, "smax", 0x46, 4, |old, a, _| (old as i32).max(a as i32) as u64),
    ("min_u32", 0x07, "umin", 0x45, 4, |old, a, _| old.min(a)),
    ("max_u32", 0x08, "umax", 0x47, 4, |old, a, _| old.max(a)),
    ("and_b32", 0x09, "and", 0x48, 4, |old, a, _| old & a),
    ("or_b32", 0x0a, "or", 0x49, 4, |old, a, _| old | a),
    ("xor_b32", 0x0b, "xor", 0x4a, 4, |old, a, _| old ^ a),
    ("mskor_b32", 0x0c, "", NONE, 4, |old, a, b| old & !a | b),
    ("wrxchg_b32", 0x0d, "swap", 0x40, 4, |_, a, _| a),
    ("cmpst_b32", 0x10, "", NONE, 4, |old, a, b| if old == a { b } else { old }),
    ("", NONE, "cmpswap", 0x41, 4, |old, a, b| if old == b { a } else { old }),
    ("min_f32", 0x12, "", NONE, 4, |old, a, _| singles([old, a], min)),
    ("max_f32", 0x13, "", NONE, 4, |old, a, _| singles([old, a], max)),
    ("add_f32", 0x15, "add_f32", 0x4d, 4, |old, a, _| singles([old, a], |a, b| a + b)),
    ("add_u64", 0x40, "add_x2", 0x62, 8, |old, a, _| old.wrapping_add(a)),
    ("sub_u64", 0x41, "sub_x2", 0x63, 8, |old, a, _| old.wrapping_sub(a)),
    ("rsub_u64", 0x42, "", NONE, 8, |old, a, _| a.wrapping_sub(old)),
    ("inc_u64", 0x43, "inc_x2", 0x6b, 8, |old, a, _| if old >= a { 0 } else { old + 1 }),
    ("dec_u64", 0x44, "dec_x2", 0x6c, 8, |old, a, _| if old == 0 || old > a { a } else { old - 1 }),
    ("min_i64", 0x45, "smin_x2", 0x64, 8, |old, a, _| (old as i64).min(a as i64) as u64),
    ("max_i64", 0x46, "smax_x2", 0x66, 8, |old, a, _| (old as i64).max(a as i64) as u64),
    ("min_u64", 0x47, "umin_x2", 0x65, 8, |old, a, _| old.min(a)),
    ("max_u64", 0x48, "umax_x2", 0x67, 8, |old, a, _| old.max(a)),
    ("and_b64", 0x49, "and_x2", 0x68, 8, |old, a, _| old & a),
    ("or_b64", 0x4a, "or_x2", 0x69, 8, |old, a, _| old | a),
    ("xor_b64", 0x4b, "xor_x2", 0x6a, 8, |old, a, _| old ^ a),
    ("mskor_b64", 0x4c, "", NONE, 8, |old, a, b| old & !a | b),
    ("wrxchg_b64", 0x4d, "swap_x2", 0x60, 8, |_, a, _| a),
    ("cmpst_b64", 0x50, "", NONE, 8, |old, a, b| if old == a { b } else { old }),
    ("", NONE, "cmpswap_x2", 0x61, 8, |old, a, b| if old == b { a } else { old }),
    ("min_f64", 0x52, "min_f64", 0x50, 8, |old, a, _| doubles([old, a], min)),
    ("max_f64", 0x53, "max_f64", 0x51, 8, |old, a, _| doubles([old, a], max)),
    ("add_f64", 0x5c, "add_f64", 0x4f, 8, |old, a, _| doubles([old, a], |a, b| a + b)),
];

const fn load(signed: bool, half: Option<u32>) -> Kind {
    Kind::Load { signed, half }
}

const LOAD: Kind = load(false, None);
const STORE: Kind = Kind::Store { high: false };

/// The loads and stores, with the same columns as [`ATOMICS`], but a kind in the place of the update.
const MOVES: [(&str, u32, &str, u32, u32, Kind); 22] = [
    ("read_u8", 0x3a, "load_ubyte", 0x10, 1, LOAD),
    ("read_i8", 0x39, "load_sbyte", 0x11, 1, load(true, None)),
    ("read_u16", 0x3c, "load_ushort", 0x12, 2, LOAD),
    ("read_i16", 0x3b, "load_sshort", 0x13, 2, load(true, None)),
    ("read_b32", 0x36, "load_dword", 0x14, 4, LOAD),
    ("read_b64", 0x76, "load_dwordx2", 0x15, 8, LOAD),
    ("read_b96", 0xfe, "load_dwordx3", 0x16, 12, LOAD),
    ("read_b128", 0xff, "load_dwordx4", 0x17, 16, LOAD),
    ("write_b8", 0x1e, "store_byte", 0x18, 1, STORE),
    ("write_b8_d16_hi", 0x54, "store_byte_d16_hi", 0x19, 1, Kind::Store { high: true }),
    ("write_b16", 0x1f, "store_short", 0x1a, 2, STORE),
    ("write_b16_d16_hi", 0x55, "store_short_d16_hi", 0x1b, 2, Kind::Store { high: true }),
    ("write_b32", 0x0d, "store_dword", 0x1c, 4, STORE),
    ("write_b64", 0x4d, "store_dwordx2", 0x1d, 8, STORE),
    ("write_b96", 0xde, "store_dwordx3", 0x1e, 12, STORE),
    ("write_b128", 0xdf, "store_dwordx4", 0x1f, 16, STORE),
    ("read_u8_d16", 0x56, "load_ubyte_d16", 0x20, 1, load(false, Some(0))),
    ("read_u8_d16_hi", 0x57, "load_ubyte_d16_hi", 0x21, 1, load(false, Some(1))),
    ("read_i8_d16", 0x58, "load_sbyte_d16", 0x22, 1, load(true, Some(0))),
    ("read_i8_d16_hi", 0x59, "load_sbyte_d16_hi", 0x23, 1, load(true, Some(1))),
    ("read_u16_d16", 0x5a, "load_short_d16", 0x24, 2, load(false, Some(0))),
    ("read_u16_d16_hi", 0x5b, "load_short_d16_hi", 0x25, 2, load(false, Some(1))),
];

fn atomic(name: &str, update: Update, returns: bool) -> Kind {
    Kind::Atomic {
        update,
        operands: 1 + u8::from(name.starts_with("cmp") || name.starts_with("mskor")),
        returns,
        tallies: !["cmp", "swap", "wrxchg"].iter().any(|it| name.starts_with(it)),
    }
}

/// Adds the memory and image instructions that RDNA has and CDNA lacks.
pub(super) fn rdna_rows(table: &mut Table) {
    // Unlike CDNA's `cmpst`, it takes the new value first.
    let swap: Update = |old, a, b| if old == b { a } else { old };
    let subtract: Update = |old, a, _| old.saturating_sub(a);
    for (family, opcode, name, bytes, kind) in [
        (Family::Ds, 0x10, "cmpstore_b32", 4, atomic("cmp", swap, false)),
        (Family::Ds, 0x30, "cmpstore_rtn_b32", 4, atomic("cmp", swap, true)),
        (Family::Ds, 0x50, "cmpstore_b64", 8, atomic("cmp", swap, false)),
        (Family::Ds, 0x70, "cmpstore_rtn_b64", 8, atomic("cmp", swap, true)),
        (Family::Memory, 0x2b, "gl0_inv", 0, Kind::Fence),
        (Family::Memory, 0x2c, "gl1_inv", 0, Kind::Fence),
        (Family::Memory, 0x37, "atomic_csub_u32", 4, atomic("", subtract, false)),
        (Family::Memory, 0x51, "atomic_min_f32", 4, atomic("", |old, a, _| singles([old, a], min), false)),
        (Family::Memory, 0x52, "atomic_max_f32", 4, atomic("", |old, a, _| singles([old, a], max), false)),
    ] {
        table.add(family, opcode, name, Action::Memory(Transfer { kind, bytes, stride: None }));
    }
    for (opcode, name, image) in [
        (0x00, "image_load", Image::Load),
        (0x06, "image_store", Image::Store),
        (0x1b, "image_sample", Image::Sample),
        (0x1f, "image_sample_lz", Image::Sample),
    ] {
        table.add(Family::Image, opcode, name, Action::Image(image));
    }
}

pub(super) fn rows(table: &mut Table) {
    let is_gfx942 = table.is_gfx942();
    let mut add = |family, opcode, name: &str, bytes, stride, kind| {
        if opcode != NONE {
            table.add(family, opcode, name, Action::Memory(Transfer { kind, bytes, stride }));
        }
    };
    for (shared, opcode, global, global_opcode, bytes, update) in ATOMICS {
        add(
            Family::Memory,
            global_opcode,
            &format!("atomic_{global}"),
            bytes,
            None,
            atomic(global, update, false),
        );
        let Some((verb, ty)) = shared.split_once('_') else { continue };
        add(
            Family::Ds,
            opcode + 0x20,
            &format!("{verb}_rtn_{ty}"),
            bytes,
            None,
            atomic(shared, update, true),
        );
        if verb != "wrxchg" {
            add(Family::Ds, opcode, shared, bytes, None, atomic(shared, update, false));
        }
    }
    for (shared, opcode, global, global_opcode, bytes, kind) in MOVES {
        add(Family::Ds, opcode, shared, bytes, None, kind);
        add(Family::Memory, global_opcode, global, bytes, None, kind);
    }
    for (opcode, name, bytes, stride, kind) in [
        (0x0e, "write2_b32", 4, Some(4), STORE),
        (0x0f, "write2st64_b32", 4, Some(256), STORE),
        (0x4e, "write2_b64", 8, Some(8), STORE),
        (0x4f, "write2st64_b64", 8, Some(512), STORE),
        (0x37, "read2_b32", 4, Some(4), LOAD),
        (0x38, "read2st64_b32", 4, Some(256), LOAD),
        (0x77, "read2_b64", 8, Some(8), LOAD),
        (0x78, "read2st64_b64", 8, Some(512), LOAD),
        (0x9d, "gws_barrier", 4, None, Kind::GridBarrier),
        (0x3d, "swizzle_b32", 4, None, Kind::Swizzle),
        (0x3e, "permute_b32", 4, None, Kind::Permute { backward: false }),
        (0x3f, "bpermute_b32", 4, None, Kind::Permute { backward: true }),
    ] {
        add(Family::Ds, opcode, name, bytes, stride, kind);
    }
    add(Family::Memory, 0x14 + INTO_SHARED, "load_dword", 4, None, Kind::IntoShared);
    add(Family::Memory, 0x4e, "atomic_pk_add_f16", 4, None, atomic("", add_halves, false));
    if is_gfx942 {
        add(Family::Memory, 0x2a, "load_lds_dword", 4, None, Kind::IntoShared);
        add(Family::Memory, 0x52, "atomic_pk_add_bf16", 4, None, atomic("", add_brain_halves, false));
        add(Family::Ds, 0x17, "pk_add_f16", 4, None, atomic("", add_halves, false));
        add(Family::Ds, 0x18, "pk_add_bf16", 4, None, atomic("", add_brain_halves, false));
        add(Family::Ds, 0xb7, "pk_add_rtn_f16", 4, None, atomic("", add_halves, true));
        add(Family::Ds, 0xb8, "pk_add_rtn_bf16", 4, None, atomic("", add_brain_halves, true));
    }
    let fences: &[_] = match is_gfx942 {
        true => &[(0x28, "wbl2"), (0x29, "inv")],
        false => &[(0x28, "wbl2"), (0x29, "invl2"), (0x3e, "wbinvl1"), (0x3f, "wbinvl1_vol")],
    };
    for &(opcode, name) in fences {
        add(Family::Memory, opcode, name, 0, None, Kind::Fence);
    }
    if !is_gfx942 {
        for (family, opcode, name, image) in [
            (Family::Image, 0x00, "image_load", Image::Load),
            (Family::Image, 0x01, "image_load_mip", Image::Load),
            (Family::Image, 0x08, "image_store", Image::Store),
            (Family::Image, 0x09, "image_store_mip", Image::Store),
            (Family::Image, 0x20, "image_sample", Image::Sample),
            (Family::Memory, 0x00, "load_format_x", Image::Fetch(1)),
            (Family::Memory, 0x01, "load_format_xy", Image::Fetch(2)),
            (Family::Memory, 0x02, "load_format_xyz", Image::Fetch(3)),
            (Family::Memory, 0x03, "load_format_xyzw", Image::Fetch(4)),
        ] {
            table.add(family, opcode, name, Action::Image(image));
        }
    }
}
