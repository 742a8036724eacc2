//! What cannot be loaded or executed is named.

use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rewarp_amdgcn::Amdgcn;
use rewarp_api::isa::{Fault, FaultKind, Goal, Isa, Stop};
use rewarp_schema::Step;
use rewarp_testing::{Hip, build_as_hip, run, tool};

use crate::support::{assemble, launch, load, try_load};

fn fault(body: &str) -> Fault {
    let mut execution = load(assemble("gfx90a", body)).begin(&launch("run", [1; 3], [64, 1, 1]));
    let Stop::Fault(fault) = execution.run(&Goal::default()) else { panic!("`{body}` does not fault") };
    assert_eq!(execution.run(&Goal::default()), Stop::Fault(fault.clone()));
    fault
}

#[test]
fn an_unknown_instruction_is_named_with_its_kernel_and_its_address() {
    let Fault { kind, message, .. } = fault("v_cvt_pkaccum_u8_f32 v0, v1, v2");
    assert_eq!(kind, FaultKind::Unsupported);
    assert!(
        message.contains("`.long 0xd1f00000, 0x00020501` at 0x1") && message.contains("00 in run"),
        "{message}"
    );
}

#[test]
fn a_rounding_that_it_lacks_and_a_made_up_texture_are_named() {
    let rounded =
        fault("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1\nv_max_f32 v0, v1, v2\nv_cvt_f32_i32 v0, v1");
    assert!(rounded.message.contains("rounds `v_cvt_f32_i32` only to the nearest"), "{}", rounded.message);
    let sampled = fault("image_sample v0, v[0:1], s[8:15], s[16:19] dmask:1");
    assert!(sampled.message.contains("a texture or surface is not valid"), "{}", sampled.message);
}

#[test]
fn malloc_in_a_stripped_code_object_is_refused_by_name() {
    let flags = ["--cuda-device-only", "--no-gpu-bundle-output", "-c", "-O2"];
    let whole = build_as_hip("emulator/amdgcn/tests/cases/allocating.hip", Hip::Seven, &flags);
    let stripped = tempfile::NamedTempFile::new().unwrap();
    run(Command::new(tool("llvm-strip-22")).arg(&whole).arg("-o").arg(stripped.path())).success();
    let stop = |path: &Path| load(path).begin(&launch("run", [1; 3], [1; 3])).run(&Goal::default());
    assert_eq!(stop(&whole), Stop::Finished);
    let Stop::Fault(fault) = stop(stripped.path()) else { panic!("it does not fault") };
    assert!(fault.kind == FaultKind::Unsupported && fault.message.contains("stripped"), "{fault:?}");
}

#[test]
fn only_lanes_that_are_not_masked_out_fault() {
    for access in ["global_load_dword v1, v[2:3], off", "s_trap 2"] {
        assert_eq!(fault(&format!("s_mov_b64 exec, 48\n{access}")).lane.thread, 4, "{access}");
    }
    assert_eq!(fault("s_mov_b64 exec, 0\nglobal_load_dword v1, v[2:3], off\ns_trap 2").kind, FaultKind::Trap);
}

/// Each body leaves a value in `v1`, and the kernel traps unless that is zero.
#[test]
fn lds_beyond_the_blocks_and_subnormal_approximations_give_zeros() {
    for body in [
        "v_mov_b32 v1, 7\nds_write_b32 v0, v1 offset:4096\nds_read_b32 v1, v0 offset:4096",
        "v_rcp_f32 v1, 0x7f000000",
        "v_sqrt_f32 v1, 7",
        "v_exp_f32 v1, 0xc3020000",
    ] {
        let code = format!("{body}\nv_cmp_ne_u32 vcc, 0, v1\ns_cbranch_vccz 1\ns_trap 2\ns_endpgm");
        let mut execution = load(assemble("gfx90a", &code)).begin(&launch("run", [1; 3], [64, 1, 1]));
        assert_eq!(execution.run(&Goal::default()), Stop::Finished, "{body}");
    }
}

#[test]
fn code_for_another_processor_is_refused_but_its_kernels_are_listed() {
    let mut code = std::fs::read(assemble("gfx90a", "")).unwrap();
    let at = code.windows(6).position(|it| it == b"gfx90a").unwrap();
    code[at..at + 6].copy_from_slice(b"gfx906");
    let refusal = try_load(&code).err().unwrap().to_string();
    assert!(refusal.contains("for gfx906") && refusal.contains("--offload-arch=gfx90a"), "{refusal}");
    assert_eq!(Amdgcn.kernels_in(&code).unwrap()[0].name, "run");
}

#[test]
fn targets_are_known_in_each_spelling() {
    let targets = [
        "amdgcn-amd-amdhsa--gfx90a:xnack-",
        "amdgpu9.0a-amd-amdhsa-unknown-gfx90a",
        "amdhsa--gfx9-4-generic",
    ];
    assert_eq!(targets.map(rewarp_amdgcn::processor), ["gfx90a", "gfx90a", "gfx942"].map(Some));
}

#[test]
fn a_damaged_code_object_causes_no_panic() {
    let flags = ["--cuda-device-only", "--no-gpu-bundle-output", "-c", "-g", "-O1"];
    let code = std::fs::read(build_as_hip("examples/dot.cu", Hip::Five, &flags)).unwrap();
    let config =
        Config { cases: 400, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() };
    let place = prop_oneof![0..0x2000_usize, 0..code.len(), code.len() - 0x800..code.len()];
    proptest!(config, |(changes in prop::collection::vec((place, any::<u8>()), 1..20))| {
        let mut code = code.clone();
        changes.into_iter().for_each(|(at, byte)| code[at] = byte);
        if let Ok(loaded) = try_load(&code) {
            let _ = (loaded.module.debug_image(), loaded.module.disassemble(loaded.module.code_range()));
            for kernel in loaded.module.kernels() {
                let begun = loaded.module.clone().begin(&launch(&kernel.name, [1; 3], [70, 1, 1]), loaded.memory.clone());
                let _ = begun.map(|mut it| it.run(&Goal { until: Some(Step(500)), ..Goal::default() }));
            }
        }
    });
}
