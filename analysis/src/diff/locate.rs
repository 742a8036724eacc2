//! Adds to a difference between two runs the names of its buffers, and a position to go to.
//!
//! The position is that of the instruction which reads or writes the first differing element, found by re-executing
//! the launch.

use rewarp_api::isa::{Goal, Stop, Watch};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Action;
use rewarp_symbols::demangle;

use super::{Divergence, Kind};
use crate::LogError;
use crate::boundary::Boundary;

/// Names the buffer of each differing element, and the call that allocated it. `side` is the first run's launch.
pub(super) fn add_names(divergence: &mut Divergence, side: &Boundary<'_>) -> Result<(), LogError> {
    let log = side.parts().log;
    let names = log.parameter_names(side.launch);
    let variables = &log.module(side.launch.module)?.variables;
    for example in &mut divergence.differences.elements {
        let address = example.addresses[0];
        let Some(allocation) = side.before.allocation_at(address) else { continue };
        if let Some((name, _)) = variables.iter().find(|(_, start)| *start == allocation.start) {
            example.name = Some(format!("variable `{}`", demangle(name)));
            continue;
        }
        example.is_part = example.buffer_bytes < allocation.size;
        example.name = side.given_at(address).map(|given| log.argument_at(side.launch, given.offset, &names));
        let made = log.records().landmarks(0..side.launch.record).rfind(
            |(_, record)| matches!(record.action, Action::Allocated { start, .. } if start == allocation.start),
        );
        example.allocated = made.map(|(_, record)| record.event);
    }
    Ok(())
}

pub(super) fn add_positions(divergence: &mut Divergence, sides: [&Boundary<'_>; 2]) {
    let Some(example) = divergence.differences.elements.first() else { return };
    let is_read = divergence.kind == Kind::Inputs;
    for (run, side) in sides.into_iter().enumerate() {
        let whole = format!("L{}{}", side.launch.index, if is_read { "" } else { ":end" });
        divergence.positions[run] = Some(access(side, example.addresses[run], is_read).unwrap_or(whole));
    }
}

/// The position of the launch's first read of `address`, or of its last write.
fn access(side: &Boundary<'_>, address: DeviceAddr, is_read: bool) -> Option<String> {
    let launch = side.launch;
    let module = side.parts().log.code(launch.module).ok()?;
    let mut execution = module.begin(&launch.launch, side.before.clone()).ok()?;
    let range = address..DeviceAddr(address.0 + 1);
    let watches = [Watch { range, block: 0, reads: is_read, writes: !is_read }];
    let goal = Goal { until: Some(launch.step_limit()), watches: &watches, ..Goal::default() };
    let mut position = None;
    while let Stop::Watch { lane, .. } = execution.run(&goal) {
        let step = execution.step().0.saturating_sub(1);
        position = Some(format!("L{}:{step}:{}:{}", launch.index, lane.block, lane.thread));
        if is_read {
            break;
        }
    }
    position
}
