//! What AMD's runtime and command processor give a kernel: hidden arguments, a dispatch packet and first registers.

use rewarp_api::isa::{LaneId, Launch};
use rewarp_simt::{Function, window};

use crate::load::metadata::Described;
use crate::module::Amdgpu;
use crate::registers::{EXEC, LANES, MODE, Row, SCALARS, set_pair, splat};

/// What a kernel that recurses or calls through pointers gets, beyond its own frame.
const DYNAMIC_STACK_BYTES: u32 = 64 << 10;
/// Older compilers add this guess to the stack of any kernel whose calls they have not followed.
const GUESSED_BYTES: u32 = 16 << 10;
/// Kernels may read this far past their arguments.
const PADDING: usize = 256;
const PACKET_BYTES: usize = 64;

/// The fields of a kernel descriptor.
pub struct Descriptor {
    pub entry: u64,
    private_bytes: u32,
    resources: [u32; 2],
    properties: u32,
}

pub struct Entry {
    pub function: usize,
    pub descriptor: Descriptor,
    pub described: Described,
}

impl Descriptor {
    pub fn read(address: u64, bytes: &[u8; 64]) -> Descriptor {
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        Descriptor {
            entry: address.wrapping_add(u64::from(word(20)) << 32 | u64::from(word(16))),
            private_bytes: word(4).min(u32::MAX / 2),
            resources: [word(48), word(52)],
            properties: word(56),
        }
    }

    /// The most local memory that a thread may use.
    pub fn stack_bytes(&self) -> u32 {
        self.private_bytes + if self.properties >> 11 & 1 == 1 { DYNAMIC_STACK_BYTES } else { 0 }
    }

    /// What a thread starts with.
    pub fn first_bytes(&self) -> u32 {
        let known = self.private_bytes.checked_sub(GUESSED_BYTES).unwrap_or(self.private_bytes);
        known.next_multiple_of(Function::LOCAL_ALIGNMENT)
    }
}

impl Entry {
    pub fn shared_bytes(&self, launch: &Launch) -> u64 {
        u64::from(self.described.shared_bytes) + u64::from(launch.dynamic_shared_bytes)
    }

    /// The launch with its hidden arguments, and then its dispatch packet.
    pub fn complete(&self, launch: &Launch, module: &Amdgpu) -> Launch {
        let ([grid, block], mut bytes) =
            ([launch.grid, launch.block].map(|it| [it.x, it.y, it.z]), launch.arguments.clone());
        let end = self.described.arguments.iter().map(|it| it.offset + it.size).max().unwrap_or(0);
        let packet = (end.max(bytes.len()) + PADDING).next_multiple_of(PACKET_BYTES);
        bytes.resize(packet + PACKET_BYTES, 0);
        let mut put = |at: usize, size: usize, value: u64| {
            bytes[at..at + size].iter_mut().zip(value.to_le_bytes()).for_each(|(to, from)| *to = from);
        };
        for argument in &self.described.arguments {
            let Some(kind) = argument.kind.strip_prefix("hidden_") else { continue };
            let axis = |prefix: &str| {
                ["x", "y", "z"].iter().position(|axis| kind.strip_prefix(prefix) == Some(axis))
            };
            let value = match kind {
                _ if let Some(axis) = axis("block_count_") => grid[axis].into(),
                _ if let Some(axis) = axis("group_size_") => block[axis].into(),
                "grid_dims" => 3,
                "hostcall_buffer" => module.services.start,
                "multigrid_sync_arg" => module.barrier,
                "dynamic_lds_size" => launch.dynamic_shared_bytes.into(),
                "private_base" => window::LOCAL_APERTURE >> 32,
                "shared_base" => window::SHARED_APERTURE >> 32,
                _ => 0,
            };
            put(argument.offset, argument.size, value);
        }
        // The packet's type, and its three dimensions.
        put(packet, 4, 3 << 16 | 2);
        for axis in 0..3 {
            put(packet + 4 + 2 * axis, 2, block[axis].into());
            put(packet + 12 + 4 * axis, 4, u64::from(grid[axis]) * u64::from(block[axis]));
        }
        put(packet + 24, 4, self.descriptor.stack_bytes().into());
        put(packet + 28, 4, self.shared_bytes(launch));
        put(packet + 40, 8, window::ARGUMENTS);
        Launch { arguments: bytes, ..launch.clone() }
    }
}

/// Fills the registers of a wave of the kernel that is function number `kernel`.
pub fn start(module: &Amdgpu, kernel: usize, launch: &Launch, first: LaneId, rows: &mut [Row]) {
    let (Some(entry), layout) = (module.routines[kernel].entry, module.routines[kernel].layout) else {
        return;
    };
    let Descriptor { resources, properties, .. } = module.entries[entry].descriptor;
    let packet = window::ARGUMENTS + (launch.arguments.len() - PACKET_BYTES) as u64;
    // The descriptor of scratch memory, the packet, the queue, the arguments, the dispatch's id, and flat scratch.
    let user: [&[u64]; 6] =
        [&[1 << 63, 0x00ea_4fac_ffff_ffff], &[packet], &[0], &[window::ARGUMENTS], &[0], &[0]];
    let enabled = (0..user.len()).filter(|bit| properties >> bit & 1 == 1).flat_map(|bit| user[bit]);
    enabled.enumerate().for_each(|(index, &value)| set_pair(rows, SCALARS + 2 * index, value));

    let (block, threads) = (launch.grid.point_at(first.block), launch.block.count() as u32);
    let info = u32::from(first.thread == 0) << 31
        | (first.thread / LANES as u32) << 6
        | threads.div_ceil(LANES as u32);
    let system = [(7, block.x), (8, block.y), (9, block.z), (10, info)];
    let scalars = rows[SCALARS..layout.vector_row()].iter_mut().skip((resources[1] >> 1 & 31) as usize);
    let enabled = system.iter().filter(|(bit, _)| resources[1] >> bit & 1 == 1);
    scalars.zip(enabled).for_each(|(row, &(_, value))| *row = splat(value));

    let (size, mut at) = (launch.block, launch.block.point_at(first.thread.into()));
    let lanes = (threads - first.thread).min(LANES as u32);
    // Code that asks for x alone takes the whole register for it.
    let asked = [0x3ff, 0xf_ffff, u32::MAX, u32::MAX][(resources[1] >> 11 & 3) as usize];
    for id in &mut rows[layout.vector_row()][..lanes as usize] {
        *id = (at.x | at.y << 10 | at.z << 20) & asked;
        at.x += 1;
        if at.x == size.x {
            (at.x, at.y, at.z) = if at.y + 1 == size.y { (0, 0, at.z + 1) } else { (0, at.y + 1, at.z) };
        }
    }
    set_pair(rows, EXEC, u64::MAX >> (64 - lanes));
    rows[MODE] =
        splat(resources[0] >> 12 & 0xff | (resources[0] >> 21 & 1) << 8 | (resources[0] >> 23 & 1) << 9);
}
