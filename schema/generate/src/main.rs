//! Makes `schema/src/generated` from `schema/capnp`.

use std::fs;
use std::path::Path;

const SCHEMAS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../capnp");
const GENERATED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../src/generated");

fn main() -> capnp::Result<()> {
    generate(Path::new(GENERATED))
}

fn generate(into: &Path) -> capnp::Result<()> {
    let mut command = capnpc::CompilerCommand::new();
    for schema in fs::read_dir(SCHEMAS)? {
        command.file(schema?.path());
    }
    command.src_prefix(SCHEMAS).default_parent_module(vec!["generated".into()]).output_path(into).run()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Leaves out comments and reflection data, which vary with the installed `capnp`.
    fn code(path: &Path) -> Vec<String> {
        let varies =
            |line: &&str| ["//", "::capnp::word(", "ENCODED_NODE:"].iter().any(|mark| line.contains(mark));
        fs::read_to_string(path).unwrap().lines().filter(|line| !varies(line)).map(str::to_owned).collect()
    }

    #[test]
    fn checked_in_code_is_fresh() {
        let fresh = tempfile::tempdir().unwrap();
        generate(fresh.path()).expect("capnp is needed: run scripts/setup");
        for file in fs::read_dir(fresh.path()).unwrap().map(Result::unwrap) {
            let stale = code(&file.path()) != code(&Path::new(GENERATED).join(file.file_name()));
            assert!(!stale, "{:?} is stale: run scripts/generate", file.file_name());
        }
    }
}
