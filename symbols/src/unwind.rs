//! Finds the caller of one frame of an x86-64 thread, from the rules in a file's `.eh_frame`.
//!
//! The `framehop` crate applies the rules, and `calls.rs` repeats this for a whole backtrace.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use gimli::{BaseAddresses, EhFrame, LittleEndian, UnwindSection};
use object::{Object, ObjectSection};

use crate::Symbols;

/// The registers that unwinding needs.
#[derive(Clone, Copy)]
pub struct Unwinding {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// One file's call frame information, at the file's own addresses.
pub(crate) struct CallFrames {
    eh_frame: Arc<[u8]>,
    eh_frame_address: u64,
    unwinder: UnwinderX86_64<Arc<[u8]>>,
    cache: RefCell<CacheX86_64>,
}

impl CallFrames {
    pub(crate) fn of(file: &object::File) -> Option<Self> {
        let addresses = |name| {
            let section = file.section_by_name(name)?;
            Some(section.address()..section.address().checked_add(section.size())?)
        };
        let data = |name| Some(Arc::<[u8]>::from(file.section_by_name(name)?.data().ok()?));
        let eh_frame = data(".eh_frame")?;
        let sections = ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: Some(eh_frame.clone()),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
        let eh_frame_address = addresses(".eh_frame")?.start;
        Some(Self { eh_frame, eh_frame_address, unwinder, cache: RefCell::new(CacheX86_64::new()) })
    }
}

impl Symbols {
    /// The frame that called `frame`. `at` is the frame's pc as an address of this file, and `word` reads the stack.
    pub(crate) fn caller(
        &self,
        at: FrameAddress,
        frame: Unwinding,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Option<Unwinding> {
        let Some(frames) = &self.call_frames else {
            tracing::debug!("a backtrace ends at {:#x}, whose file has no call frame information", frame.pc);
            return None;
        };
        let mut registers = UnwindRegsX86_64::new(frame.pc, frame.sp, frame.fp);
        let mut read = |address| word(address).ok_or(());
        match frames.unwinder.unwind_frame(at, &mut registers, &mut frames.cache.borrow_mut(), &mut read) {
            Ok(return_address) => {
                Some(Unwinding { pc: return_address?, sp: registers.sp(), fp: registers.bp() })
            }
            Err(error) => {
                tracing::debug!("a backtrace ends at {:#x}: {error}", frame.pc);
                None
            }
        }
    }

    /// The addresses of the function that holds `pc`, even in a file with no symbols. This reads the whole section.
    pub fn unwound_range(&self, pc: u64) -> Option<Range<u64>> {
        let frames = self.call_frames.as_ref()?;
        let bases = BaseAddresses::default().set_eh_frame(frames.eh_frame_address);
        let section = EhFrame::new(&frames.eh_frame, LittleEndian);
        let entry = section.fde_for_address(&bases, pc, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }
}
