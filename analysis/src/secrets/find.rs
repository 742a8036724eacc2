//! Collects the secrets among the variables and arguments of every program that a trace starts.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;

use rewarp_host::record::STACK_NAME;
use rewarp_schema::host::Effect;
use rewarp_schema::{Error, EventIndex, Header, Segment, Trace};

use super::recognize::{assigned_name, is_secret, secrets_in};
use super::secret::{Secret, Source, Value};

/// The kernel allows no larger initial stack.
const STACK_LIMIT: u64 = 16 << 20;

#[derive(Default)]
struct Collector {
    values: BTreeMap<(Source, String), BTreeSet<Value>>,
    /// A child mostly has its parent's variables, and each is examined once.
    seen: HashSet<Vec<u8>>,
}

/// The command line as the kernel lays it out: each word ends with a NUL.
fn command_bytes(header: &Header) -> Vec<u8> {
    header.command.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect()
}

/// The secrets that the trace holds, variables first.
pub fn find(trace: &Trace) -> Result<Vec<Secret>, Error> {
    let mut collector = Collector::default();
    collector.add_arguments(&command_bytes(trace.header()));
    if let Some(opening) = trace.opening() {
        collector.add_keyframe(trace, opening)?;
    }
    for index in 0..trace.event_count() {
        // The variables are part of the stack, which the rest of an `exec`'s event writes.
        let mut is_exec = false;
        for effect in trace.event(EventIndex(index))?.effects {
            match effect {
                Effect::Exec(image) => {
                    is_exec = true;
                    collector.add_arguments(&image.arguments);
                }
                Effect::Write { bytes, .. } if is_exec => collector.add_stack(&bytes),
                Effect::WriteStored { bytes, .. } if is_exec && bytes.len() <= STACK_LIMIT => {
                    collector.add_stack(&trace.read_blob(&bytes)?);
                }
                _ => {}
            }
        }
    }
    Ok(collector.finish())
}

/// The secrets of a process that has no trace. `strings` are its arguments and variables, each ending with a NUL.
pub fn find_in_strings(strings: &[u8]) -> Vec<Secret> {
    let mut collector = Collector::default();
    for entry in strings.split(|&byte| byte == 0).filter(|entry| !entry.starts_with(b"-")) {
        collector.add_stack(entry);
    }
    collector.add_arguments(strings);
    collector.finish()
}

impl Collector {
    fn finish(self) -> Vec<Secret> {
        self.values.into_iter().map(|((source, label), values)| Secret { source, label, values }).collect()
    }

    /// The variables are where the kernel put them, at the top of each process's first stack.
    fn add_keyframe(&mut self, trace: &Trace, segment: &Segment) -> Result<(), Error> {
        let mut stacks = Vec::new();
        for part in trace.keyframe(segment) {
            for effect in part?.effects {
                match effect {
                    Effect::Exec(image) => {
                        stacks.clear();
                        self.add_arguments(&image.arguments);
                    }
                    Effect::Map(mapping) if mapping.path.as_os_str() == STACK_NAME => {
                        stacks.push(mapping.at.0..mapping.at.0.saturating_add(mapping.len));
                    }
                    Effect::WriteStored { at, bytes } if stacks.iter().any(|stack| stack.contains(&at.0)) => {
                        let mut top = vec![0; bytes.len().min(STACK_LIMIT) as usize];
                        trace.read_blob_at(&bytes, bytes.len() - top.len() as u64, &mut top)?;
                        self.add_stack(&top);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn add_arguments(&mut self, arguments: &[u8]) {
        let words: Vec<&[u8]> = arguments.split(|&byte| byte == 0).collect();
        for word in &words {
            self.add_entry(word, Source::Argument);
        }
        for &[option, value] in words.array_windows() {
            let Ok(name) = str::from_utf8(option) else { continue };
            let takes_value = name.starts_with('-') && !name.contains(['=', ' ']) && !value.starts_with(b"-");
            if takes_value && is_secret(name, value) {
                let value = Value { context: [option, b"\0"].concat(), bytes: value.to_vec() };
                self.add(Source::Argument, name, value);
            }
        }
    }

    fn add_stack(&mut self, stack: &[u8]) {
        for entry in stack.split(|&byte| byte == 0) {
            if assigned_name(entry).is_some() {
                self.add_entry(entry, Source::Variable);
            }
        }
    }

    fn add_entry(&mut self, entry: &[u8], source: Source) {
        if !self.seen.insert(entry.to_vec()) {
            return;
        }
        for found in secrets_in(entry) {
            let value = Value {
                context: entry[found.context_start..found.value.start].to_vec(),
                bytes: entry[found.value].to_vec(),
            };
            self.add(source, assigned_name(entry).unwrap_or(&found.label), value);
        }
    }

    fn add(&mut self, source: Source, label: &str, value: Value) {
        if !value.is_overwritten() {
            self.values.entry((source, label.into())).or_default().insert(value);
        }
    }
}
