//! Checks the tables against NVIDIA's headers, and the rows against arguments that no program would give.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use proptest::prelude::*;
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_routines::Memory;
use rewarp_schema::DeviceAddr;
use rewarp_testing::{cuda_home, library_headers, run, tool};

use crate::context::Cx;
use crate::library::{self, ALL, Function};
use crate::object::Object;
use crate::parameters::{Class, POINTER_MODE, STREAM};
use crate::record::Record;
use crate::row::Outcome;
use crate::{blas, dnn, fft, forward, lt, parameters, rand, solver, sparse};

const HEADERS: [&str; 8] = [
    "cublas_v2.h",
    "cublasLt.h",
    "cudnn.h",
    "cufftXt.h",
    "curand.h",
    "cusolverDn.h",
    "cusolverSp.h",
    "cusparse.h",
];

/// The functions whose parameters are not checked, since C++ overloads them. The products' rows are still checked
/// through their `_64` forms.
const OVERLOADED: [&str; 5] = [
    "cublasGemmEx",
    "cublasGemmBatchedEx",
    "cublasGemmStridedBatchedEx",
    "cublasGetEmulationStrategy",
    "cublasSetEmulationStrategy",
];

/// C++ that turns a function's parameters into a list of digits, each of which says how one is passed.
const SIGNATURES: &str = "
    template <class T> constexpr int digit() {
        if constexpr (std::is_pointer_v<T>) return 1;
        else if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 2 : 3;
        // A last complex number's real part is passed as a real number is.
        else if constexpr (std::is_same_v<T, cuComplex>) return 2;
        else if constexpr (std::is_same_v<T, cuDoubleComplex>) return 3;
        else return sizeof(T) == 1 ? 5 : sizeof(T);
    }
    template <int... Digits> struct Row {
        template <class R, class... P, std::enable_if_t<std::is_same_v<Row, Row<digit<P>()...>>, int> = 0>
        static constexpr bool fits(R (*)(P...)) { return true; }
    };";

fn compile(statements: &str, flag: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let includes = HEADERS.iter().chain(&["type_traits", "cstddef"]).map(|it| format!("#include <{it}>\n"));
    std::fs::write(folder.path().join("a.cc"), includes.collect::<String>() + statements).unwrap();
    let mut compile = Command::new(tool("g++"));
    compile.current_dir(&folder).args(["-std=c++17", "-w", flag, "a.cc"]);
    run(compile.args(library_headers()).arg("-I").arg(cuda_home().join("include"))).success().stdout.clone()
}

fn symbols() -> impl Iterator<Item = (&'static str, Option<Function>)> {
    ALL.iter().flat_map(|library| library.names.lines()).map(|symbol| (symbol, library::function(symbol)))
}

