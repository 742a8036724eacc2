//! `alloca`, which takes from a fixed part of the frame.

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Flow, each, window};

use super::lanewise::scalar;
use super::{Decoded, Decoder, LANES};
use crate::load::Register;
use crate::syntax::{Number, Operand};
use crate::types::Type;

pub fn alloca(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let arena = d.function.layout.arena.clone();
    let to = d.destination(0, ty)?;
    let size = d.source(1, ty)?;
    let alignment =
        if let Ok(&Operand::Number(Number::Integer(given @ 1..=4096))) = d.operand(2) { given } else { 8 };
    Ok(Box::new(move |context| {
        let floor = u64::from(context.local_byte + arena.start);
        let mut taken = [(0, 0); LANES];
        for lane in each(context.lanes) {
            let start = (floor + u64::from(context.registers[Register::ARENA_USED.row as usize][lane]))
                .next_multiple_of(alignment);
            let used = (start - floor).saturating_add(size.bits(context.registers, lane));
            if used > arena.len() as u64 {
                return context.fail(
                    FaultKind::StackOverflow,
                    lane,
                    format!("`alloca` has only {} bytes in a frame", arena.len()),
                );
            }
            taken[lane] = (window::local(context.first_thread + lane as u32, start as u32), used);
        }
        to.fill_any(context, |lane| taken[lane].0);
        Register::ARENA_USED.fill_any(context, |lane| taken[lane].1);
        Flow::Next
    }))
}

/// `stacksave` and `stackrestore`.
pub fn mark(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let used = Register::ARENA_USED;
    let (to, from) = if d.name == "stacksave" {
        (d.destination(0, ty)?, d.reads(used, Type::B32)?)
    } else {
        (used, d.source(0, ty)?)
    };
    Ok(scalar(to, [from], |[used]| used))
}
