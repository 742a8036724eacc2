//! The decoder against LLVM's disassembler.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use rewarp_testing::{run, tool};

use crate::support::{BUILDS, assemble, cases, load};

/// LLVM marks a literal that could have been an inline constant.
fn plain(text: &str) -> String {
    match text.trim().split_once("lit(") {
        Some((before, rest)) => before.to_owned() + &rest.replacen(')', "", 1),
        None => text.trim().into(),
    }
}

/// Each instruction's text here and LLVM's, where LLVM knows it.
fn both_texts(path: &Path) -> Vec<(String, String)> {
    let listing = run(Command::new(tool("llvm-objdump-22")).arg("-d").arg(path));
    let parts = |line: &str| {
        let (text, comment) = line.split_once("//")?;
        let address = comment.trim().trim_start_matches("0x").split([':', ',']).next()?;
        Some((u64::from_str_radix(address, 16).ok()?, plain(&text.replace("  v", " v"))))
    };
    let theirs: HashMap<_, _> = listing.success().stdout.lines().filter_map(parts).collect();
    let module = load(path).module;
    let ours = module.disassemble(module.code_range()).into_iter().map(|(_, line)| parts(&line).unwrap());
    ours.map(|(address, text)| (text, theirs.get(&address).cloned().unwrap_or_default())).collect()
}

fn assert_same(texts: impl IntoIterator<Item = (String, String)>) {
    let wrong = texts.into_iter().filter(|(ours, theirs)| ours != theirs);
    let by_name: BTreeMap<_, _> = wrong
        .map(|it| (it.1.split(' ').next().unwrap().to_owned(), format!("{}\n{}\n", it.0, it.1)))
        .collect();
    assert!(by_name.is_empty(), "ours, then LLVM's:\n{}", by_name.into_values().take(60).collect::<String>());
}

#[test]
fn every_instruction_of_the_cases_reads_as_llvm_reads_it() {
    let texts: Vec<_> = BUILDS.iter().flat_map(|&build| both_texts(&cases(build))).collect();
    assert!(texts.len() > 100_000, "only {} instructions", texts.len());
    assert_same(texts);
}

/// Every opcode of every encoding: its fixed bits, where its opcode lies, how many there are, and other fields to try.
type Encodings = &'static [(u128, u32, u128, &'static [u128])];

const CDNA: Encodings = &[
    (0x8000_0000, 23, 96, &[0x08_0402]),
    (0xb000_0000, 23, 29, &[0x08_f801]),
    (0xbe80_0000, 8, 64, &[0x08_0002, 0x08_0000, 0x02]),
    (0xbf00_0000, 16, 32, &[0x0402]),
    (0xbf80_0000, 16, 32, &[0, 1]),
    (0xc000_0000, 18, 64, &[0x10_0002_0401, 0x400, 0]),
    (0, 25, 62, &[0x10_0902, 0x0605_1602_0010_08f9, 0xff01_1102_0010_08fa]),
    (0x7e00_0000, 9, 128, &[0x10_0102, 0, 0x0005_1602_0010_00f9]),
    (0x7c00_0000, 17, 256, &[0x0902]),
    (
        0xd000_0000,
        16,
        0x380,
        &[0x041a_0902_0000_0008, 0x0002_0902_0000_0008, 0x0102_0000_0008, 0x0802_0000_0008, 0x0902_0000_0008],
    ),
    (
        0xd380_0000,
        16,
        128,
        &[0x0482_0902_0000_0040, 0x1c1a_0902_0000_4008, 0x1802_0902_0000_4008, 0x1800_0102_0000_4008],
    ),
    (
        0xd800_0000,
        17,
        256,
        &[
            0x0800_0002_0000_0104,
            0x0402_0000_0104,
            0x0006_0402_0000_0104,
            0x0800_0402_0000_0104,
            0x0806_0402_0000_0104,
        ],
    ),
    (0xdc00_0000, 18, 128, &[0x0800_0002_0000_0004, 0x0402_0000_0004, 0x0800_0402_0001_0004]),
    (
        0xdc00_8000,
        18,
        128,
        &[0x087f_0002_0000_1ffc, 0x0004_0402_0000_0004, 0x007f_0002_0000_2004, 0x0004_0002_0000_0004],
    ),
    (0xdc00_4000, 18, 128, &[0x087f_0002_0000_0004, 0x007f_0402_0000_0004]),
    (0xe000_0000, 18, 128, &[0x0101_0802_0000_1004, 0x0101_0002_0001_5004, 0]),
    (0xe800_0000, 15, 16, &[0x0101_0802_0000_1004]),
    (0xf000_0000, 18, 128, &[0x0002_0802_0000_0100, 0x0002_0802_0201_7d00, 0x0082_0802_0000_4300]),
];

