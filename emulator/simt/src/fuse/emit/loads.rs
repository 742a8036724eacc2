//! Emits what locates a load's bytes, and the calls of services.
//!
//! This is where compiled code checks bounds. It makes a pointer itself only if all lanes' bytes follow each other in
//! shared memory, in the kernel's arguments, or in a part of a page that `Global` has vouched for. For anything else it
//! asks a service.

use std::mem::offset_of;

use iced_x86::code_asm::*;
use rewarp_api::PAGE_SIZE;

use super::scalar::General;
use super::{Aside, Emitted, Emitter, field};
use crate::fuse::formula::{Interpreted, Load, Node};
use crate::fuse::run::Environment;
use crate::fuse::services::{CallSite, LoadSite, Service};
use crate::fuse::{Space, Word};
use crate::global::{MAPPED_PAGES, Mapping, PAGE_HASH};

impl Emitter<'_> {
    pub(super) fn locate(&mut self, word: Word, load: &Load, to: General, kept: &[Word]) -> Emitted {
        let reach = if load.stride == Some(0) { load.size } else { load.size * self.width };
        let alignment = self.outline.formula.alignment(load.size);
        let site = LoadSite {
            space: load.space,
            size: load.size,
            reach,
            alignment,
            base: [self.place(load.base[0])?, self.place(load.base[1])?],
            stride: load.stride,
            offset: load.offset,
            is_irregular: self.place(load.is_irregular)?,
            lanes: self.place(load.lanes)?,
            buffer: self.new_rows(load.size.div_ceil(4)) as usize,
        };
        let ask = self.a.create_label();
        let back = self.a.create_label();
        let failure = self.exit_for(word);
        self.asides.push(Aside::Ask { from: ask, service: self.services.len() as u32, back, failure });
        self.services.push(Service::Load(site));

        // No register may be loaded or spilled between a jump and its target.
        let start = self.scalar(load.start, kept)?;
        if *self.node(load.is_irregular) != Node::Constant(0) {
            let is_irregular = self.scalar(load.is_irregular, kept)?.low;
            self.a.test(is_irregular, is_irregular)?;
            self.a.jnz(ask)?;
        }
        match load.space {
            Space::Shared => self.a.lea(eax, start.whole + load.offset)?,
            Space::Arguments => {
                self.a.mov(eax, start.low)?;
                self.a.add(rax, load.offset)?;
            }
            Space::Global | Space::Generic => self.a.lea(rax, start.whole + load.offset)?,
        }
        self.a.test(eax, alignment - 1)?;
        self.a.jnz(ask)?;
        match load.space {
            Space::Shared => {
                self.find_within(field(offset_of!(Environment, shared_bytes)), reach, ask)?;
                self.a.add(rax, qword_ptr(field(offset_of!(Environment, shared))))?;
            }
            Space::Arguments => {
                self.find_within(field(offset_of!(Environment, argument_bytes)), reach, ask)?;
                self.a.add(rax, qword_ptr(field(offset_of!(Environment, arguments))))?;
            }
            Space::Global | Space::Generic => self.find_in_page(reach, ask)?,
        }
        self.mark(back)?;
        Ok(self.a.mov(to.whole, rax)?)
    }

    /// Jumps to `outside` unless `reach` bytes from `rax` on lie below the 32-bit number at `len`.
    fn find_within(&mut self, len: AsmMemoryOperand, reach: u32, outside: CodeLabel) -> Emitted {
        self.a.mov(ecx, dword_ptr(len))?;
        self.a.sub(ecx, reach)?;
        self.a.jb(outside)?;
        self.a.cmp(rax, rcx)?;
        Ok(self.a.ja(outside)?)
    }

    /// Turns the address in `rax` into a pointer, as `Global::map` would.
    fn find_in_page(&mut self, reach: u32, unknown: CodeLabel) -> Emitted {
        let own = |offset: usize| rdx + offset as i32;
        let least = dword_ptr(own(offset_of!(Mapping, least)));
        let most = dword_ptr(own(offset_of!(Mapping, most)));
        self.a.mov(rdx, rax)?;
        self.a.shr(rdx, PAGE_SIZE.ilog2())?;
        self.a.imul_3(edx, edx, PAGE_HASH as i32)?;
        self.a.shr(edx, u32::BITS - MAPPED_PAGES.ilog2())?;
        self.a.shl(edx, const { size_of::<Mapping>().ilog2() })?;
        self.a.add(rdx, qword_ptr(field(offset_of!(Environment, mappings))))?;
        self.a.sub(rax, qword_ptr(own(offset_of!(Mapping, start))))?;
        self.find_within(own(offset_of!(Mapping, len)), reach, unknown)?;
        self.a.mov(ecx, least)?;
        self.a.cmp(eax, ecx)?;
        self.a.cmovb(ecx, eax)?;
        self.a.mov(least, ecx)?;
        self.a.lea(ecx, rax + reach)?;
        self.a.cmp(ecx, most)?;
        self.a.cmovb(ecx, most)?;
        self.a.mov(most, ecx)?;
        Ok(self.a.add(rax, qword_ptr(own(offset_of!(Mapping, bytes))))?)
    }

    /// Its results are left in new scratch rows, which are its home.
    pub(super) fn interpret(&mut self, word: Word, call: &Interpreted) -> Emitted {
        let mut inputs = Vec::new();
        for &(row, value) in &call.inputs {
            inputs.push((row as usize, self.place(value)?));
        }
        let first = self.new_rows(call.results.len() as u32);
        self.homes.insert(word, first * self.row_bytes);
        let results = call.results.iter().map(|&row| row as usize).collect();
        let lanes = self.place(call.lanes)?;
        self.a.mov(eax, self.services.len() as u32)?;
        self.services.push(Service::Call(CallSite {
            pc: call.pc,
            inputs,
            results,
            buffer: first as usize,
            lanes,
        }));
        Ok(self.a.call(self.serve)?)
    }
}
