//! Compiled code against the interpreter, on random kernels.

use rewarp_api::isa::Stop;

use crate::differential::{Dice, Grammar, compare, has_compiled, seeds, write_table};
use crate::support::{assemble_with, launch, load};

/// `v10` is the thread's index in its block and `v11` in the grid. `s[20:21]` is the table, and `s[22:23]` the rest of the
/// buffer. A line that ends in `;mask` works on masks, which are narrower on RDNA.
const GRAMMAR: Grammar = Grammar {
    operands: &[
        ("v", "v<0|1|2|3|4|5|6|7>"),
        ("vv", "v<[0:1]|[2:3]|[4:5]|[6:7]>"),
        ("s", "s<8|9|10|11>"),
        ("ss", "s<[8:9]|[10:11]>"),
        ("m", "<vcc|s[12:13]|s[14:15]>"),
        ("small", "<0|1|2|4|5|7|8|12|16|30|64|-1|-4>"),
        ("x", "<$v|$v|$s|$small|v10|v11>"),
        ("w", "<$v|$v|$small|v10|v11>"),
        ("f", "<|-><v>"),
        ("order", "<eq|ne|lt|le|gt|ge>"),
        ("own", "v_add_u32 v12, <0|0|1|37>, v11\n"),
        ("any", "v_and_b32 v12, <0x3ff|15|0x3f0>, <v>\n"),
        ("place", "<$own|$own|$any>"),
        ("tile", "v_and_b32 v12, <63|15|48|3>, <$v|v10|v10>\n v_lshlrev_b32 v12, "),
    ],
    statements: &[
        "v_<add|sub|subrev|min|max|mul_lo|mul_hi>_u32 <v>, <x>, <w>",
        "v_<and|or|xor|lshlrev|lshrrev>_b32 <v>, <$x|$edge>, <$v|v10|v11>",
        "v_<mov_b32|not_b32|cvt_f32_u32|cvt_f32_i32|cvt_i32_f32|bfrev_b32> <v>, <x>",
        "v_<add3_u32|lshl_add_u32|lshl_or_b32|bfe_u32|mad_u32_u24|and_or_b32> <v>, <x>, <w>, <w>",
        "v_add_co_u32 <v>, vcc, <x>, <w>\n v_addc_co_u32 <v>, <m>, <w>, <w>, vcc",
        "v_sub_co_u32 <v>, vcc, <x>, <w>\n v_subb_co_u32 <v>, <m>, <w>, <w>, vcc",
        "v_mad_u64_u32 v[14:15], <m>, <x>, <w>, <vv>\n v_<lshlrev_b|lshrrev_b|ashrrev_i>64 <vv>, <w>, v[14:15]",
        "v_<add|sub|mul|max>_f32 <v>, <f>, <$f|1.0>\n v_fma_f32 <v>, <f>, <f>, <$f|$s>",
        "v_<add|mul>_f64 <vv>, <|-><vv>, <vv>\n v_fma_f64 <vv>, <vv>, <vv>, <vv>",
        "v_cmp_<order>_<u|i>32 <m>, <x>, <w>",
        "v_cmp_<order>_<u|i>64 <m>, <$vv|$small>, <vv>",
        "v_cmp_<eq|lt|ngt|u>_f32 <m>, <f>, <f>\n s_<and|or|xor|andn2>_b64 <m>, <m>, <$m|exec> ;mask",
        "v_cndmask_b32 <v>, <w>, <w>, <m>",
        "s_<add_u|addc_u|sub_u|subb_u|add_i|sub_i|mul_i|mul_hi_u|min_i|max_u|cselect_b>32 <s>, <s>, <$s|$edge|s2>",
        "s_<and_b|or_b|xor_b|lshl_b|lshr_b|ashr_i|bfe_u>32 <s>, <s>, <$s|$small>",
        "s_<lshl_b|lshr_b|ashr_i>64 <ss>, <ss>, <$s|$small>\n s_<not|mov>_b64 <ss>, <ss>",
        "s_cmp_<eq|lg|lt|ge>_<u|i>32 <s>, <$s|$small>\n s_cmpk_<gt_u|le_i>32 <s>, <3|0x7fff>",
        "v_readfirstlane_b32 <s>, <v>\n v_readlane_b32 <s>, <v>, 13",
        "v_mov_b32_dpp <v>, <v> row_shr:1 row_mask:0xf bank_mask:0xf",
        "s_load_dwordx2 <ss>, <s[0:1], 0|s[20:21], 8|s[20:21], 0xffc>",
        "<place> v_lshlrev_b32 v12, 2, v12\n global_load_dword <v>, v12, s[20:21] offset:<0|4|1|2000>",
        "<place> v_lshlrev_b32 v12, 1, v12\n global_load_<sshort|ushort|sbyte|ubyte> <v>, v12, s[20:21]",
        "<place> v_lshlrev_b32 v12, 4, v12\n global_load_dwordx4 v<[0:3]|[4:7]>, v12, s[20:21]",
        "<place> v_mad_u64_u32 v[14:15], vcc, v12, 8, s[20:21]\n global_load_dwordx2 <vv>, v[14:15], off offset:8",
        "<place> v_lshlrev_b32 v12, 2, v12\n global_store_<dword|dword|short> v12, <v>, s[22:23] offset:<0|-4>",
        "v_lshlrev_b32 v12, 2, v11\n global_store_dword v12, <v>, s[22:23]\n global_load_dword <v>, v12, s[22:23] offset:<0|4|-64>",
        "<tile> 2, v12\n ds_read_b32 <v>, v12 offset:<0|4|768|800>\n ds_read2_b32 <vv>, v12 offset0:1 offset1:16",
        "<tile> 3, v12\n ds_write2_b32 v12, <v>, <v> offset1:<1|2>\n ds_read_b64 <vv>, v12 offset:<0|8>",
        "<tile> 2, v12\n ds_write_b32 v12, <v> offset:<0|0|0|800>",
        "s_barrier",
        "s_cbranch_<scc0|vccz> short<id>\n v_xor_b32 <v>, <x>, <v>\n s_add_u32 <s>, <s>, 3\n short<id>:",
        "v_cmp_gt_u32 vcc, <1|64>, <v>\n s_and_saveexec_b64 s[12:13], vcc ;mask\n s_cbranch_execz short<id>
            v_add_co_u32 <v>, vcc, <x>, <w>\n short<id>: s_or_b64 exec, exec, s[12:13] ;mask",
        "s_and_b32 s3, <s>, 7\n tight<id>: v_lshl_add_u32 <v>, <v>, 1, s3\n s_sub_u32 s3, s3, 1\n s_cbranch_scc0 tight<id>",
        "s_cbranch_<scc0|scc1|vccz|vccnz> skip<id>\n <body> skip<id>:",
        "s_and_saveexec_b64 SAVED<depth>, <m> ;mask\n s_cbranch_execz skip<id>\n <body> skip<id>:
            s_or_b64 exec, exec, SAVED<depth> ;mask",
        "v_cmp_<lt|ge|ne>_u32 vcc, <0|17|64>, <v10|v11>\n s_and_saveexec_b64 SAVED<depth>, vcc ;mask\n <body>
            s_xor_b64 exec, exec, SAVED<depth> ;mask\n <body> s_or_b64 exec, exec, SAVED<depth> ;mask",
        "v_and_b32 v2<depth>, 3, <v>\n s_mov_b64 SAVED<depth>, exec ;mask\n again<id>: <body>
            v_add_u32 v2<depth>, -1, v2<depth>\n v_cmp_lt_i32 vcc, 0, v2<depth>\n s_and_b64 exec, exec, vcc ;mask
            s_cbranch_execnz again<id>\n s_mov_b64 exec, SAVED<depth> ;mask",
    ],
};

