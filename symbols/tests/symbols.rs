//! Compares what is read from real programs with LLVM's tools, and with what the programs say of themselves.

use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use rewarp_symbols::{
    Address, Calls, Loaded, Member, Place, Pointer, Scalar, Shadows, Storage, Symbols, Type, Unwinding,
    demangle,
};
use rewarp_testing::{Hip, build, build_as_hip, run, tool};

const STACK: &str = "symbols/tests/programs/stack.c";
const VARIABLES: &str = "symbols/tests/programs/variables.cu";

fn symbols_of(program: &Path) -> Symbols {
    Symbols::parse(&std::fs::read(program).unwrap())
}

fn numbers(line: &str) -> Vec<u64> {
    line.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap()).collect()
}

/// The address of a symbol, by its demangled name.
fn address_of(program: &Path, name: &str) -> u64 {
    let table = run(Command::new(tool("llvm-nm-22")).arg("--demangle").arg(program)).stdout;
    let row = table.lines().find(|row| row.split(' ').nth(2) == Some(name));
    numbers(row.unwrap_or_else(|| panic!("there is no {name}")).split(' ').next().unwrap())[0]
}

#[test]
fn lines_and_inlined_functions_are_llvms() {
    for level in ["-O0", "-O2"] {
        let program = build(STACK, &["-g", "-no-pie", level]);
        let symbols = symbols_of(&program);
        let code = symbols.function(address_of(&program, "outer")).unwrap().code.clone();
        let mut llvm = Command::new(tool("llvm-symbolizer-22"));
        llvm.args(["--basenames", "--obj"]).arg(&program).args(code.clone().map(|pc| pc.to_string()));
        let answers = run(&mut llvm).stdout;
        assert!(answers.contains("inlined\n"), "{answers}");
        for (pc, answer) in code.zip(answers.split("\n\n")) {
            let lines: Vec<_> = answer.lines().collect();
            let without_column =
                |pair: &[&str]| format!("{} at {}", pair[0], pair[1].rsplit_once(':').unwrap().0);
            let expected: Vec<_> = lines.chunks(2).map(without_column).collect();
            let found: Vec<_> = symbols.frames(pc).iter().map(ToString::to_string).collect();
            assert_eq!(found, expected, "at {pc:#x} with {level}");
        }
    }
}

#[test]
fn backtraces_are_the_c_librarys() {
    for flags in [["-O0", "-fno-omit-frame-pointer"], ["-O2", "-fomit-frame-pointer"]] {
        let program = build(STACK, &[&["-g", "-no-pie"], &flags[..]].concat());
        let output = run(&mut Command::new(&program));
        let printed: Vec<_> = output.success().stdout.lines().map(numbers).collect();
        let [registers, expected, words] = &printed[..] else { panic!("{output:?}") };
        let start = Unwinding { pc: registers[0], sp: registers[1], fp: registers[2] };
        let stack: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();

        let symbols = Rc::new(symbols_of(&program));
        let mut calls = Calls {
            loaded: &mut |pc| match symbols.function(pc) {
                Some(_) => Loaded { symbols: symbols.clone(), bias: 0 },
                None => Loaded::default(),
            },
            read: &|address, into| {
                let rest = stack.get(address.wrapping_sub(start.sp) as usize..).unwrap_or_default();
                into.iter_mut().zip(rest).map(|(to, from)| *to = *from).count()
            },
        };
        let found: Vec<_> = calls.return_addresses(start, false).collect();
        // The last is in the C library, whose file is not given.
        assert_eq!(found, expected[..4], "{flags:?}");
        let names: Vec<_> = calls.frames(&found).into_iter().map(|frame| frame.function).collect();
        assert_eq!(names, ["sized", "inlined", "outer", "main"]);
    }
}

#[test]
fn variables_have_their_types_and_places() {
    let program = build(STACK, &["-g", "-no-pie", "-O0"]);
    let symbols = symbols_of(&program);
    let outer = address_of(&program, "outer");
    let names: Vec<_> = symbols.parameters(outer).into_iter().map(|parameter| parameter.name).collect();
    assert_eq!(names, ["bytes", "with"]);
    assert!(symbols.describes_variables(outer));
    assert_eq!(symbols.variable(outer, "LIMIT").unwrap().place, Some(Place::Constant(7)));
    assert!(symbols.variable(outer, "room").is_none());

    let sample = symbols.variable(outer, "sample").unwrap();
    assert_eq!(sample.place, Some(Place::Memory(Address::Constant(address_of(&program, "sample")))));
    let members = vec![
        Member { name: "tag".into(), offset: Some(0), kind: Type::Scalar(Scalar::Signed(1)) },
        Member {
            name: "weights".into(),
            offset: Some(8),
            kind: Type::Array(Type::Scalar(Scalar::Float(8)).into(), Some(3)),
        },
        Member { name: "flag".into(), offset: None, kind: Type::Other },
    ];
    assert_eq!(sample.kind, Type::Struct { size: 40, members });

    let lines_only = build(STACK, &["-g1", "-no-pie"]);
    assert!(!symbols_of(&lines_only).describes_variables(address_of(&lines_only, "outer")));
}

#[test]
fn a_damaged_file_reads_as_absent_or_as_less() {
    let program = build(STACK, &["-g", "-no-pie", "-O2"]);
    let outer = address_of(&program, "outer");
    let whole = std::fs::read(&program).unwrap();
    assert!(Symbols::parse(&whole[..whole.len() / 2]).function(outer).is_none());
    for at in (0..whole.len()).step_by(37) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0xff;
        let symbols = Symbols::parse(&damaged);
        assert!(!symbols.frames(outer).is_empty());
        assert!(symbols.parameters(outer).len() < 100);
        assert!(Shadows::parse(&damaged).all.is_empty());
    }
}

#[test]
fn shadows_are_found_however_the_host_code_is_built() {
    let programs = [
        build(VARIABLES, &[]),
        build(VARIABLES, &["-O3", "-cudart", "shared", "-rdc=true"]),
        build(VARIABLES, &["-O2", "-Xcompiler", "-fno-pie,-no-pie"]),
        build(VARIABLES, &["-O2", "-shared", "-Xcompiler", "-fPIC"]),
        build_as_hip(VARIABLES, Hip::Five, &["-O0"]),
        build_as_hip(VARIABLES, Hip::Seven, &["-O2"]),
    ];
    for program in programs {
        let shadows = Shadows::parse(&std::fs::read(&program).unwrap());
        let mut found = Vec::new();
        for shadow in &shadows.all {
            let Storage::Device { name, kernels } = &shadow.storage else { continue };
            let name = demangle(name);
            assert_eq!(shadow.address, Pointer::Direct(address_of(&program, &name)), "{program:?}");
            assert_eq!(kernels[..], ["_Z3usev"]);
            found.push((name, shadow.size));
        }
        found.sort();
        let expected =
            [("counter", 4), ("gain", 12), ("geo::scale", 8)].map(|(name, size)| (name.to_owned(), size));
        assert_eq!(found, expected, "{program:?}");
        assert_eq!(shadows.all.len(), expected.len() + 1, "the managed variable of {program:?}");
    }
}
