//! The instructions for branches, calls, returns and barriers.
//!
//! They only say where their lanes go, and the software device does the rest. A call also tells it how to move
//! arguments and results between the two frames.

use std::collections::BTreeSet;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::FaultKind;
use rewarp_schema::DeviceAddr;
use rewarp_simt::{Flow, Function, Mask, Passing, Pc, Stacks, Successors, Votes, each, first};

use super::lanewise::{Predicate, Source, Value, vectorised};
use super::{Decoded, Decoder, Extra, LANES, Op, Row, library, warp};
use crate::load::{Place, Register, Symbol};
use crate::program::Routine;
use crate::syntax::Operand;
use crate::types::Type;

/// Notes where the instruction may go: to `targets`, and to the next instruction too if it has a guard.
fn leads_to(d: &mut Decoder<'_, '_>, targets: &[Pc]) {
    let next = d.note.guard.as_ref().map(|_| d.pc + 1);
    let all: BTreeSet<_> = targets.iter().copied().chain(next).collect();
    d.successors = Successors::Listed(all.into_iter().collect());
}

fn name<'a>(d: &Decoder<'a, '_>, index: usize) -> Decoded<&'a str> {
    if let Operand::Name(name, 0) = *d.operand(index)? {
        Ok(name)
    } else {
        Err("an operand must be a name".into())
    }
}

pub fn bra(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    let Symbol::Label(target) = d.symbol(name(d, 0)?)? else {
        return Err("its target is not a label".into());
    };
    leads_to(d, &[target]);
    d.only_flows(Flow::Jump(target))
}

pub fn brx(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    d.mode(&["idx"])?;
    let index = d.source(0, Type::B32)?;
    let Symbol::Targets(targets) = d.symbol(name(d, 1)?)? else { return Err("it names no table".into()) };
    leads_to(d, &targets);
    Ok(Box::new(move |context| {
        for lane in each(context.lanes) {
            let Some(&target) = targets.get(index.bits(context.registers, lane) as u32 as usize) else {
                return context.fail(
                    FaultKind::IllegalAddress,
                    lane,
                    "a jump's index is outside its table".into(),
                );
            };
            context.targets[lane] = target;
        }
        Flow::Scatter
    }))
}

/// `ret` and `exit`.
pub fn leave(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    leads_to(d, &[]);
    d.only_flows(if d.name == "ret" { Flow::Return } else { Flow::Exit })
}

/// `trap` and `brkpt`.
pub fn trap(d: &mut Decoder<'_, '_>) -> Decoded {
    leads_to(d, &[]);
    Ok(Box::new(|context| {
        context.fail(FaultKind::Trap, first(context.lanes), "the kernel executed a trap".into())
    }))
}

pub fn nanosleep(d: &mut Decoder<'_, '_>) -> Decoded {
    d.ty()?;
    Ok(Box::new(|context| {
        context.poll(true);
        Flow::Next
    }))
}

/// Fences and hints. Every access is at once seen by all, so these have nothing to do.
pub fn nothing(d: &mut Decoder<'_, '_>) -> Decoded {
    d.modifiers.clear();
    d.only_flows(Flow::Next)
}

/// Where a call's caller keeps what is passed.
#[derive(Debug)]
pub struct Call {
    pub arguments: Vec<Place>,
    pub results: Vec<Place>,
}

fn places(d: &mut Decoder<'_, '_>, index: usize, written: bool) -> Decoded<Vec<Place>> {
    let Ok(Operand::List(operands)) = d.operand(index) else { return Ok(Vec::new()) };
    let place = |operand: &Operand<'_>| match *operand {
        Operand::Number(number) => Ok(Place::Constant(number.bits(Type::B64))),
        Operand::Name(name, 0) => {
            let symbol = d.symbol(name)?;
            if let Symbol::Register(register, _) = symbol {
                if written {
                    d.note.writes.push(register)
                } else {
                    d.note.reads.push(super::Used::Register(register))
                }
            }
            symbol.place().ok_or_else(|| format!("`{name}` cannot be passed"))
        }
        _ => Err("an argument is not understood".into()),
    };
    operands.iter().map(place).collect()
}

