//! Compiled code against the interpreter, on random kernels.

use std::num::NonZero;

use rewarp_api::isa::{Launch, Stop};
use rewarp_schema::Dim3;

use crate::differential::{Dice, Grammar, compare, has_compiled, seeds, write_table};
use crate::support::{launch, load};

const GRAMMAR: Grammar = Grammar {
    operands: &[
        ("r", "%r<0|1|2|3|4|5|6|7>"),
        ("d", "%d<0|1|2|3>"),
        ("h", "%h<0|1>"),
        ("p", "%p<0|1|2>"),
        ("x", "<$r|$r|$r|$edge|$small|$index>"),
        ("y", "<$d|$d|$d|$edge|0xfffffffffffffff0|0x1ffffff80|0x20c49ba5e353f7cf>"),
        ("f", "<$r|$r|$r|0f3f800000|0f80000000|0f00000001|0f7fc00001|0f4f000000>"),
        ("small", "<0|1|2|4|5|7|8|12|16|30|127|128|1000|-1|-4>"),
        ("index", "<%global|%global|%thread>"),
        ("order", "<eq|ne|lt|le|gt|ge>"),
        ("guard", "<|||@%p0|@!%p1>"),
        ("own", "add.u32 %a, %global, <0|0|1|37>; "),
        ("any", "and.b32 %a, <r>, <1023|1023|15|0x3f0>; "),
        ("place", "<$own|$own|$any>"),
        ("tile", "and.b32 %a, <$r|%thread|%thread>, <63|15|48|3>; mov.u32 %b, tile; mad.lo.s32 %a, %a, "),
    ],
    statements: &[
        "<guard> <add|sub|mul.lo|mul.hi|min|max>.<s32|u32> <r>, <x>, <x>;",
        "<guard> <add|sub|mul.lo|mul.hi>.<s32|u32> <r>, <index>, <$small|$edge>;",
        "<guard> <and|or|xor>.b32 <r>, <x>, <x>;",
        "<shl.b32|shr.u32|shr.s32> <r>, <x>, <$x|$small|$small>;",
        "<mov.b32|not.b32|neg.s32|abs.s32|popc.b32> <r>, <x>;",
        "mov.u32 <r>, %<tid|ntid|ctaid|nctaid>.<x|y|z>;",
        "<mad.lo.s32|dp4a.s32.u32|dp4a.u32.s32|bfe.u32|shf.l.wrap.b32|shf.r.wrap.b32|prmt.b32> <r>, <x>, <x>, <x>;",
        "lop3.b32 <r>, <x>, <x>, <x>, <0x96|0xe8|0x1b>;",
        "<guard> <div|rem>.<s32|u32> <r>, <x>, <x>;",
        "<guard> <add|sub|mul.lo|mul.hi|min|max|div>.<s64|u64> <d>, <y>, <y>;",
        "<and|or|xor>.b64 <d>, <y>, <y>;",
        "<shl.b64|shr.u64|shr.s64> <d>, <d>, <$x|$small|$small>;",
        "mul.wide.<s32|u32> <d>, <x>, <x>; mad.wide.<s32|u32> <d>, <x>, <small>, <y>;",
        "cvt.<u64|s64>.<u32|s32|s8> <d>, <r>; cvt.<u32|s32|s16|u8>.<u64|s64> <r>, <d>;",
        "mov.b64 <d>, {<r>, <r>}; mov.b64 {<r>, <r>}, <d>;",
        "mov.b32 {<h>, <h>}, <r>; <add.s16|mul.lo.s16|shr.s16|xor.b16> <h>, <h>, 3; mov.b32 <r>, {<h>, <h>};",
        "add.cc.u32 <r>, <x>, <x>; addc.u32 <r>, <x>, <x>;",
        "<guard> <add|sub.rn|mul|div.rn|min|max|add.ftz|mul.rn.ftz|add.rz>.f32 <r>, <f>, <f>;",
        "fma.<rn|rn|rm|rn.ftz>.f32 <r>, <f>, <f>, <f>;",
        "<neg|abs|sqrt.rn|rcp.approx.ftz|ex2.approx|cvt.sat.f32|cvt.rni.f32|cvt.rzi.s32|cvt.rmi.s32>.f32 <r>, <r>;",
        "cvt.rn.f32.<s32|u32> <r>, <r>;",
        "cvt.rn.<f16|bf16>.f32 <h>, <r>; cvt.f32.<f16|bf16> <r>, <h>; cvt.rn.<f16x2|bf16x2>.f32 <r>, <r>, <r>;",
        "<add|sub|mul|div.rn>.f64 <d>, <d>, <d>; fma.rn.f64 <d>, <d>, <d>, <d>;",
        "setp.<order>.<s32|u32> <p>, <x>, <x>;",
        "setp.<order>.<s32|u32> <p>, <index>, <$x|20|4000|5001>;",
        "setp.<order>.<s64|u64> <p>, <d>, <y>;",
        "setp.<$order|neu|ltu|geu|nan>.f32 <p>, <f>, <f>; <and|or|xor>.pred <p>, <p>, <p>;",
        "selp.b32 <r>, <x>, <x>, <p>; selp.b64 <d>, <y>, <y>, <p>;",
        "shfl.sync.<bfly|down|idx>.b32 <r>, <r>, <1|16|$r>, 31, -1;",
        "<place> mad.wide.u32 %at, %a, 4, %table; <guard> ld<.global|.global|>.u32 <r>, [%at+<0|4|4000>];",
        "<place> mad.wide.u32 %at, %a, 2, %table; <guard> ld.global.<s16|u16|s8|u8> <$r|$d>, [%at+2];",
        "<place> mad.wide.u32 %at, %a, 8, %table; <guard> ld.global.u64 <d>, [%at+8];",
        "<place> mad.wide.u32 %at, %a, 16, %table; <guard> ld.global.v4.u32 {<r>, <r>, <r>, <r>}, [%at];",
        "ld.global.u32 <r>, [%table+<0|400>]; ld.param.<u32|u16|s8> <r>, [out];",
        "<place> mad.wide.u32 %at, %a, 4, %rest; <guard> st<.global|>.u32 [%at+<0|-4>], <x>;",
        "mad.wide.u32 %at, %global, 4, %rest; st.global.u32 [%at], <r>; ld.global.u32 <r>, [%at+<0|4|-64>];",
        "mad.wide.u32 %at, %global, 16, %rest; <guard> st.global.v4.u32 [%at+65536], {<r>, <r>, <r>, <r>};",
        "<place> mad.wide.u32 %at, %a, 2, %rest; <guard> st.global.<u16|u8> [%at+32768], <h>;",
        "<any> mad.wide.u32 %at, %a, 4, %rest; red.global.add.u32 [%at+262144], <r>;",
        "<tile> 4, %b; <guard> ld.shared.u32 <r>, [%a+<0|4|512|768>]; ld.shared.u32 <r>, [%a+64];",
        "<tile> 8, %b; <guard> st.shared.v2.u32 [%a], {<r>, <r>}; ld.shared.u64 <d>, [%a+<0|8>];",
        "<tile> 4, %b; cvt.u64.u32 %at, %a; cvta.shared.u64 %at, %at; st.u32 [%at], <r>; ld.shared.u32 <r>, [%a+4];",
        "bar.sync 0;",
        "{ .param .b32 given; .param .b32 got; st.param.b32 [given], <r>; call (got), mix, (given); ld.param.b32 <r>, [got]; }",
        "@<|!><p> bra short<id>; xor.b32 <r>, <x>, <x>; setp.lt.s32 <p>, <x>, <x>; short<id>:",
        "and.b32 %a, <r>, <7|63>; tight<id>: mad.lo.s32 <r>, <x>, 3, %a; sub.s32 %a, %a, 1; setp.gt.s32 %q, %a, 0;
            @%q bra tight<id>;",
        "@<|!><p> bra skip<id>; <body> skip<id>:",
        "setp.<lt|ge|eq>.u32 %q, <index>, <0|17|64|4000>; @%q bra other<id>; <body> bra end<id>; other<id>: <body> end<id>:",
        "and.b32 %n<depth>, <$r|%block|2>, 3; again<id>: <body> sub.s32 %n<depth>, %n<depth>, 1;
            setp.gt.s32 %q, %n<depth>, 0; @%q bra again<id>;",
    ],
};

