//! The decoder against LLVM's disassembler.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::process::Command;

use rewarp_testing::{run, tool};

use crate::support::{BUILDS, cases, load};

/// LLVM marks a literal that could have been an inline constant.
fn plain(text: &str) -> String {
    match text.trim().split_once("lit(") {
        Some((before, rest)) => before.to_owned() + &rest.replacen(')', "", 1),
        None => text.trim().into(),
    }
}

/// Each instruction's text here and LLVM's, where LLVM knows it.
pub fn both_texts(path: &Path) -> Vec<(String, String)> {
    let listing = run(Command::new(tool("llvm-objdump-22")).arg("-d").arg(path));
    let parts = |line: &str| {
        let (text, comment) = line.split_once("//")?;
        let address = comment.trim().trim_start_matches("0x").split([':', ',']).next()?;
        Some((u64::from_str_radix(address, 16).ok()?, plain(text)))
    };
    let mut theirs: HashMap<_, _> = listing.success().stdout.lines().filter_map(parts).collect();
    let module = load(path.into()).module;
    let ours = module.disassemble(module.code_range()).into_iter().map(|(_, line)| parts(&line).unwrap());
    ours.map(|(address, text)| (text, theirs.remove(&address).unwrap_or_default())).collect()
}

pub fn assert_same(texts: impl IntoIterator<Item = (String, String)>) {
    let wrong = texts.into_iter().filter(|(ours, theirs)| ours != theirs);
    let by_name: BTreeMap<_, _> = wrong
        .map(|it| (it.1.split(' ').next().unwrap().to_owned(), format!("{}\n{}\n", it.0, it.1)))
        .collect();
    assert!(by_name.is_empty(), "ours, then LLVM's:\n{}", by_name.into_values().take(40).collect::<String>());
}

#[test]
fn every_instruction_of_the_cases_reads_as_llvm_reads_it() {
    let texts: Vec<_> = BUILDS.iter().flat_map(|&build| both_texts(&cases(build))).collect();
    assert!(texts.len() > 100_000, "only {} instructions", texts.len());
    assert_same(texts);
}
