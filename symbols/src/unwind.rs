//! Unwinds an x86-64 thread, by `.eh_frame`.

use std::ops::Range;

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

/// Where a frame's caller is, at one pc.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    /// The caller's `sp` is `offset` from `fp` or else from `sp`.
    from_fp: bool,
    offset: i64,
    /// From the caller's `sp`.
    pc: i64,
    fp: Option<i64>,
}

impl Symbols {
    /// `pc` is where `frame` is in this file, and `word` reads the stack.
    pub(crate) fn caller(
        &self,
        pc: u64,
        frame: Unwinding,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Option<Unwinding> {
        let rule = (*self.known_rules.borrow_mut().entry(pc).or_insert_with(|| self.rule(pc)))?;
        let sp = if rule.from_fp { frame.fp } else { frame.sp }.wrapping_add_signed(rule.offset);
        let saved = |offset| word(sp.wrapping_add_signed(offset));
        Some(Unwinding { pc: saved(rule.pc)?, sp, fp: rule.fp.and_then(saved).unwrap_or(frame.fp) })
    }

    /// The addresses of the function that holds `pc`, even in a file with no symbols. This reads the whole section.
    pub fn unwound_range(&self, pc: u64) -> Option<Range<u64>> {
        let bases = BaseAddresses::default().set_eh_frame(self.rules.1);
        let rules = EhFrame::new(&self.rules.0, LittleEndian);
        let entry = rules.fde_for_address(&bases, pc, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }

    /// This reads the whole section.
    fn rule(&self, pc: u64) -> Option<Rule> {
        let (rules, mut context) = (EhFrame::new(&self.rules.0, LittleEndian), UnwindContext::new());
        let bases = BaseAddresses::default().set_eh_frame(self.rules.1);
        let row = rules.unwind_info_for_address(&bases, &mut context, pc, EhFrame::cie_from_offset).ok()?;
        let CfaRule::RegisterAndOffset { register: base @ (X86_64::RSP | X86_64::RBP), offset } = *row.cfa()
        else {
            return None;
        };
        let saved = |register| match row.register(register) {
            RegisterRule::Offset(offset) => Some(offset),
            _ => None,
        };
        Some(Rule { from_fp: base == X86_64::RBP, offset, pc: saved(X86_64::RA)?, fp: saved(X86_64::RBP) })
    }
}