/// Each happens in a few kernels: an early exit, long loops that end turns, and faults of a load and of a store.
const EVENTS: [&str; 5] = [
    "setp.gt.u32 %q, %thread, 40; @%q ret;",
    "setp.ne.u32 %q, %block, 70; @%q bra calm; mov.u32 %a, 0; spin: add.u32 %a, %a, 1; setp.eq.u32 %q, %a, 0; @%q bra calm;
        atom.shared.add.u32 %r3, [tile], %a; setp.lt.u32 %q, %a, 4000; @%q bra spin; calm:",
    "setp.eq.u32 %q, %block, 70; mul.lo.u32 %a, %thread, 200; selp.b32 %a, %a, 0, %q;
        long: add.u32 %r3, %r3, %a; sub.s32 %a, %a, 1; setp.gt.s32 %q, %a, 0; @%q bra long; atom.shared.exch.b32 %r4, [tile], %r3;",
    "mad.wide.u32 %at, %global, 4, %table; ld.global.u32 %r7, [%at+1028000];",
    "mad.wide.u32 %at, %global, 4, %table; st.global.u32 [%at+1028000], %r7;",
];

const FUNCTION: &str =
    ".func (.param .b32 result) mix(.param .b32 value) { .reg .b32 %x, %y; .local .align 4 .b8 own[8];
    ld.param.b32 %x, [value]; st.local.u32 [own+4], %x; shr.u32 %y, %x, 3; mad.lo.s32 %y, %y, 77, %x;
    ld.local.u32 %x, [own+4]; xor.b32 %x, %x, %y; st.param.b32 [result], %x; ret; }";