pub fn call(d: &mut Decoder<'_, '_>) -> Decoded {
    d.has("uni");
    let at = usize::from(matches!(d.operand(0)?, Operand::List(_)));
    let callee = name(d, at)?;
    let call = Call { results: places(d, 0, true)?, arguments: places(d, at + 1, false)? };
    let run = match d.symbol(callee) {
        Ok(Symbol::Function(function)) => {
            let entry = d.linked.definitions[function].code.start;
            vectorised(
                #[inline(always)]
                move |context| {
                    context.targets.0 = [entry; LANES];
                    Flow::Call
                },
            )
        }
        Ok(_) => indirect(d, at)?,
        Err(_) => return library::call(d, callee, call),
    };
    d.successors = Successors::Call;
    d.extra = Some(Extra::Call(call));
    Ok(run)
}

/// Reads the table in [`rewarp_api::isa::FUNCTIONS_VARIABLE`], which pairs each function's address on a GPU with its
/// address here. Returns `None` unless a GPU has run the module.
fn function_pairs(memory: &DeviceMemory, table: DeviceAddr) -> Option<Vec<[u64; 2]>> {
    let words = (table.0..).step_by(size_of::<u64>()).map_while(|at| {
        let mut word = [0; size_of::<u64>()];
        memory.read(DeviceAddr(at), &mut word).ok()?;
        Some(u64::from_le_bytes(word)).filter(|&word| word != 0)
    });
    Some(Vec::from_iter(words).split_first()?.1.as_chunks().0.into())
}

fn indirect(d: &mut Decoder<'_, '_>, index: usize) -> Decoded {
    let pointer = d.source(index, Type::B64)?;
    let base = d.linked.base.0;
    let entries = d.linked.entries.clone();
    let gpu_functions = d.linked.gpu_functions;
    Ok(Box::new(move |context| {
        let pairs = gpu_functions.and_then(|table| function_pairs(context.global, table));
        for lane in each(context.lanes) {
            let mut address = pointer.bits(context.registers, lane);
            if let Some([_, own]) = pairs.iter().flatten().find(|[on_gpu, _]| *on_gpu == address) {
                address = *own;
            }
            let Ok(index) = entries.binary_search_by_key(&address, |&entry| base + 4 * u64::from(entry))
            else {
                if pairs.is_some() && address != 0 {
                    let message = format!(
                        "the call through {address:#x} may reach a function whose address on the GPU is not known"
                    );
                    return context.fail(FaultKind::Unsupported, lane, message);
                }
                let message =
                    format!("the call through {address:#x} reaches no device function of this module");
                return context.fail(FaultKind::IllegalAddress, lane, message);
            };
            context.targets[lane] = entries[index];
        }
        Flow::Call
    }))
}

impl Place {
    /// Word number `index`, in a frame whose rows these are.
    pub fn word(&self, registers: &[Row], locals: &[Row], index: usize) -> Option<Row> {
        match self {
            Place::Registers(rows) => rows.clone().nth(index).map(|row| registers[row as usize]),
            Place::Locals(rows) => rows.clone().nth(index).map(|row| locals[row as usize]),
            Place::Constant(value) => {
                [value.split().0, value.split().1].get(index).map(|&word| rewarp_simt::Row([word; LANES]))
            }
        }
    }

    pub fn word_mut<'a>(
        &self,
        registers: &'a mut [Row],
        locals: &'a mut [Row],
        index: usize,
    ) -> Option<&'a mut Row> {
        match self {
            Place::Registers(rows) => rows.clone().nth(index).map(|row| &mut registers[row as usize]),
            Place::Locals(rows) => rows.clone().nth(index).map(|row| &mut locals[row as usize]),
            Place::Constant(_) => None,
        }
    }
}

