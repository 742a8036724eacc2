//! Sets up a launch as AMD's runtime and hardware would.
//!
//! Machine code expects more than its own arguments: hidden arguments after those, a *dispatch packet* that describes
//! the launch, and certain values in its first registers. The kernel's descriptor says which it wants.

use rewarp_api::isa::{LaneId, Launch};
use rewarp_schema::Dim3;
use rewarp_simt::{Coordinate, Formula, Function, Operation, Pc, window};
use zerocopy::IntoBytes;

use crate::abi::{DispatchPacket, KernelDescriptor, SystemRegister, UserRegisters};
use crate::load::metadata::Described;
use crate::module::Amdgpu;
use crate::registers::{EXEC, MODE, Row, SCALARS, set_pair, splat};

/// The further stack for a kernel that recurses or calls through pointers.
const DYNAMIC_STACK_BYTES: u32 = 64 << 10;
/// Older compilers add this guess to the stack of any kernel whose calls they have not followed.
const GUESSED_BYTES: u32 = 16 << 10;
/// Kernels may read this far past their arguments.
const PADDING: usize = 256;
const PACKET_BYTES: usize = size_of::<DispatchPacket>();
/// The descriptor of a buffer that interleaves the lanes' bytes, begins at 0 and has no end.
const SCRATCH_DESCRIPTOR: [u64; 2] = [1 << 63, 0x00ea_4fac_ffff_ffff];
/// `v0` has this many bits for each of a thread's coordinates.
const COORDINATE_BITS: u32 = 10;
const BLOCK_REGISTERS: [SystemRegister; 3] =
    [SystemRegister::WorkgroupIdX, SystemRegister::WorkgroupIdY, SystemRegister::WorkgroupIdZ];

/// A kernel, with the index of its function and what the code object says of it.
pub struct Entry {
    pub function: usize,
    pub descriptor: KernelDescriptor,
    pub described: Described,
}

impl Entry {
    /// The stack that the descriptor asks for, capped so that a damaged size cannot overflow a sum.
    fn private_bytes(&self) -> u32 {
        self.descriptor.private_segment_fixed_size.min(u32::MAX / 2)
    }

    /// The most local memory that a thread may use.
    pub fn stack_bytes(&self) -> u32 {
        self.private_bytes() + if self.descriptor.uses_dynamic_stack() { DYNAMIC_STACK_BYTES } else { 0 }
    }

    /// The local memory that a thread starts with.
    pub fn first_stack_bytes(&self) -> u32 {
        let asked = self.private_bytes();
        let known = asked.checked_sub(GUESSED_BYTES).unwrap_or(asked);
        known.next_multiple_of(Function::LOCAL_ALIGNMENT)
    }

    pub fn shared_bytes(&self, launch: &Launch) -> u64 {
        u64::from(self.described.shared_bytes) + u64::from(launch.dynamic_shared_bytes)
    }

    /// Returns a copy of the launch whose arguments are followed by the hidden arguments and the dispatch packet.
    pub fn complete(&self, launch: &Launch, module: &Amdgpu) -> Launch {
        let mut bytes = launch.arguments.clone();
        let end = self.described.arguments.iter().map(|it| it.offset + it.size).max().unwrap_or(0);
        bytes.resize((end.max(bytes.len()) + PADDING).next_multiple_of(PACKET_BYTES), 0);
        for argument in &self.described.arguments {
            if let Some(kind) = argument.kind.strip_prefix("hidden_") {
                let value = hidden_argument(kind, launch, module).to_le_bytes();
                let size = argument.size.min(value.len());
                bytes[argument.offset..][..size].copy_from_slice(&value[..size]);
            }
        }
        bytes.extend(self.packet(launch).as_bytes());
        Launch { arguments: bytes, ..launch.clone() }
    }

    fn packet(&self, launch: &Launch) -> DispatchPacket {
        let Launch { grid, block, .. } = launch;
        DispatchPacket {
            header: DispatchPacket::TYPE,
            setup: 3,
            workgroup_size_x: block.x as u16,
            workgroup_size_y: block.y as u16,
            workgroup_size_z: block.z as u16,
            grid_size_x: grid.x.wrapping_mul(block.x),
            grid_size_y: grid.y.wrapping_mul(block.y),
            grid_size_z: grid.z.wrapping_mul(block.z),
            private_segment_size: self.stack_bytes(),
            group_segment_size: self.shared_bytes(launch) as u32,
            kernarg_address: window::ARGUMENTS,
            ..DispatchPacket::default()
        }
    }
}

fn hidden_argument(kind: &str, launch: &Launch, module: &Amdgpu) -> u64 {
    match kind {
        "block_count_x" => launch.grid.x.into(),
        "block_count_y" => launch.grid.y.into(),
        "block_count_z" => launch.grid.z.into(),
        "group_size_x" => launch.block.x.into(),
        "group_size_y" => launch.block.y.into(),
        "group_size_z" => launch.block.z.into(),
        "grid_dims" => 3,
        "hostcall_buffer" => module.services.start,
        "multigrid_sync_arg" => module.barrier,
        "heap_v1" => window::LIBRARY_HEAP,
        "dynamic_lds_size" => launch.dynamic_shared_bytes.into(),
        "private_base" => window::LOCAL_APERTURE >> 32,
        "shared_base" => window::SHARED_APERTURE >> 32,
        _ => 0,
    }
}

