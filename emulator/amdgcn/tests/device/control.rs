//! Stopping, checkpoints and checks leave a launch's course as it is.

use std::process::Command;

use rewarp_api::check::{Knowledge, Request};
use rewarp_api::isa::{Goal, Stop};
use rewarp_schema::{LaunchIndex, Step};
use rewarp_testing::{run, tool};

use crate::support::{BUILDS, assemble, cases, launch, load, output};

#[test]
fn a_launch_that_goes_on_from_checkpoints_ends_the_same() {
    let loaded = load(cases(BUILDS[0]));
    for kernel in ["run_calls", "run_printing"] {
        let launch = launch(kernel, [1; 3], [10, 5, 3]);
        let mut whole = loaded.begin(&launch);
        let mut pieces = loaded.begin(&launch);
        assert_eq!(whole.run(&Goal::default()), Stop::Finished);
        while pieces.run(&Goal { until: Some(Step(pieces.step().0 + 997)), ..Goal::default() })
            == Stop::Reached
        {
            pieces = pieces.fork();
        }
        assert_eq!((pieces.step(), pieces.printed()), (whole.step(), whole.printed()));
        assert!(output(&*pieces) == output(&*whole));
    }
}

#[test]
fn the_checks_find_nothing_in_correct_cases() {
    for build in [BUILDS[1], BUILDS[2], BUILDS[4], BUILDS[5]] {
        let loaded = load(cases(build));
        for kernel in ["run_calls", "run_lanes", "run_memory", "run_printing"] {
            let mut known = Knowledge::default();
            known.written.insert(0..u64::MAX);
            let request = Request::new(LaunchIndex(0), &mut known);
            let launch = launch(kernel, [1; 3], [10, 5, 3]);
            let checked = loaded.module.clone().check(&launch, loaded.memory.clone(), request).unwrap();
            let found: Vec<_> = checked.mistakes.iter().map(|it| (&it.message, &it.spots)).collect();
            assert!(checked.stop == Stop::Finished && found.is_empty(), "{build:?} {kernel}: {found:x?}");
        }
    }
}

#[test]
fn a_stripped_code_object_computes_the_same() {
    let whole = cases(BUILDS[3]);
    let stripped = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    run(Command::new(tool("llvm-strip-22")).arg(&whole).arg("-o").arg(&stripped)).success();
    let [expected, found] = [&*whole, &*stripped].map(|path| {
        let mut execution = load(path).begin(&launch("run_calls", [1; 3], [10, 5, 3]));
        (execution.run(&Goal::default()), output(&*execution))
    });
    assert!(found.0 == Stop::Finished && found == expected, "{:?}", found.0);
}

#[test]
fn blocks_on_all_cores_make_their_atomic_updates_in_order() {
    const BLOCKS: u32 = 600;
    // Each sum is rounded, so it depends on the order. The loop makes the blocks worth sharing out.
    let code = "s_load_dwordx2 s[4:5], s[0:1], 0\ns_movk_i32 s8, 200
        again: s_sub_u32 s8, s8, 1\ns_cbranch_scc0 again
        v_lshl_add_u32 v1, s2, 6, v0\nv_mul_lo_u32 v1, v1, v1\nv_cvt_f32_u32 v2, v1\nv_mov_b32 v3, 0
        global_atomic_add_f32 v3, v2, s[4:5]\nglobal_atomic_swap v3, v1, s[4:5] offset:4";
    let mut execution = load(assemble("gfx90a", code)).begin(&launch("run", [BLOCKS, 1, 1], [64, 1, 1]));
    assert_eq!(execution.run(&Goal::default()), Stop::Finished);
    let sum = (0..64 * BLOCKS).fold(0.0, |sum, thread| sum + (thread * thread) as f32);
    assert_eq!(output(&*execution)[..2], [sum.to_bits(), (64 * BLOCKS - 1).pow(2)]);
}