const RDNA: Encodings = &[
    (0x8000_0000, 23, 96, &[0x08_0402, 0x7c_7d68]),
    (0xb000_0000, 23, 29, &[0x08_f801, 0x7c_981d]),
    (0xbe80_0000, 8, 128, &[0x08_0002, 0x08_0000, 0x02, 0x08_0083]),
    (0xbf00_0000, 16, 32, &[0x0402]),
    (0xbf80_0000, 16, 128, &[0, 1, 3]),
    (0xf400_0000, 18, 64, &[0xf800_0010_0000_0401, 0x0800_0010_0000_6401, 0xf800_0000_0000_0401, 0]),
    (0, 25, 62, &[0x10_0902, 0x0111_0982, 0xff0d_6302_0010_08fa, 0x0539_7702_0010_08e9]),
    (0x7e00_0000, 9, 128, &[0x10_0102, 0x0110_0182, 0, 0x10_0002, 0xff01_5302_0010_00fa]),
    (0x7c00_0000, 17, 256, &[0x0902, 0x1_0982, 0xff01_1102_0000_08fa]),
    (
        0xd400_0000,
        16,
        0x380,
        &[
            0x041a_0902_0000_0008,
            0x0002_0902_0000_0008,
            0x0102_0000_0008,
            0x0802_0000_0008,
            0x0902_0000_0008,
            0x0002_0902_0000_007e,
            0x0018_0902_0000_0008,
            0x001a_0902_0000_0008,
            0x1234_041a_08ff_0000_0008,
            0xff01_1102_041a_08fa_0000_0008,
            0xff01_1102_0002_08fa_0000_0008,
        ],
    ),
    (0xcc00_0000, 16, 128, &[0x1c1a_0902_0000_4008, 0x1802_0902_0000_4008, 0x3c1a_0902_0000_4008]),
    (0xc800_0000, 17, 512, &[0x0808_0f01_0000_0902, 0x0808_0101_0000_0902, 0x0908_0f01_0000_0102]),
    (
        0xd800_0000,
        18,
        256,
        &[
            0x0800_0002_0000_0104,
            0x0402_0000_0104,
            0x0006_0402_0000_0104,
            0x0800_0402_0000_0104,
            0x0806_0402_0000_0104,
        ],
    ),
    (0xdc00_0000, 18, 128, &[0x087c_0002_0000_0004, 0x007c_0402_0000_0004, 0x087c_0402_0000_4004]),
    (0xdc02_0000, 18, 128, &[0x087c_0002_0000_fffc, 0x0004_0402_0000_0004, 0x087c_0402_0000_4004]),
    (0xdc01_0000, 18, 128, &[0x08fc_0002_0000_0004, 0x0004_0400_0000_0004, 0x0884_0002_0000_0004]),
    (0xe000_0000, 18, 256, &[0x0141_0802_0000_0004, 0x8081_0802_0000_7004, 0]),
    (0xe800_0000, 15, 16, &[0x0141_0802_0000_0004]),
    (0xf000_0000, 18, 256, &[0x0002_0802_0000_0100, 0x0402_0802_0000_7d94, 0x0709_0002_0802_0000_0309]),
];

/// Each opcode with each choice of fields, as words for the assembler.
fn all_words(encodings: Encodings) -> String {
    const NOP: u32 = 0xbf80_0000;
    let mut body = String::new();
    for &(fixed, low, count, choices) in encodings {
        for opcode in 0..count {
            for fields in choices {
                let bits = fixed | opcode << low | fields;
                // Both disassemblers find their way back at an `s_nop`.
                let second = if bits < 0xc000_0000 { NOP } else { (bits >> 32) as u32 };
                let third = if bits >> 64 == 0 { NOP } else { (bits >> 64) as u32 };
                body += &format!(".long {}, {second}, {third}, {NOP}, {NOP}\n", bits as u32);
            }
        }
    }
    body
}

/// For each processor, the texts of every opcode that LLVM knows.
static ALL_OPCODES: LazyLock<[Vec<(String, String)>; 3]> = LazyLock::new(|| {
    [("gfx90a", CDNA), ("gfx942", CDNA), ("gfx1100", RDNA)].map(|(processor, encodings)| {
        let mut texts = both_texts(&assemble(processor, &all_words(encodings)));
        // LLVM refuses stray bits in unused fields, which hardware ignores.
        texts.retain(|(_, theirs)| {
            !theirs.is_empty() && !theirs.starts_with(".long") && !theirs.contains("/*")
        });
        texts
    })
});

fn name(text: &str) -> &str {
    let word = text.split(' ').next().unwrap();
    ["_e32", "_e64", "_e64_dpp", "_sdwa", "_dpp"]
        .into_iter()
        .find_map(|form| word.strip_suffix(form))
        .unwrap_or(word)
}

fn in_table(texts: &[(String, String)]) -> impl Iterator<Item = &(String, String)> {
    texts.iter().filter(|(ours, _)| !ours.starts_with(".long"))
}

/// The table may lack what compilers do not make of HIP, but what it has must be what LLVM has.
#[test]
fn every_row_of_the_table_has_the_opcode_and_the_operands_that_llvm_gives_it() {
    for texts in &*ALL_OPCODES {
        let names: BTreeSet<_> = in_table(texts).map(|it| name(&it.0)).collect();
        assert!(names.len() > 900, "only {} instructions", names.len());
        assert_same(in_table(texts).cloned());
    }
}

#[test]
fn support_page() {
    let known: BTreeSet<_> = ALL_OPCODES.iter().flat_map(|it| in_table(it)).map(|it| name(&it.1)).collect();
    let names = ALL_OPCODES.iter().flatten().map(|it| (name(&it.1), known.contains(name(&it.1))));
    rewarp_testing::expect_support_page("amdgcn", "Instructions of gfx90a, gfx942 and gfx1100", names);
}
