//! Collects the secrets among the variables and arguments of every program that a trace starts, and in what they read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;

use rewarp_host::record::STACK_NAME;
use rewarp_schema::host::Effect;
use rewarp_schema::{Error, EventIndex, Header, Segment, Trace};

use super::files::{LONGEST_READ, secrets_read};
use super::locate::is_read;
use super::recognize::{Recognized, assigned_name, is_option, is_secret, password_start, secrets_in};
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
        // The program may have moved these anywhere.
        for name in &trace.header().secret_variables {
            collector.values.entry((Source::Variable, name.clone())).or_default();
        }
    }
    for index in 0..trace.event_count() {
        // The variables are part of the stack, which the rest of an `exec`'s event writes.
        let mut is_exec = false;
        let event = trace.event(EventIndex(index))?;
        let is_read = is_read(&event);
        for effect in event.effects {
            match effect {
                Effect::Exec(image) => {
                    is_exec = true;
                    collector.add_arguments(&image.arguments);
                }
                Effect::Write { bytes, .. } if is_exec => collector.add_stack(&bytes),
                Effect::WriteStored { bytes, .. } if is_exec && bytes.len() <= STACK_LIMIT => {
                    collector.add_stack(&trace.read_blob(&bytes)?);
                }
                Effect::Write { bytes, .. } if is_read => collector.add_read(&bytes),
                Effect::WriteStored { bytes, .. } if is_read && bytes.len() <= LONGEST_READ => {
                    collector.add_read(&trace.read_blob(&bytes)?);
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

fn value_of(found: &Recognized, text: &[u8]) -> Value {
    Value {
        context: text[found.context_start..found.value.start].to_vec(),
        bytes: text[found.value.clone()].to_vec(),
    }
}

impl Collector {
    fn finish(self) -> Vec<Secret> {
        self.values.into_iter().map(|((source, label), values)| Secret { source, label, values }).collect()
    }

    /// Collects the secrets of a trace that begins at a keyframe. The variables are where the kernel put them, at the
    /// top of each process's first stack.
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
            let takes_value = name.starts_with('-') && !name.contains(['=', ' ']) && !is_option(value);
            if !takes_value {
                continue;
            }
            let start = if is_secret(name, value) { Some(0) } else { password_start(name, value) };
            if let Some(start) = start {
                let context = [option, b"\0", &value[..start]].concat();
                self.add(Source::Argument, name, Value { context, bytes: value[start..].to_vec() });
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
            self.add(source, assigned_name(entry).unwrap_or(&found.label), value_of(&found, entry));
        }
    }

    fn add_read(&mut self, bytes: &[u8]) {
        for found in secrets_read(bytes) {
            let value = value_of(&found, bytes);
            let is_known = self.values.values().flatten().any(|known| known.bytes == value.bytes);
            if !(is_known && value.is_distinctive()) {
                self.add(Source::Read, &found.label, value);
            }
        }
    }

    fn add(&mut self, source: Source, label: &str, value: Value) {
        if !value.is_overwritten() {
            self.values.entry((source, label.into())).or_default().insert(value);
        }
    }
}
