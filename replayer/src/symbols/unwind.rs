//! Unwinds a host thread, by `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, LittleEndian, RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use rewarp_host::record::trap_at;
use rewarp_schema::HostAddr;

use super::{Scope, SymbolCache, Symbols, demangle};
use crate::engine::{Engine, Process};
use crate::scratch::Scratch;

const MOST_FRAMES: usize = 128;

#[derive(Clone, Copy)]
struct Frame {
    pc: u64,
    sp: u64,
    fp: u64,
}

/// The calls that the current thread is in, innermost first, without those that a compiler made for a launch.
pub fn host_frames(engine: &dyn Engine, scratch: &Scratch, symbols: &mut SymbolCache) -> Vec<Scope> {
    let (mappings, kernels) = (engine.process().mappings(), engine.modules().kernel_names());
    let mut frames = Vec::new();
    for pc in return_addresses(engine.process(), scratch, symbols).into_iter().map(|it| it.wrapping_sub(1)) {
        let loaded = symbols.host(scratch, &mappings, pc);
        let name = loaded.symbols.function(pc.wrapping_sub(loaded.bias)).map(|it| it.1.clone());
        frames.extend(loaded.frames(pc));
        // nvcc calls its stub from a host function that is named like the kernel. Either may be inlined.
        let is_stub = |it: &Scope| {
            it.function.contains("__device_stub_") || kernels.iter().any(|name| demangle(name) == it.function)
        };
        if let Some(last) = frames.iter().rposition(is_stub) {
            frames.drain(..=last);
        }
        if name.is_some_and(|name| name == "main") {
            break;
        }
    }
    frames
}

fn return_addresses(process: &dyn Process, scratch: &Scratch, symbols: &mut SymbolCache) -> Vec<u64> {
    let Some(at) = process.registers(process.current_thread()).map(|it| it.general) else {
        return Vec::new();
    };
    let word = |address| {
        let mut bytes = [0; 8];
        (process.read(HostAddr(address), &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    };
    let mappings = process.mappings();
    let mut caller = |frame: Frame, pc: u64| {
        let loaded = symbols.host(scratch, &mappings, pc);
        loaded.symbols.caller(pc.wrapping_sub(loaded.bias), frame, word)
    };
    // A trap stands for a whole runtime function.
    let first = match word(at.rip).and_then(|code| trap_at(&code.to_le_bytes())) {
        Some(_) => word(at.rsp).map(|pc| Frame { pc, sp: at.rsp.wrapping_add(8), fp: at.rbp }),
        None => caller(Frame { pc: at.rip, sp: at.rsp, fp: at.rbp }, at.rip),
    };
    let frames = std::iter::successors(first, |&frame| caller(frame, frame.pc.wrapping_sub(1)));
    frames.take(MOST_FRAMES).map(|frame| frame.pc).collect()
}

impl Symbols {
    fn caller(&self, pc: u64, frame: Frame, word: impl Fn(u64) -> Option<u64>) -> Option<Frame> {
        let (rules, mut context) = (EhFrame::new(&self.rules.0, LittleEndian), UnwindContext::new());
        let bases = BaseAddresses::default().set_eh_frame(self.rules.1);
        let row = rules.unwind_info_for_address(&bases, &mut context, pc, EhFrame::cie_from_offset).ok()?;
        let sp = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                frame.sp.wrapping_add_signed(offset)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                frame.fp.wrapping_add_signed(offset)
            }
            _ => return None,
        };
        let saved = |register| match row.register(register) {
            RegisterRule::Offset(offset) => word(sp.wrapping_add_signed(offset)),
            _ => None,
        };
        Some(Frame { pc: saved(X86_64::RA)?, sp, fp: saved(X86_64::RBP).unwrap_or(frame.fp) })
    }
}