fn kernel(dice: &mut Dice) -> String {
    let lengths = [dice.pick(&[2, 5, 20]), dice.pick(&[1, 3, 20])];
    let [first, second] = lengths.map(|statements| GRAMMAR.body(dice, statements, 0));
    let event = EVENTS.get(dice.below(3 * EVENTS.len())).unwrap_or(&"");
    let start = GRAMMAR.fill(
        dice,
        "mov.u32 %r0, %global; mov.u32 %r1, %thread; mov.u32 %r2, %block; add.u32 %r3, %global, <edge>;
        mad.wide.u32 %at, %global, 8, %table; ld.global.v2.u32 {%r4, %r5}, [%at]; ld.global.u64 %d0, [%at+800];
        cvt.u64.u32 %d1, %global; add.u64 %d2, %d1, <y>; setp.lt.s32 %p0, %r4, 0; setp.lt.u32 %p1, %global, 4000;",
        0,
    );
    // Not all registers are stored, so that some values are dead.
    let end = GRAMMAR.fill(
        dice,
        "mad.wide.u32 %at, %global, 32, %rest; selp.b32 %a, 1, 2, <p>; xor.b32 %a, %a, <r>;
        st.global.v4.u32 [%at+524288], {%a, <r>, <r>, <r>}; st.global.v2.u64 [%at+524304], {<d>, <d>};",
        0,
    );
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n{FUNCTION}\n.visible .entry run(.param .u64 out) {{
        .reg .pred %p<3>, %q; .reg .b16 %h<2>; .reg .b32 %r<8>, %n<2>, %a, %b, %thread, %block, %global;
        .reg .b64 %d<4>, %at, %table, %rest; .shared .align 16 .b8 tile[1024];
        ld.param.u64 %table, [out]; add.u64 %rest, %table, 131072;
        mov.u32 %a, %tid.y; mov.u32 %b, %ntid.x; mov.u32 %thread, %tid.x; mad.lo.u32 %thread, %a, %b, %thread;
        mov.u32 %a, %ctaid.y; mov.u32 %block, %ctaid.x; mad.lo.u32 %block, %a, 50, %block;
        mad.lo.u32 %global, %block, 64, %thread;\n{start}\n{first}{event}\n{second}{end} ret; }}"
    )
}

#[test]
fn compiled_kernels_do_what_single_steps_do() {
    let families = [("r", 8), ("d", 4), ("p", 3), ("h", 2)];
    let registers: Vec<_> =
        families.iter().flat_map(|&(name, count)| (0..count).map(move |it| format!("%{name}{it}"))).collect();
    let mut finished = 0;
    let seeds = seeds(80);
    for seed in seeds.clone() {
        let mut dice = Dice(seed);
        let text = kernel(&mut dice);
        let mut loaded = load(&text);
        write_table(&mut loaded, &mut dice);
        // A warp may have threads of several rows, or lack some lanes.
        let (x, y) = dice.pick(&[(64, 1), (64, 1), (64, 1), (32, 2), (16, 4), (20, 3)]);
        let launch = Launch {
            grid: Dim3 { x: 50, y: 2, z: 1 },
            block: Dim3 { x, y, z: 1 },
            dynamic_shared_bytes: 0,
            shuffle: if dice.below(8) == 0 { NonZero::new(seed) } else { None },
            ..launch("run", 1, 1)
        };
        let stop = compare(|| loaded.begin(&launch), &registers, &format!("seed {seed}:\n{text}"));
        if stop == Stop::Finished {
            finished += 1;
            assert_eq!(has_compiled(), rewarp_simt::has_vector_units(), "seed {seed}");
        }
    }
    assert!(2 * finished > seeds.count(), "only {finished} kernels reach their end");
}
