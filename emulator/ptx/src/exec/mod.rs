//! The instructions. Each is decoded once, to a closure that runs it for a whole warp.
//!
//! The table `opcodes!` gives the function that decodes each opcode. That takes the modifiers and operands from a
//! `Decoder`, and returns the closure. An instruction with a modifier left over is refused, by a fault when it is
//! reached.

mod atomic;
mod bits;
mod carry;
mod cluster;
mod compare;
mod control;
mod convert;
mod decoder;
mod float;
mod format;
mod formula;
mod integer;
mod lanewise;
mod library;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod quick;
mod special;
mod stack;
mod texture;
mod video;
mod warp;

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Flow, Site, Successors, Votes, first};

use decoder::Decoded;
pub use decoder::{Constants, Decoder, Note, Used};
pub use formula::{Access, Given, describe, usage};
use lanewise::{Predicate, vectorised};

use crate::load::Register;
use crate::syntax::Operand;
use crate::types::Type;

pub const LANES: usize = 32;
pub type Row = rewarp_simt::Row<LANES>;
pub type Context<'a> = rewarp_simt::Context<'a, LANES>;
pub type Run = Box<dyn Fn(&mut Context<'_>) -> Flow + Send + Sync>;

pub struct Op {
    pub run: Run,
    extra: Option<Box<Extra>>,
    guard: Option<Box<Predicate>>,
}

impl Op {
    fn guard(&self) -> Option<&Predicate> {
        self.guard.as_deref()
    }
}

/// What the device may ask of an instruction, besides running it.
pub enum Extra {
    Call(control::Call),
    Exchange(warp::Exchange),
    Reduce(Register, fn(Votes) -> u32),
    Update(std::sync::Arc<rewarp_simt::Change>),
}

macro_rules! opcodes {
    ($($($name:literal)|+ => $decode:path,)*) => {
        #[test]
        fn support_page() {
            let names = [$($(($name, true)),+),*];
            rewarp_testing::expect_support_page("ptx", "PTX instructions", names);
        }

        fn decode_opcode(d: &mut Decoder<'_, '_>) -> Decoded {
            match d.name {
                $($($name)|+ => $decode(d),)*
                _ => Err("the software device lacks this instruction".into()),
            }
        }
    };
}

opcodes! {
    "add" | "addc" | "sub" | "subc" => integer::add,
    "mul" => integer::mul,
    "mad" | "madc" => integer::mad,
    "mul24" | "mad24" => integer::mul24,
    "div" | "rem" => integer::div,
    "abs" | "neg" => integer::sign,
    "min" | "max" => integer::extreme,
    "sad" => integer::sad,
    "dp2a" | "dp4a" => integer::dot,
    "and" | "or" | "xor" | "not" | "cnot" => bits::logic,
    "lop3" => bits::lop3,
    "shl" => bits::shl,
    "shr" => bits::shr,
    "shf" => bits::shf,
    "popc" | "clz" | "brev" => bits::count,
    "bfind" => bits::bfind,
    "fns" => bits::fns,
    "bfe" => bits::bfe,
    "bfi" => bits::bfi,
    "bmsk" | "szext" => bits::mask,
    "prmt" => bits::prmt,
    "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => float::only,
    "testp" => float::testp,
    "setp" => compare::setp,
    "set" => compare::set,
    "selp" => compare::selp,
    "slct" => compare::slct,
    "mov" => moves::mov,
    "cvt" => convert::cvt,
    "cvta" => moves::cvta,
    "isspacep" => moves::isspacep,
    "ld" | "ldu" => memory::load,
    "st" => memory::store,
    "cp" => memory::copy,
    "atom" | "red" => atomic::update,
    "mbarrier" => mbarrier::mbarrier,
    "tensormap" => memory::tensormap,
    "mapa" => cluster::mapa,
    "getctarank" => cluster::getctarank,
    "alloca" => stack::alloca,
    "stacksave" | "stackrestore" => stack::mark,
    "bra" => control::bra,
    "brx" => control::brx,
    "call" => control::call,
    "ret" | "exit" => control::leave,
    "trap" | "brkpt" => control::trap,
    "bar" | "barrier" => control::barrier,
    "nanosleep" => control::nanosleep,
    "membar" | "fence" | "prefetch" | "prefetchu" | "applypriority" | "discard" => control::nothing,
    "createpolicy" | "griddepcontrol" | "pmevent" | "setmaxnreg" => control::nothing,
    "activemask" => warp::activemask,
    "shfl" => warp::shfl,
    "vote" => warp::vote,
    "match" => warp::r#match,
    "redux" => warp::redux,
    "elect" => warp::elect,
    "mma" => matrix::mma,
    "wgmma" => matrix::wgmma,
    "wmma" => matrix::wmma,
    "ldmatrix" | "stmatrix" => matrix::rows,
    "movmatrix" => matrix::movmatrix,
    "tex" => texture::tex,
    "txq" | "suq" => texture::query,
    "suld" | "sust" => texture::surface,
    "vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vshl" | "vshr" | "vset" => video::video,
    "vadd2" | "vsub2" | "vabsdiff2" | "vmin2" | "vmax2" | "vavrg2" | "vset2" => video::video,
    "vadd4" | "vsub4" | "vabsdiff4" | "vmin4" | "vmax4" | "vavrg4" | "vset4" => video::video,
}

/// An instruction that cannot be decoded faults when a lane executes it.
pub fn decode(mut d: Decoder<'_, '_>) -> (Site<Op>, Note) {
    let run = decode_whole(&mut d).unwrap_or_else(|why| {
        tracing::debug!("`{}` will fault if it is executed: {why}", d.instruction.opcode);
        d.note.flow = None;
        d.note.reads.clear();
        d.note.writes.clear();
        d.note.addresses.clear();
        let message = format!("cannot execute `{}`: {why}", d.instruction.opcode);
        let next = d.note.guard.as_ref().map(|_| d.pc + 1).filter(|&next| next < d.function.code.end);
        d.successors = Successors::Listed(next.into_iter().collect());
        d.extra = None;
        d.note.unsupported = Some(why);
        Box::new(move |context| context.fail(FaultKind::Unsupported, first(context.lanes), message.clone()))
    });
    let run = match d.note.guard.clone() {
        Some(guard) if let Some(flow) = d.note.flow => guarded(guard, move |_| flow),
        Some(guard) => guarded(guard, run),
        None => run,
    };
    let meets = matches!(d.extra, Some(Extra::Exchange(_)));
    let guard = if meets { d.note.guard.clone().map(Box::new) } else { None };
    (Site::new(Op { run, extra: d.extra.map(Box::new), guard }, d.successors, meets), d.note)
}

fn decode_whole(d: &mut Decoder<'_, '_>) -> Decoded {
    if let Some((name, negated)) = d.instruction.guard {
        d.note.guard = Some(Predicate(d.value(&Operand::Name(name, 0), Type::Pred)?, negated));
        d.note.reads.clear();
    }
    let run = decode_opcode(d)?;
    d.note.copies =
        d.name == "mov" && d.note.guard.is_none() && d.note.reads.len() == 1 && d.note.writes.len() == 1;
    match d.modifiers.first() {
        Some(modifier) => Err(format!("the software device lacks its modifier .{modifier}")),
        None => Ok(run),
    }
}

fn guarded(guard: Predicate, run: impl Fn(&mut Context<'_>) -> Flow + Send + Sync + 'static) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            context.lanes &= guard.lanes(context.registers);
            if context.lanes == 0 { Flow::Next } else { run(context) }
        },
    )
}
