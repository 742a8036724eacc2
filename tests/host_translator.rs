//! Generated instruction sequences leave the same registers, flags and memory, natively and translated.

use std::fmt::Write;
use std::process::Command;

use rewarp_testing::{Recording, run, tool};

/// `rsp` is left alone, and `r15` counts loops.
const REGISTERS: [[&str; 2]; 14] = [
    ["rax", "eax"],
    ["rcx", "ecx"],
    ["rdx", "edx"],
    ["rbx", "ebx"],
    ["rbp", "ebp"],
    ["rsi", "esi"],
    ["rdi", "edi"],
    ["r8", "r8d"],
    ["r9", "r9d"],
    ["r10", "r10d"],
    ["r11", "r11d"],
    ["r12", "r12d"],
    ["r13", "r13d"],
    ["r14", "r14d"],
];
const CONDITIONS: [&str; 16] =
    ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"];

/// None of them leaves a flag undefined but AF. `A` and `B` are registers, `M` is memory, `C` a condition,
/// `L` a new label and `_` more code.
const FORMS: &[&str] = &[
    "add A, B",
    "adc A, B",
    "sbb A, M",
    "sub M, A",
    "xor A, M",
    "cmp A, M",
    "test M, A",
    "neg A",
    "inc A",
    "dec A",
    "not A",
    "mov A, M",
    "xchg M, A",
    "lock xadd M, A",
    "lock cmpxchg M, A",
    "cmovC A, M",
    "setC byte ptr [rip + data]",
    "stc",
    "cmc",
    "mulx rsi, rdi, [rip + data + 8]",
    "rorx A, M, 5",
    "add ah, [rip + data + 3]",
    "cmp dword ptr [rip + data], 77",
    "lock cmpxchg16b [rip + data]",
    "push qword ptr [rip + data]; pop qword ptr [rip + data + 24]",
    "vpaddq ymm1, ymm1, [rip + data]; vmovdqu [rip + data + 8], ymm1",
    "mov [rsp - 8], rax; jmp L; L: add rbx, [rsp - 8]",
    "jC L; _; L:",
    "jrcxz L; inc A; L:",
    "jmp L2; L1: _; jmp L3; L2: jmp L1; L3:",
    "jmp L2; L1: _; jmp L3; L2: jC L1; L3:",
    "push r15; mov r15d, 3; L: _; dec r15; jnz L; pop r15",
    "mov ecx, 3; L: adc rax, rdx; loop L",
    "jmp L2; L1: _; ret; L2: call L1",
    "push rax; call L1; jmp L2; L1: _; ret 8; L2:",
    "lea rcx, [rip + L]; jmp rcx; ud2; L: mov ecx, 1",
    "lea rax, [rip + L1]; mov [rip + target], rax; mov eax, 5; call [rip + target]; jmp L2; L1: _; ret; L2:",
    "lea rax, [rip + L1]; push rax; mov eax, 6; call [rsp]; jmp L2; L1: _; ret; L2: lea rsp, [rsp + 8]",
    "lea rsi, [rip + data]; lea rdi, [rsi + 33]; mov ecx, 9; rep movsb; mov esi, ecx; mov edi, ecx",
    "lea r10, [rip + L]; jmp r10; ud2; L: mov r10d, 1",
    "lea r11, [rip + L1]; call r11; jmp L2; L1: mov r11d, 7; _; ret; L2: add rax, r11",
    "lea r11, [rip + target]; lea r10, [rip + L]; mov [r11], r10; mov r10d, 0; jmp [r11 + r10]; L: mov r11d, 2",
    "mov cl, 3; mov r10w, 4; bsf r11, [rip + zero]; bsf ecx, [rip + zero]; cmp rax, rbx",
    "mov r11d, 3; L: adc rcx, r10; dec r11; jnz L",
    "call record",
];

struct Generator {
    state: u64,
    labels: usize,
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % limit
    }

    fn code(&mut self, count: usize, depth: usize) -> String {
        let mut code = String::new();
        for _ in 0..count {
            let form = FORMS[self.below(FORMS.len())];
            let width = self.below(2);
            self.labels += 1;
            let label = format!(".L{}x", self.labels);
            for letter in form.chars() {
                match letter {
                    'A' | 'B' => code += REGISTERS[self.below(REGISTERS.len())][width],
                    'M' => write!(code, "[rip + data + {}]", 8 * self.below(7)).unwrap(),
                    'C' => code += CONDITIONS[self.below(16)],
                    'L' => code += &label,
                    '_' => code += &self.code(if depth < 3 { 2 } else { 0 }, depth + 1),
                    _ => code.push(letter),
                }
            }
            code.push('\n');
        }
        code
    }
}

fn program(seed: u64, access: &str) -> String {
    let mut generator = Generator { state: seed, labels: 0 };
    let mut start = String::new();
    let mut fold = String::new();
    for [register, _] in REGISTERS {
        writeln!(start, "mov {register}, {}", generator.below(1 << 30) * 0x1_2345_6789).unwrap();
        writeln!(fold, "crc32 r15, {register}").unwrap();
    }
    let body = generator.code(1500, 0);
    // `record` folds every register, the data and the flags but AF into a sum, and changes nothing.
    format!(
        ".intel_syntax noprefix
        .data; .balign 64; data: .fill 64, 1, 0x5a; sum: .quad 0; target: .quad 0; zero: .quad 0
        format: .asciz \"%lx\\n\"
        .section .note.GNU-stack, \"\"; .section .generated, \"{access}\"; .globl main
        record: pushf; push r15; mov r15, [rsp + 8]; and r15, 0x8c5; xor r15, [rip + sum]
        {fold}.irp i, 0, 8, 16, 24, 32, 40, 48, 56; crc32 r15, qword ptr [rip + data + \\i]; .endr
        mov [rip + sum], r15; pop r15; popf; ret
        main: push rax; vzeroall; {start}cmp eax, eax
        {body}call record
        lea rdi, [rip + format]; mov rsi, [rip + sum]; xor eax, eax; call printf@plt; xor edi, edi; call exit@plt\n"
    )
}

#[test]
fn generated_code_runs_as_it_does_natively() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("code.s");
    let binary = folder.path().join("code");
    for seed in 0..12 {
        // Code at a low address, and code that is writable, are translated differently.
        let (flag, access) = [("-pie", "ax"), ("-no-pie", "ax"), ("-pie", "awx")][seed as usize % 3];
        std::fs::write(&source, program(seed, access)).unwrap();
        run(Command::new(tool("gcc")).arg(flag).arg(&source).arg("-o").arg(&binary)).success();
        let recording = Recording::of(&binary, &[]);
        assert_eq!(&recording.output, run(&mut Command::new(&binary)).success(), "seed {seed}");
        recording.expect_same_replay();
    }
}
