//! Encodes the few instructions that translations are made of. None of them changes a flag, unless it says so.

use iced_x86::Register;

/// Machine code on its way to `base`, which is below 2 GiB.
#[derive(Default)]
pub struct Code {
    pub base: u64,
    pub bytes: Vec<u8>,
}

impl Code {
    pub fn restart(&mut self, base: u64) {
        self.base = base;
        self.bytes.clear();
    }

    pub fn here(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn dword(&mut self, value: u64) {
        self.raw(&(value as u32).to_le_bytes());
    }

    /// Emits a move between `register` and a slot. Slots are named relative to the pc: Zen 4 then hands a stored value
    /// to its load at once, where an absolute address takes seven cycles.
    fn with_slot(&mut self, opcode: u8, register: Register, slot: u64) {
        let number = register.number() as u8;
        self.raw(&[0x48 | (number >> 3) << 2, opcode, (number & 7) << 3 | 5]);
        self.displacement(slot);
    }

    pub fn store(&mut self, slot: u64, register: Register) {
        self.with_slot(0x89, register, slot);
    }

    pub fn load(&mut self, register: Register, slot: u64) {
        self.with_slot(0x8b, register, slot);
    }

    /// Writes the low 32 bits of `value`.
    pub fn store_dword(&mut self, slot: u64, value: u64) {
        // The displacement counts from the end of the instruction, which is after the value.
        self.raw(&[0xc7, 0x05]);
        self.displacement(slot - 4);
        self.dword(value);
    }

    /// `mov register, value`
    pub fn constant(&mut self, register: Register, value: u64) {
        let number = register.number() as u8;
        if value <= u64::from(u32::MAX) {
            self.raw(&[0x40 | number >> 3, 0xb8 | number & 7]);
            self.dword(value);
        } else {
            self.raw(&[0x48 | number >> 3, 0xb8 | number & 7]);
            self.raw(&value.to_le_bytes());
        }
    }

    /// `sub qword [slot], 1`, which sets the flags.
    pub fn decrement(&mut self, slot: u64) {
        self.raw(&[0x48, 0x83, 0x2d]);
        self.displacement(slot - 1);
        self.raw(&[1]);
    }

    /// Takes one from `slot`, and leaves the result in `rcx` too.
    pub fn decrement_through_rcx(&mut self, slot: u64) {
        self.load(Register::RCX, slot);
        // lea rcx, [rcx - 1]
        self.raw(&[0x48, 0x8d, 0x49, 0xff]);
        self.store(slot, Register::RCX);
    }

    /// Makes `rcx` zero if `register`, which is not `rsp` or `r12`, holds `value`.
    pub fn compare_into_rcx(&mut self, register: Register, value: u64) {
        let number = register.number() as u8;
        if value < 1 << 31 {
            // lea rcx, [register - value]
            self.raw(&[0x48 | number >> 3, 0x8d, 0x88 | number & 7]);
            self.dword(value.wrapping_neg());
        } else {
            self.constant(Register::RCX, value.wrapping_neg());
            // lea rcx, [rcx + register]
            self.raw(&[0x48 | (number >> 3) << 1, 0x8d, 0x0c, (number & 7) << 3 | 1]);
        }
    }

    /// Returns where the displacement lies.
    pub fn jump(&mut self, target: u64) -> u64 {
        self.raw(&[JUMP]);
        self.displacement(target)
    }

    /// `condition` is the low four bits of a `jcc` opcode. Returns where the displacement lies.
    pub fn jump_if(&mut self, condition: u8, target: u64) -> u64 {
        self.raw(&jump_if_opcode(condition));
        self.displacement(target)
    }

    /// Emits the 32-bit displacement to `target` that ends an instruction. Returns where it lies.
    pub fn displacement(&mut self, target: u64) -> u64 {
        let site = self.here();
        self.raw(&displacement(site, target));
        site
    }

    /// Changes the displacement at `site`, which has not left this buffer.
    pub fn point(&mut self, site: u64, target: u64) {
        self.bytes[(site - self.base) as usize..][..4].copy_from_slice(&displacement(site, target));
    }

    /// One instruction of up to five bytes that does nothing.
    pub fn nop(&mut self, bytes: u64) {
        const NOPS: [&[u8]; 6] = [
            &[],
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
        ];
        self.raw(NOPS[bytes as usize]);
    }

    /// Starts a short forward branch, which [`Code::land`] ends.
    pub fn short(&mut self, opcode: u8) -> usize {
        self.raw(&[opcode, 0]);
        self.bytes.len()
    }

    pub fn land(&mut self, branch: usize) {
        self.bytes[branch - 1] = (self.bytes.len() - branch) as u8;
    }
}

pub const INT3: u8 = 0xcc;
pub const LOOP: u8 = 0xe2;
pub const JRCXZ: u8 = 0xe3;
pub const CALL: u8 = 0xe8;
pub const JUMP: u8 = 0xe9;
pub const SHORT_JUMP: u8 = 0xeb;
pub const IF_ZERO: u8 = 4;
pub const JUMP_BYTES: u64 = 5;

/// `condition` is the low four bits of a `jcc` opcode.
pub fn jump_if_opcode(condition: u8) -> [u8; 2] {
    [0x0f, 0x80 | condition]
}

/// A jump from `at` to `target`.
pub fn jump(at: u64, target: u64) -> [u8; JUMP_BYTES as usize] {
    let [a, b, c, d] = displacement(at + 1, target);
    [JUMP, a, b, c, d]
}

/// The four bytes at `site` that make a branch go to `target`.
pub fn displacement(site: u64, target: u64) -> [u8; 4] {
    (target.wrapping_sub(site + 4) as u32).to_le_bytes()
}
