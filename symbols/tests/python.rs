//! The table of CPython's layouts agrees with each release's headers.

use std::process::Command;

use rewarp_symbols::python::LAYOUTS;
use rewarp_testing::{build, python_packages, run};

fn without_spacing(text: &str) -> String {
    text.split_whitespace().collect::<String>().replace(",}", "}")
}

#[test]
fn layouts_are_those_of_the_headers() {
    for layout in &LAYOUTS {
        let name = format!("python3.{}", layout.minor);
        let headers = python_packages(&name).join("include").join(&name);
        let flags =
            ["", "internal", "internal/mimalloc"].map(|it| format!("-I{}", headers.join(it).display()));
        let program = build("symbols/tests/programs/python_layout.c", &flags.each_ref().map(String::as_str));
        let printed = run(&mut Command::new(program));
        assert_eq!(without_spacing(&format!("{layout:?}")), without_spacing(&printed.success().stdout));
    }
}
