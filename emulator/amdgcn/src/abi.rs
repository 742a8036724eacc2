//! The structures that AMD's compiler, runtime and device library share. Fields have the names that AMD gives them.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What the compiler tells the hardware of a kernel: LLVM's `kernel_descriptor_t`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct KernelDescriptor {
    pub group_segment_fixed_size: u32,
    pub private_segment_fixed_size: u32,
    pub kernarg_size: u32,
    pub reserved0: [u8; 4],
    /// From the descriptor's own address.
    pub kernel_code_entry_byte_offset: i64,
    pub reserved1: [u8; 20],
    pub compute_pgm_rsrc3: u32,
    pub compute_pgm_rsrc1: u32,
    pub compute_pgm_rsrc2: u32,
    pub kernel_code_properties: u16,
    pub reserved2: [u8; 6],
}

fn field(word: u32, lowest_bit: u32, width: u32) -> u32 {
    word >> lowest_bit & ((1 << width) - 1)
}

/// What the first scalar registers of a wave hold, in order. Each is present if its bit of `kernel_code_properties` is
/// set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserRegisters {
    PrivateSegmentBuffer,
    DispatchPtr,
    QueuePtr,
    KernargSegmentPtr,
    DispatchId,
    FlatScratchInit,
}

/// The scalar registers after the user registers, in order. Each is present if its bit of `compute_pgm_rsrc2` is set.
#[derive(Clone, Copy)]
pub enum SystemRegister {
    WorkgroupIdX = 7,
    WorkgroupIdY,
    WorkgroupIdZ,
    WorkgroupInfo,
}

impl KernelDescriptor {
    pub fn asks_for_user(&self, registers: UserRegisters) -> bool {
        field(self.kernel_code_properties.into(), registers as u32, 1) == 1
    }

    pub fn asks_for_system(&self, register: SystemRegister) -> bool {
        field(self.compute_pgm_rsrc2, register as u32, 1) == 1
    }

    pub fn has_32_lanes(&self) -> bool {
        field(self.kernel_code_properties.into(), 10, 1) == 1
    }

    pub fn uses_dynamic_stack(&self) -> bool {
        field(self.kernel_code_properties.into(), 11, 1) == 1
    }

    pub fn user_sgpr_count(&self) -> usize {
        field(self.compute_pgm_rsrc2, 1, 5) as usize
    }

    /// How many of a thread's three coordinates the kernel wants packed into `v0`.
    pub fn workitem_id_axes(&self) -> u32 {
        1 + field(self.compute_pgm_rsrc2, 11, 2)
    }

    /// The first value of the `mode` register.
    pub fn mode(&self) -> u32 {
        let rounding_and_subnormals = field(self.compute_pgm_rsrc1, 12, 8);
        let dx10_clamp = field(self.compute_pgm_rsrc1, 21, 1);
        let ieee_mode = field(self.compute_pgm_rsrc1, 23, 1);
        rounding_and_subnormals | dx10_clamp << 8 | ieee_mode << 9
    }
}

/// What the runtime tells the hardware of a launch: `hsa_kernel_dispatch_packet_t`. Kernels read it too.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct DispatchPacket {
    pub header: u16,
    /// The number of dimensions.
    pub setup: u16,
    pub workgroup_size_x: u16,
    pub workgroup_size_y: u16,
    pub workgroup_size_z: u16,
    pub reserved0: u16,
    /// In threads.
    pub grid_size_x: u32,
    pub grid_size_y: u32,
    pub grid_size_z: u32,
    pub private_segment_size: u32,
    pub group_segment_size: u32,
    pub kernel_object: u64,
    pub kernarg_address: u64,
    pub reserved2: u64,
    pub completion_signal: u64,
}

impl DispatchPacket {
    /// `HSA_PACKET_TYPE_KERNEL_DISPATCH`.
    pub const TYPE: u16 = 2;
}

/// `amd_signal_t`. A wave interrupts the host only for a signal that has a mailbox.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Signal {
    pub kind: u64,
    pub value: u64,
    pub event_mailbox_ptr: u64,
    pub event_id: u32,
    pub reserved1: u32,
    pub start_ts: u64,
    pub end_ts: u64,
    pub queue_ptr: u64,
    pub reserved3: [u32; 2],
}

/// The device library's buffer for calls to the host. Its two stacks are lists of packets, by their indices.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct HostcallBuffer {
    pub headers: u64,
    pub payloads: u64,
    pub doorbell: u64,
    pub free_stack: u64,
    pub ready_stack: u64,
    pub index_mask: u64,
}

/// The header of one wave's packet in that buffer.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct HostcallHeader {
    pub next: u64,
    pub activemask: u64,
    pub service: u32,
    /// The wave waits until the host has cleared it.
    pub control: u32,
}

/// The device library's state of a cooperative launch.
#[repr(C)]
pub struct GridSyncInfo {
    pub mgs: u64,
    pub grid_id: u32,
    pub num_grids: u32,
    pub prev_sum: u64,
    pub all_sum: u64,
    /// Its first word counts the blocks that have come to the grid's barrier.
    pub sgs: [u32; 2],
    pub num_wg: u32,
}

/// A texture or surface object: an image descriptor of twelve words, and a sampler of eight.
///
/// The device library reads a few of those words. The others, which only a GPU would read, are rewarp's to use.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct TextureObject {
    /// The part that image instructions are given first.
    pub image_head: [u32; 4],
    pub image_rest: [u32; 4],
    /// `hsa_ext_image_channel_type_t` and `hsa_ext_image_channel_order_t`, which turn a surface's bytes into elements.
    pub channel_type: u32,
    pub channel_order: u32,
    pub width: u32,
    pub reserved: u32,
    pub sampler_head: [u32; 2],
    pub sampler_filters: u32,
    pub sampler_rest: [u32; 5],
}
