//! The declarations of AMD's structures agree with its headers, and with LLVM's assembler.

use std::mem::offset_of;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use rewarp_amdgcn::abi::{DispatchPacket, KernelDescriptor, Signal, SystemRegister, UserRegisters};
use rewarp_testing::{run, tool};
use zerocopy::FromBytes;

use crate::support::assemble_with;

/// C++ that compiles only if the header's structure has these fields where ours has them.
macro_rules! assertions {
    ($ours:ty, $theirs:literal: $($field:ident)*) => {{
        let mut text = format!("static_assert(sizeof({}) == {});\n", $theirs, size_of::<$ours>());
        $(text += &format!("static_assert(offsetof({}, {}) == {});\n", $theirs, stringify!($field), offset_of!($ours, $field));)*
        text
    }};
}

#[test]
fn the_packet_and_the_signal_are_those_of_the_hsa_headers() {
    let source = [
        "#include <cstddef>\n#include <hsa/hsa.h>\n#include <hsa/amd_hsa_signal.h>\n".into(),
        assertions!(DispatchPacket, "hsa_kernel_dispatch_packet_t":
            header setup workgroup_size_x workgroup_size_y workgroup_size_z reserved0 grid_size_x grid_size_y grid_size_z
            private_segment_size group_segment_size kernel_object kernarg_address reserved2 completion_signal),
        assertions!(Signal, "amd_signal_t":
            kind value event_mailbox_ptr event_id reserved1 start_ts end_ts queue_ptr reserved3),
        format!("static_assert(HSA_PACKET_TYPE_KERNEL_DISPATCH == {});\n", DispatchPacket::TYPE),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, source.concat()).unwrap();
    run(Command::new(tool("g++")).args(["-fsyntax-only", "-x", "c++"]).arg(file.path())).success();
}

#[test]
fn a_kernel_descriptor_reads_back_what_the_assembler_was_told() {
    let directives = ".amdhsa_group_segment_fixed_size 260\n.amdhsa_private_segment_fixed_size 48
        .amdhsa_kernarg_size 24\n.amdhsa_user_sgpr_dispatch_ptr 1\n.amdhsa_uses_dynamic_stack 1
        .amdhsa_system_sgpr_workgroup_id_z 1\n.amdhsa_system_vgpr_workitem_id 1
        .amdhsa_float_round_mode_32 2\n.amdhsa_dx10_clamp 0\n.amdhsa_ieee_mode 1";
    let bytes = std::fs::read(assemble_with("gfx90a", "", directives)).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let address = |name| file.symbol_by_name(name).unwrap().address();
    let data = file.section_by_name(".rodata").unwrap().data_range(address("run.kd"), 64).unwrap().unwrap();
    let it = KernelDescriptor::read_from_bytes(data).unwrap();

    assert_eq!([it.group_segment_fixed_size, it.private_segment_fixed_size, it.kernarg_size], [260, 48, 24]);
    assert_eq!(address("run.kd").wrapping_add_signed(it.kernel_code_entry_byte_offset), address("run"));
    let user = [UserRegisters::DispatchPtr, UserRegisters::QueuePtr, UserRegisters::KernargSegmentPtr];
    assert_eq!(user.map(|registers| it.asks_for_user(registers)), [true, false, true]);
    let system = [SystemRegister::WorkgroupIdY, SystemRegister::WorkgroupIdZ, SystemRegister::WorkgroupInfo];
    assert_eq!(system.map(|register| it.asks_for_system(register)), [false, true, false]);
    assert_eq!(it.user_sgpr_count(), 4);
    assert_eq!(it.workitem_id_axes(), 2);
    assert!(it.uses_dynamic_stack());
    // IEEE mode, no clamp, all subnormal numbers kept, and `f32` rounded downward.
    assert_eq!(it.mode(), 0b10_1111_0010);
}
