//! Unwinds an x86-64 thread, by `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, LittleEndian, RegisterRule, UnwindContext, UnwindSection, X86_64,
};

use crate::Symbols;

/// The registers that unwinding needs.
#[derive(Clone, Copy)]
pub struct Unwinding {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Symbols {
    /// `pc` is where `frame` is in this file, and `word` reads the stack.
    pub fn caller(&self, pc: u64, frame: Unwinding, word: impl Fn(u64) -> Option<u64>) -> Option<Unwinding> {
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
        Some(Unwinding { pc: saved(X86_64::RA)?, sp, fp: saved(X86_64::RBP).unwrap_or(frame.fp) })
    }
}
