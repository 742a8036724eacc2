//! The PTX text of a cubin, line by line. Lines are numbered from 1, as in a line table.

use std::collections::{BTreeMap, HashSet};

const BEGIN_LABEL: &str = "func_begin";
const END_LABEL: &str = "func_end";
const INNER_LABEL: &str = "tmp";

pub struct Text<'a> {
    pub lines: Vec<&'a str>,
    /// The labels that the compiler made for its DWARF, by line.
    labels: BTreeMap<u64, &'a str>,
    parameters: HashSet<&'a str>,
}

impl<'a> Text<'a> {
    pub fn new(ptx: &'a str) -> Self {
        let lines: Vec<_> = ptx.lines().map(str::trim).collect();
        let mut labels = BTreeMap::new();
        let mut parameters = HashSet::new();
        for (number, line) in (1..).zip(&lines) {
            if let Some(label) = line.strip_suffix(':')
                && [BEGIN_LABEL, END_LABEL, INNER_LABEL].iter().any(|kind| label.contains(kind))
            {
                labels.insert(number, label);
            } else if line.starts_with(".param") {
                let declarator = line.split_whitespace().last().unwrap_or_default();
                parameters.extend(declarator.split(['[', ',']).next());
            }
        }
        Self { lines, labels, parameters }
    }

    pub fn has_parameter(&self, name: &str) -> bool {
        self.parameters.contains(name)
    }

    pub fn label_before(&self, line: u64) -> Option<&'a str> {
        self.labels.range(..=line).next_back().map(|(_, label)| *label)
    }

    pub fn label_after(&self, line: u64) -> Option<&'a str> {
        self.labels.range(line..).next().map(|(_, label)| *label)
    }

    /// The label that ends the function which holds `line`.
    pub fn function_end(&self, line: u64) -> Option<&'a str> {
        self.labels.range(line..).map(|(_, label)| *label).find(|label| label.contains(END_LABEL))
    }

    /// The label that begins that function.
    pub fn function_begin(&self, line: u64) -> Option<String> {
        Some(self.function_end(line)?.replace(END_LABEL, BEGIN_LABEL))
    }

    /// The name of that function's local memory. It has the number that the labels have.
    pub fn local_depot(&self, line: u64) -> Option<String> {
        let (_, number) = self.function_end(line)?.split_once(END_LABEL)?;
        Some(format!("__local_depot{number}"))
    }
}