/// Each happens in a few kernels: faults of a load and of a store, and a mode that flushes subnormal numbers.
const EVENTS: [&str; 3] = [
    "v_lshlrev_b32 v12, 2, v11\n v_add_u32 v12, 1028000, v12\n global_load_dword v7, v12, s[20:21]",
    "v_lshlrev_b32 v12, 2, v11\n v_add_u32 v12, 1028000, v12\n global_store_dword v12, v7, s[20:21]",
    "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0",
];

/// How RDNA writes what the grammar says for CDNA.
const FOR_RDNA: [(&str, &str); 12] = [
    ("v_add_u32", "v_add_nc_u32"),
    ("v_sub_u32", "v_sub_nc_u32"),
    ("v_subrev_u32", "v_subrev_nc_u32"),
    ("v_addc_co_u32", "v_add_co_ci_u32"),
    ("v_subb_co_u32", "v_sub_co_ci_u32"),
    (" vcc", " vcc_lo"),
    (" exec", " exec_lo"),
    ("s[12:13]", "s12"),
    ("s[14:15]", "s14"),
    ("s[16:17]", "s16"),
    ("s[18:19]", "s18"),
    ("dwordx4", "b128"),
];

fn kernel(dice: &mut Dice, is_rdna: bool) -> String {
    let lengths = [dice.pick(&[2, 5, 20]), dice.pick(&[1, 3, 20])];
    let [first, second] = lengths.map(|statements| GRAMMAR.body(dice, statements, 0));
    let event = EVENTS.get(dice.below(5 * EVENTS.len())).unwrap_or(&"");
    let start = GRAMMAR.fill(
        dice,
        "s_load_dwordx2 s[20:21], s[0:1], 0\n s_add_u32 s22, s20, 131072\n s_addc_u32 s23, s21, 0
        v_bfe_u32 v10, v0, 10, 10\n v_and_b32 v11, 0x3ff, v0\n v_lshl_add_u32 v10, v10, 4, v11
        v_lshl_add_u32 v11, s2, 6, v10\n v_lshlrev_b32 v12, 3, v11\n global_load_dwordx2 v[4:5], v12, s[20:21]
        v_mov_b32 v2, v11\n v_add_u32 v6, <edge>, v11\n s_mov_b32 s8, s2\n s_mov_b32 s9, <edge>
        v_cmp_gt_i32 s[12:13], 0, v4\n v_cmp_gt_u32 vcc, 4000, v11",
        0,
    );
    // Not all registers are stored, so that some values are dead.
    let end = GRAMMAR.fill(
        dice,
        "v_lshlrev_b32 v12, 4, v11\n v_add_u32 v12, 524288, v12\n v_cndmask_b32 v14, 1, 2, <m>\n v_xor_b32 v14, <s>, v14
        s_cselect_b32 s3, 1, <s>\n v_xor_b32 v15, s3, <v>\n global_store_dwordx2 v12, v[14:15], s[22:23]
        global_store_dwordx2 v12, <vv>, s[22:23] offset:8",
        0,
    );
    let text = format!("{start}\n{first}{event}\n{second}{end}")
        .replace("SAVED0", "s[16:17]")
        .replace("SAVED1", "s[18:19]");
    if !is_rdna {
        return text;
    }
    let narrowed =
        |line: &str| if line.ends_with(";mask") { line.replace("_b64", "_b32") } else { line.into() };
    let text = text.lines().map(narrowed).collect::<Vec<_>>().join("\n");
    FOR_RDNA.iter().fold(text, |text, (cdna, rdna)| text.replace(cdna, rdna))
}