#[test]
fn each_row_names_real_functions_once() {
    let mut unclaimed: BTreeSet<_> = symbols().map(|(symbol, _)| symbol).collect();
    let patterns =
        ALL.iter().flat_map(|library| library.rows).flat_map(|rows| *rows).flat_map(|row| row.names);
    let names = patterns.flat_map(|pattern| library::expand(pattern)).map(|(name, _)| name);
    let wrong: Vec<_> = names.filter(|name| !unclaimed.remove(name.as_str())).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn rows_have_the_parameters_that_the_headers_declare() {
    let mut statements = SIGNATURES.to_owned();
    for (symbol, function) in symbols() {
        let Some(function) = function else { continue };
        let digits = function.row.parameters.iter().map(|(_, class)| match class {
            Class::Pointer => "1",
            Class::Float => "2",
            Class::Double => "3",
            Class::Char => "5",
            Class::Int64 => "8",
            Class::Int if function.is_wide => "8",
            Class::Int | Class::Int32 => "4",
        });
        let digits = digits.collect::<Vec<_>>().join(", ");
        if !OVERLOADED.contains(&symbol) {
            writeln!(statements, "static_assert(Row<{digits}>::fits({symbol}));").unwrap();
        }
    }
    compile(&statements, "-fsyntax-only");
}

#[test]
fn constants_are_those_of_the_headers() {
    let own = [
        parameters::CONSTANTS,
        blas::CONSTANTS,
        lt::CONSTANTS,
        fft::CONSTANTS,
        rand::CONSTANTS,
        solver::CONSTANTS,
        sparse::descriptors::CONSTANTS,
        sparse::triangular::CONSTANTS,
        sparse::blocks::CONSTANTS,
        sparse::queries::CONSTANTS,
    ];
    let mut claims: Vec<_> = own
        .iter()
        .chain(dnn::CONSTANTS)
        .chain(forward::CONSTANTS)
        .flat_map(|it| *it)
        .map(|&(name, number)| (name.to_owned(), number))
        .collect();
    for attributes in [
        lt::layout::ALL,
        lt::product::ALL,
        lt::transform::ALL,
        lt::preference::ALL,
        lt::algorithm::setting::ALL,
        lt::algorithm::capability::ALL,
        dnn::attribute::ALL,
    ] {
        claims
            .extend(attributes.all.iter().map(|it| (format!("{}{}", attributes.prefix, it.name), it.number)));
    }
    claims
        .extend(ALL.iter().flat_map(|it| it.statuses).map(|&(_, number, name)| (name.into(), number.into())));
    claims.push(("sizeof(cublasLtMatmulHeuristicResult_t)".into(), lt::HEURISTIC_RESULT_BYTES as i64));
    claims.push(("sizeof(cublasLtMatmulAlgo_t)".into(), lt::ALGORITHM_BYTES as i64));
    for pass in ["Fwd", "BwdData", "BwdFilter"] {
        let name = format!("cudnnConvolution{pass}AlgoPerf_t");
        claims.push((format!("sizeof({name})"), size_of::<dnn::Performance>() as i64));
        for (member, offset) in [
            ("algo", std::mem::offset_of!(dnn::Performance, algorithm)),
            ("status", std::mem::offset_of!(dnn::Performance, status)),
            ("determinism", std::mem::offset_of!(dnn::Performance, is_deterministic)),
        ] {
            claims.push((format!("__builtin_offsetof({name}, {member})"), offset as i64));
        }
    }
    let statements: String =
        claims.iter().map(|(name, number)| format!("static_assert({name} == {number});\n")).collect();
    compile(&statements, "-fsyntax-only");
}

#[test]
fn stand_ins_export_all_that_the_headers_declare() {
    let text = compile("", "-E").replace("static inline cublasStatus_t", "");
    let words: Vec<_> =
        text.split(|it: char| it.is_whitespace() || it == '(').filter(|word| !word.is_empty()).collect();
    let returns_status = |word: &str| word.ends_with("Status_t") || word == "cufftResult";
    let declared = words
        .windows(2)
        .filter(|pair| returns_status(pair[0]) && pair[1].starts_with("cu"))
        .map(|pair| pair[1]);
    let declared: BTreeSet<_> =
        declared.filter(|name| !name.ends_with("_t") && !name.ends_with(';')).collect();
    let missing: Vec<_> = declared.iter().filter(|name| library::owner(name).is_none()).collect();
    assert!(declared.len() > 1500 && missing.is_empty(), "{missing:?}");
}

#[test]
fn support_page() {
    let names = symbols()
        .filter(|(symbol, _)| !symbol.ends_with("_64"))
        .map(|(symbol, function)| (symbol, function.is_some()));
    rewarp_testing::expect_support_page("libraries", "Functions of cuBLAS and its relatives", names);
}

const BUFFER: u64 = 0x2000_0000_0000;

fn word() -> impl Strategy<Value = u64> {
    let extremes =
        vec![u64::MAX, i64::MAX as u64, i64::MIN as u64, i32::MAX as u64, 1 << 20, 68, b'A'.into()];
    prop_oneof![40 => 0..4_u64, 1 => prop::sample::select(extremes)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 30, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Only functions without descriptors get as far as their routines.
    #[test]
    fn no_arguments_reach_a_panic(words in prop::collection::vec(word(), 32), contents in word()) {
        let mut device = DeviceMemory::default();
        device.allocate(Allocation { start: DeviceAddr(BUFFER), size: 4096, kind: AllocationKind::Global }).unwrap();
        device.fill(DeviceAddr(BUFFER), 4096, &if contents < 2 { BUFFER } else { contents }.to_le_bytes()).unwrap();
        for function in symbols().filter_map(|(_, function)| function) {
            let mut record = Record::default();
            for (&(name, class), &word) in function.row.parameters.iter().zip(&words) {
                record.words.push(if class == Class::Pointer && word < 4 { BUFFER } else { word });
                record.attached.set_objects(name, vec![Object::of(&[(STREAM, 0), (POINTER_MODE, 1)]).into()]);
            }
            let record = Record::from_bytes(&record.to_bytes(), record.words.len()).unwrap();
            if let Ok(Outcome::Work(work)) = (function.row.run)(&mut Cx::new(function, record, None)) {
                _ = work(&mut Memory::observed(device.clone()));
            }
        }
    }

    #[test]
    fn any_bytes_are_a_record_or_none(words in prop::collection::vec(word(), 0..64)) {
        if let Some(record) = Record::from_bytes(&crate::record::to_bytes(&words), 0) {
            prop_assert_eq!(Record::from_bytes(&record.to_bytes(), 0), Some(record));
        }
    }
}
