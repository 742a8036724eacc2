//! A running program, as a debugger drives it.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use nix::sys::signal::Signal;
use rewarp_host::live::{Goal, Live, Stop};
use rewarp_host::record::{CodeMapping, Command, Program, Runtime, RuntimeError, TrapId, TrapOutcome};
use rewarp_schema::HostAddr;
use rewarp_testing::build;

struct NoRuntime;

impl Runtime for NoRuntime {
    fn code_mapped(&mut self, _: &mut dyn Program, _: &CodeMapping) -> Result<(), RuntimeError> {
        Ok(())
    }

    fn trap(&mut self, _: &mut dyn Program, _: TrapId) -> Result<TrapOutcome, RuntimeError> {
        Err(RuntimeError("the program has no traps".into()))
    }
}

#[test]
fn a_thread_that_waits_for_a_core_still_leaves_its_breakpoint() {
    let command = Command { program: build("tests/host/crowded.c", &[]).into(), ..Command::default() };
    let mut live = Live::start(&command, |_| NoRuntime).unwrap();
    let registers = |live: &Live<NoRuntime>| live.registers(live.current_thread()).unwrap().general;
    let interrupt = AtomicBool::new(false);
    let goal = Goal { interrupt: Some(&interrupt), ..Goal::default() };
    assert_eq!(live.run(&goal).unwrap(), Stop::Signal(Signal::SIGTRAP as i32));

    let visit = BTreeSet::from([HostAddr(registers(&live).rax)]);
    for count in 0..20 {
        assert_eq!(live.run(&Goal { breakpoints: Some(&visit), ..goal }).unwrap(), Stop::Breakpoint);
        assert_eq!(registers(&live).rdi, count);
    }
}