/// Gives a wave's registers their first values. `kernel` is a function's index, and `first` is the wave's first lane.
#[inline(always)]
pub fn start(module: &Amdgpu, kernel: usize, launch: &Launch, first: LaneId, rows: &mut [Row]) {
    let routine = module.routines[kernel];
    let Some(entry) = routine.entry else { return };
    let descriptor = &module.entries[entry].descriptor;
    let vector_row = routine.layout.vector_row();
    let width = module.table.width() as u32;
    let lanes = (launch.block.count() as u32 - first.thread).min(width);
    let packet = window::ARGUMENTS + (launch.arguments.len() - PACKET_BYTES) as u64;
    for (row, (_, pair)) in (SCALARS..).step_by(2).zip(user_registers(descriptor, packet)) {
        set_pair(rows, row, pair);
    }
    let system_rows = rows[SCALARS..vector_row].iter_mut().skip(descriptor.user_sgpr_count());
    for (row, value) in system_rows.zip(system_registers(descriptor, launch, first, width)) {
        *row = splat(value);
    }
    set_thread_ids(descriptor, launch.block, first.thread, &mut rows[vector_row][..lanes as usize]);
    set_pair(rows, EXEC, u64::MAX >> (64 - lanes));
    rows[MODE] = splat(descriptor.mode());
}

/// Says in a formula what [`start`] does, for a wave that has all its lanes.
pub fn describe_start(module: &Amdgpu, pc: Pc, f: &mut Formula) -> Option<()> {
    let routine = module.routine(pc);
    let descriptor = &module.entries[routine.entry?].descriptor;
    let vector_row = routine.layout.vector_row() as u32;
    if descriptor.asks_for_system(SystemRegister::WorkgroupInfo) {
        return None;
    }
    let argument_bytes = f.argument_bytes();
    let packet = f.apply_constant(Operation::Subtract, argument_bytes, PACKET_BYTES as u32);
    let mut words = Vec::new();
    for (registers, pair) in user_registers(descriptor, window::ARGUMENTS) {
        let [low, high] = f.wide_constant(pair);
        words.extend([if registers == UserRegisters::DispatchPtr { packet } else { low }, high]);
    }
    if words.len() > usize::from(routine.layout.scalars) {
        return None;
    }
    (SCALARS as u32..).zip(words).for_each(|(row, word)| f.set(row, word));
    let asked_axes = (0..3).filter(|&axis| descriptor.asks_for_system(BLOCK_REGISTERS[usize::from(axis)]));
    for (row, axis) in (SCALARS as u32..vector_row).skip(descriptor.user_sgpr_count()).zip(asked_axes) {
        let block = f.coordinate(Coordinate::Block(axis));
        f.set(row, block);
    }
    let mut ids = f.constant(0);
    for axis in 0..descriptor.workitem_id_axes().min(3) {
        let id = f.coordinate(Coordinate::Thread(axis as u8));
        let id = f.apply_constant(Operation::ShiftLeft, id, COORDINATE_BITS * axis);
        ids = f.apply(Operation::Add, ids, id);
    }
    f.set(vector_row, ids);
    let exec = f.wide_constant(u64::MAX >> (64 - module.table.width()));
    (EXEC as u32..).zip(exec).for_each(|(row, word)| f.set(row, word));
    let mode = f.constant(descriptor.mode());
    f.set(MODE as u32, mode);
    Some(())
}

/// The pairs of registers that a kernel asks for, in order, given the address of the dispatch packet.
#[inline(always)]
fn user_registers(descriptor: &KernelDescriptor, packet: u64) -> impl Iterator<Item = (UserRegisters, u64)> {
    let all = [
        (UserRegisters::PrivateSegmentBuffer, SCRATCH_DESCRIPTOR[0]),
        (UserRegisters::PrivateSegmentBuffer, SCRATCH_DESCRIPTOR[1]),
        (UserRegisters::DispatchPtr, packet),
        (UserRegisters::QueuePtr, 0),
        (UserRegisters::KernargSegmentPtr, window::ARGUMENTS),
        (UserRegisters::DispatchId, 0),
        (UserRegisters::FlatScratchInit, 0),
    ];
    all.into_iter().filter(|&(registers, _)| descriptor.asks_for_user(registers))
}

fn system_registers(
    descriptor: &KernelDescriptor,
    launch: &Launch,
    first: LaneId,
    width: u32,
) -> impl Iterator<Item = u32> {
    let block = launch.grid.point_at(first.block);
    let wave = first.thread / width;
    let waves = launch.block.count().div_ceil(width.into()) as u32;
    let all = [
        (SystemRegister::WorkgroupIdX, block.x),
        (SystemRegister::WorkgroupIdY, block.y),
        (SystemRegister::WorkgroupIdZ, block.z),
        (SystemRegister::WorkgroupInfo, u32::from(wave == 0) << 31 | wave << 6 | waves),
    ];
    all.into_iter().filter(|&(register, _)| descriptor.asks_for_system(register)).map(|(_, value)| value)
}

#[inline(always)]
fn set_thread_ids(descriptor: &KernelDescriptor, block: Dim3, first_thread: u32, ids: &mut [u32]) {
    // Code that asks for x alone takes the whole register for it.
    let asked_bits = (1 << (COORDINATE_BITS * descriptor.workitem_id_axes().min(3))) - 1;
    let mut at = block.point_at(first_thread.into());
    if at.x as usize + ids.len() <= block.x as usize {
        let first = (at.x | at.y << COORDINATE_BITS | at.z << (2 * COORDINATE_BITS)) & asked_bits;
        for (id, lane) in ids.iter_mut().zip(0..u32::MAX) {
            *id = first.wrapping_add(lane);
        }
        return;
    }
    for id in ids {
        *id = (at.x | at.y << COORDINATE_BITS | at.z << (2 * COORDINATE_BITS)) & asked_bits;
        at.x += 1;
        if at.x == block.x {
            at.x = 0;
            at.y += 1;
        }
        if at.y == block.y {
            at.y = 0;
            at.z += 1;
        }
    }
}