#[test]
fn compiled_kernels_do_what_single_steps_do() {
    let numbered = (0..8).map(|it| format!("v{it}")).chain((8..16).map(|it| format!("s{it}")));
    let registers: Vec<_> = numbered.chain(["exec", "vcc", "scc"].map(String::from)).collect();
    let mut finished = 0;
    let seeds = seeds(60);
    for seed in seeds.clone() {
        let mut dice = Dice(seed);
        let processor = dice.pick(&["gfx90a", "gfx90a", "gfx1100"]);
        let text = kernel(&mut dice, processor == "gfx1100");
        let mut loaded = load(assemble_with(processor, &text, ".amdhsa_system_vgpr_workitem_id 1"));
        write_table(&mut loaded, &mut dice);
        // A wave may have threads of several rows, or lack some lanes.
        let block = dice.pick(&[[64, 1, 1], [64, 1, 1], [64, 1, 1], [128, 1, 1], [16, 4, 1], [100, 1, 1]]);
        let launch = launch("run", [110, 2, 1], block);
        let stop = compare(|| loaded.begin(&launch), &registers, &format!("seed {seed}:\n{text}"));
        if stop == Stop::Finished {
            finished += 1;
            assert_eq!(has_compiled(), rewarp_simt::has_vector_units(), "seed {seed}");
        }
    }
    assert!(2 * finished > seeds.count(), "only {finished} kernels reach their end");
}