/// Each piece of code leaves a word in `v1` of lane 5. The values are worked out from AMD's manual.
#[test]
fn instructions_that_the_cases_do_not_reach() {
    let pieces = [
        ("v_mov_b32 v2, 3.0\nv_add_f32 v1, v2, v2 div:2", 3_f32.to_bits()),
        // A NaN is the first among the operands, made quiet.
        ("v_mov_b32 v2, 0x7f800001\nv_mov_b32 v4, 0xffc00002\nv_add_f32 v1, v2, v4", 0x7fc0_0001),
        ("v_mov_b32 v2, 0x7f800001\nv_mov_b32 v4, 0xffc00002\nv_add_f32 v1, v4, v2", 0xffc0_0002),
        ("v_mov_b32 v2, 0x7f800001\nv_mov_b32 v4, 0xffc00002\nv_fma_f32 v1, 1.0, -v2, v4", 0xffc0_0001),
        ("v_mov_b32 v2, 0x7c017d00\nv_pk_mul_f16 v1, v2, v2 op_sel:[0,1] op_sel_hi:[1,0]", 0x7e01_7f00),
        ("v_mov_b32 v2, 0x7f800008\nv_cvt_f64_f32 v[4:5], v2\nv_floor_f64 v[0:1], v[4:5]", 0x7ff8_0001),
        ("v_log_f32 v1, -1.0\nv_sqrt_f32 v2, -1.0\nv_and_b32 v1, v1, v2", 0xffc0_0000),
        ("v_mov_b32 v2, 0x7f800001\ns_mov_b64 vcc, 0\nv_cndmask_b32 v1, v2, v0, vcc", 0x7f80_0001),
        // The high half is made from the low half as it was.
        ("v_mov_b32 v0, 2.0\nv_mov_b32 v1, 4.0\nv_pk_mul_f32 v[0:1], v[0:1], v[0:1] op_sel_hi:[0,1]", 8_f32.to_bits()),
        ("v_mad_u64_u32 v[4:5], vcc, v0, 1, -5\nv_mov_b32 v1, vcc_lo", !0 << 5),
        ("v_mov_b32 v2, -1\nv_add_u32 v1, v2, v0 clamp", u32::MAX),
        ("v_mov_b32 v1, -1\nv_mov_b32_sdwa v1, v0 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE", 0xff05_ffff),
        ("v_mov_b32 v1, 0\nv_cmpx_gt_u32 vcc, 3, v0\nv_mov_b32 v1, 9\ns_mov_b64 exec, -1", 0),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0\nv_mul_f32 v1, 1.0, v0", 0),
        ("s_mov_b32 s8, 0x40000\ns_bfe_i32 s8, 12, s8\nv_mov_b32 v1, s8", -4_i32 as u32),
        ("v_mov_b32 v2, 240.0\nv_mov_b32 v1, 0\nv_cvt_pk_fp8_f32 v1, v2, -1.0", 0xc07f),
        ("v_mov_b32 v2, 0x44\nv_cvt_f32_bf8 v1, v2", 2_f32.to_bits()),
        ("v_mov_b32 v1, 7\nv_mov_b32 v2, 0xf00000\nds_write_b32 v2, v1\nds_read_b32 v1, v2 offset:8", 0),
        (
            "global_store_dword v3, v0, s[4:5] offset:4\ns_mov_b32 m0, 8\nglobal_load_lds_dword v3, s[4:5] offset:4
            ds_read_b32 v1, v3 offset:8",
            4,
        ),
        ("v_mov_b32 v2, 2.0\nv_mov_b32 v4, -4.0\nv_cubeid_f32 v1, v2, v4, 1.0", 3_f32.to_bits()),
        ("v_mov_b32 v4, 0x04030201\nv_mov_b32 v5, 0\nv_qsad_pk_u16_u8 v[6:7], v[4:5], 1, 0\nv_mov_b32 v1, v6", 0x8_0009),
        // A buffer of 24 bytes, which ends within lane 5's two words.
        (
            "s_mov_b32 s6, 24\ns_mov_b32 s7, 0x20000\nv_mov_b32 v4, 3\nv_mov_b32 v5, 8
            buffer_store_dwordx2 v[4:5], v3, s[4:7], 0 offen\nbuffer_load_dwordx2 v[2:3], v3, s[4:7], 0 offen
            global_load_dword v1, v4, s[4:5] offset:21\nv_add3_u32 v1, v1, v2, v3\nv_lshlrev_b32 v3, 2, v0",
            8,
        ),
        // An offset does not wrap round into the buffer.
        (
            "s_mov_b32 s6, 256\ns_mov_b32 s7, 0x20000\nv_mov_b32 v2, -4\nglobal_store_dword v3, v2, s[4:5]
            buffer_load_dwordx2 v[0:1], v2, s[4:7], 0 offen",
            0,
        ),
        // A buffer of 20 bytes, which ends just before lane 5.
        (
            "s_mov_b32 s6, 20\ns_mov_b32 s7, 0x20000\nbuffer_store_dword v0, v3, s[4:7], 0 offen
            v_mov_b32 v1, 7\nbuffer_load_dword v1, v3, s[4:7], 0 offen\nbuffer_load_dword v2, off, s[4:7], 0 offset:16
            v_add_u32 v1, v1, v2",
            4,
        ),
    ];
    for (body, expected) in pieces {
        let code = format!(
            "s_load_dwordx2 s[4:5], s[0:1], 0\nv_lshlrev_b32 v3, 2, v0\n{body}\nglobal_store_dword v3, v1, s[4:5]"
        );
        let mut execution = load(assemble("gfx942", &code)).begin(&launch("run", [1; 3], [64, 1, 1]));
        assert_eq!(
            (execution.run(&Goal::default()), output(&*execution)[5]),
            (Stop::Finished, expected),
            "{body}"
        );
    }
}
