//! Shows PyTorch's autograd graph the calls that a replay of the host stops at.
//!
//! [`Graph`] works out which line of the forward pass a launch of the backward pass belongs to, but it knows nothing
//! of replay. The checker and the replayer each run a replay of their own to [`Graph::entries`], and report here.

use rewarp_host::replay::Machine;
use rewarp_schema::HostAddr;
use rewarp_symbols::{Graph, GraphCall};

/// Notes the call that `machine` has stopped at, which must be one of the graph's entries.
pub fn observe_call(graph: &mut Graph, machine: &Machine) -> Result<(), rewarp_host::Error> {
    let registers = machine.general_registers(machine.current_thread())?;
    let call = GraphCall {
        pc: machine.now().pc.0,
        rsi: registers.rsi,
        rdx: registers.rdx,
        thread_pointer: registers.fs_base,
    };
    graph.observe(call, &|at, into| machine.read(HostAddr(at), into));
    Ok(())
}