impl Op {
    /// Copies a call's arguments into the callee's frame, or on return its results into the caller's.
    pub fn pass(&self, callee: &Routine, passing: Passing, stacks: &mut Stacks<LANES>) {
        let Some(Extra::Call(call)) = self.extra.as_deref() else { return };
        let result = [Place::Registers(Function::RESULT_ROW..Function::FREE_ROW)];
        let mut copy =
            |from: &[Place], source: rewarp_simt::Frame, to: &[Place], target: rewarp_simt::Frame| {
                for (from, to) in from.iter().zip(to) {
                    for index in 0.. {
                        let Stacks { registers, locals } = &mut *stacks;
                        let word = from.word(
                            &registers[source.register_row as usize..],
                            &locals[source.local_byte as usize / 4..],
                            index,
                        );
                        let row = to.word_mut(
                            &mut registers[target.register_row as usize..],
                            &mut locals[target.local_byte as usize / 4..],
                            index,
                        );
                        let (Some(word), Some(row)) = (word, row) else { break };
                        row.assign(&word, passing.lanes);
                    }
                }
            };
        if passing.returning {
            copy(&callee.results, passing.callee, &call.results, passing.caller);
            copy(&callee.results, passing.callee, &result, passing.caller);
        } else {
            copy(&call.arguments, passing.caller, &callee.parameters, passing.callee);
        }
    }

    /// Gives `bar.red` its result, once the barrier has opened.
    #[inline(always)]
    pub fn release(&self, votes: Votes, registers: &mut [Row], lanes: Mask) {
        if let Some(&Extra::Reduce(to, reduce)) = self.extra.as_deref() {
            registers[to.row as usize].assign(&rewarp_simt::Row([reduce(votes); LANES]), lanes);
        }
    }
}

/// `bar` and `barrier`.
pub fn barrier(d: &mut Decoder<'_, '_>) -> Decoded {
    if d.has("warp") {
        return warp::sync(d);
    }
    if d.has("cluster") {
        return super::cluster::barrier(d);
    }
    d.modifiers.retain(|it| !matches!(*it, "cta" | "aligned"));
    let verb = d.mode(&["sync", "arrive", "red"])?;
    let at = usize::from(verb == "red");
    let wait = verb != "arrive";
    let id = d.source(at, Type::B32)?;
    let threads = if d.count() > 1 + 2 * at { d.source(at + 1, Type::B32)? } else { d.constant(0) };
    let mut vote = None::<Predicate>;
    if verb == "red" {
        let reduce: fn(Votes) -> u32 = match d.mode(&["popc", "and", "or"])? {
            "popc" => |votes| votes.yes,
            "and" => |votes| (votes.yes == votes.all).into(),
            _ => |votes| (votes.yes > 0).into(),
        };
        let ty = d.ty()?;
        let to: Register = d.destination(0, ty)?;
        d.extra = Some(Extra::Reduce(to, reduce));
        vote = Some(d.predicate(d.count() - 1)?);
    }
    d.successors = Successors::Barrier;
    let votes = vote.is_some();
    let arrival = move |id: u32, threads: u32| Flow::Barrier {
        id: id as u8,
        warps: threads.div_ceil(LANES as u32).min(255) as u8,
        wait,
        votes,
    };
    if let (Source::Constant(id), Source::Constant(threads), None) = (&id, &threads, &vote) {
        return d.only_flows(arrival(id[0][0], threads[0][0]));
    }
    Ok(Box::new(move |context| {
        if let Some(vote) = &vote {
            let yes = vote.lanes(context.registers);
            *context.targets = Row::from_fn(|lane| (yes >> lane & 1) as u32);
        }
        let [id, threads] = [&id, &threads].map(|it| it.bits(context.registers, first(context.lanes)) as u32);
        arrival(id, threads)
    }))
}
