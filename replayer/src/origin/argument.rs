//! Follows a value from a kernel's argument back to the host's variable that was passed.
//!
//! A call that launches a kernel usually takes a list of pointers, one to each argument. This file knows no runtime,
//! so it tries each of the call's own arguments as that list, and accepts the one that leads to the launch's values.

use std::ops::Range;

use rewarp_api::flow::Home;
use rewarp_schema::{HostAddr, LaunchIndex};

use super::story::Hop;
use super::trail::{Datum, Link};
use super::{Bytes, Search};
use crate::Result;
use crate::engine::{Engine, Process};
use crate::target::Side;

/// A call that launches has no more arguments than this on the stack.
const STACK_ARGUMENTS: u64 = 8;
const WORD_BYTES: u64 = size_of::<u64>() as u64;

fn word(process: &dyn Process, address: u64) -> Option<u64> {
    let mut bytes = [0; WORD_BYTES as usize];
    if process.read(HostAddr(address), &mut bytes) == bytes.len() {
        Some(u64::from_le_bytes(bytes))
    } else {
        None
    }
}

/// The host address of each of the kernel's arguments. The host must be stopped at the call that made the launch.
fn host_addresses(process: &dyn Process, parameters: &[Range<usize>], arguments: &[u8]) -> Option<Vec<u64>> {
    let registers = process.registers(process.current_thread())?.general;
    let in_registers =
        [registers.rdi, registers.rsi, registers.rdx, registers.rcx, registers.r8, registers.r9];
    let on_stack =
        (1..=STACK_ARGUMENTS).filter_map(|slot| word(process, registers.rsp.wrapping_add(slot * WORD_BYTES)));
    let follow = |list: u64| {
        let mut addresses = Vec::new();
        for (slot, parameter) in (0..).zip(parameters) {
            let address = word(process, list.wrapping_add(slot * WORD_BYTES))?;
            let passed = arguments.get(parameter.clone())?;
            let mut held = vec![0; passed.len()];
            if process.read(HostAddr(address), &mut held) < held.len() || held != passed {
                return None;
            }
            addresses.push(address);
        }
        Some(addresses)
    };
    in_registers.into_iter().chain(on_stack).find_map(follow)
}

/// The offset of `value` in `argument`, if it is there only once. An instruction set may tell only which argument was
/// loaded, so the member of a structure has to be found by its value.
fn only_place(argument: &[u8], value: &[u8]) -> Option<usize> {
    let mut places = (0..argument.len()).step_by(value.len().max(1));
    let holds_it = |&place: &usize| argument[place..].starts_with(value);
    let first = places.find(holds_it)?;
    if places.find(holds_it).is_some() { None } else { Some(first) }
}

impl Search<'_> {
    /// Takes the trail to the host. `datum` was loaded from the argument that holds byte `offset` of the launch's
    /// arguments.
    pub(super) fn argument(&mut self, datum: &Datum, launch: LaunchIndex, offset: usize) -> Result<Link> {
        let record = self.timeline.log().launch(launch)?.clone();
        let call = self.go_to_submission(launch)?;
        let modules = self.timeline.modules();
        let kernels = modules.get(record.module).map_or(&[][..], |module| module.kernels());
        let kernel = kernels.iter().find(|kernel| kernel.name == record.launch.kernel);
        let number =
            kernel.and_then(|kernel| kernel.parameters.iter().position(|bytes| bytes.contains(&offset)));
        let (Some(kernel), Some(number)) = (kernel, number) else {
            return Ok(Link::End(Hop::Remark(call, format!("passes it to launch {launch} in an argument"))));
        };
        let named = self.symbols.device(modules, kernel.entry).symbols.parameters(kernel.entry.0);
        let is_named = named.len() == kernel.parameters.len();
        let name = if is_named { format!("`{}`", named[number].name) } else { (number + 1).to_string() };
        let hop = Hop::Remark(call, format!("passes it to launch {launch} in argument {name}"));

        // The row already shows the Python line. Going further would only show the interpreter's own moves.
        if self.timeline.may_run_python() {
            return Ok(Link::End(hop));
        }
        let Some(call) = call else { return Ok(Link::End(hop)) };
        let Some(addresses) = host_addresses(self.timeline, &kernel.parameters, &record.launch.arguments)
        else {
            tracing::info!("the call that made launch {launch} has no list of its arguments");
            return Ok(Link::End(hop));
        };
        let passed = record.launch.arguments.get(kernel.parameters[number].clone()).unwrap_or_default();
        let Some(member) = only_place(passed, &datum.value) else {
            tracing::info!("several members of argument {name} of launch {launch} have the value");
            return Ok(Link::End(hop));
        };
        let start = addresses[number] + member as u64;
        let bytes = Bytes { side: Side::Cpu, start, len: datum.bytes.len, owner: None };
        let source =
            Datum { bytes, home: Home::Global, owner: None, at: call.into(), value: datum.value.clone() };
        Ok(Link::Copy(source, hop))
    }
}
