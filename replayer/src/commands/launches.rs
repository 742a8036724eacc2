//! Describes launches, with their arguments by name.
//!
//! This serves `gpu launches` and `gpu launch`. A parameter's name and type come from debug info where there is some,
//! and otherwise its type from the kernel's mangled name.

use regex_lite::Regex;
use rewarp_analysis::timeline::Describer;
use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_schema::device::{Action, LaunchEnd};
use rewarp_schema::{DeviceAddr, EventIndex, LaunchIndex};

use super::table;
use crate::condition::Value;
use crate::engine::Modules;
use crate::session::Session;
use crate::symbols::{
    Parameter, Scalar, Scope, SymbolCache, Type, Variable, demangle, operator_of, parameters_in, shorten,
};
use crate::{Error, Result, printable};

const MOST_MEMBERS: usize = 64;

fn value(kind: &Type, bytes: &[u8]) -> String {
    let number = |scalar| Value::from_bytes(scalar, bytes);
    let text = match kind {
        Type::Scalar(scalar) => number(*scalar).map(|value| value.to_string()),
        Type::Struct { members, .. } if !members.is_empty() => {
            let members = members.iter().take(MOST_MEMBERS).map(|member| {
                let rest = member.offset.and_then(|offset| bytes.get(offset as usize..)).unwrap_or_default();
                match member.kind.size().and_then(|size| rest.get(..size as usize)) {
                    Some(bytes) => format!("{}={}", member.name, value(&member.kind, bytes)),
                    None => format!("{}=...", member.name),
                }
            });
            Some(format!("{{{}}}", members.collect::<Vec<_>>().join(", ")))
        }
        _ if [1, 2, 4, 8].contains(&bytes.len()) => number(Scalar::Unsigned(bytes.len() as u8))
            .and_then(Value::integer)
            .map(|bits| format!("{bits:#x}")),
        _ => None,
    };
    text.unwrap_or_else(|| format!("<{} bytes>", bytes.len()))
}

/// The type of an argument without debug info. `is_float` is what the code itself declares, if it does.
fn undescribed(parameter: Option<&Parameter>, is_float: Option<bool>, bytes: &[u8]) -> Type {
    let is_small = |word: [u8; 8]| i32::try_from(i64::from_le_bytes(word)).is_ok();
    match (parameter, is_float, bytes.len()) {
        (Some(&Parameter::Number(scalar)), ..) => Type::Scalar(scalar),
        (Some(Parameter::Pointer(_)), ..) => Type::Other,
        (_, Some(true), size @ (4 | 8)) => Type::Scalar(Scalar::Float(size as u8)),
        (None, Some(false), 4) => Type::Scalar(Scalar::Signed(4)),
        (None, Some(false), 8) if bytes.try_into().is_ok_and(is_small) => Type::Scalar(Scalar::Signed(8)),
        _ => Type::Other,
    }
}

pub fn arguments(modules: &Modules, symbols: &mut SymbolCache, record: &LaunchRecord) -> String {
    let module = modules.get(record.module).ok();
    if let Some(arguments) = module.as_ref().and_then(|it| it.library_arguments(&record.launch)) {
        return arguments;
    }
    let Some(kernel) = module.and_then(|it| it.kernels().iter().find(|it| it.name == record.launch.kernel))
    else {
        return format!("<{} bytes>", record.launch.arguments.len());
    };
    let mut described = symbols.device(modules, kernel.entry).symbols.parameters(kernel.entry.0);
    if described.len() != kernel.parameters.len() {
        described.clear();
    }
    // Without debug info, a linkage name still tells the types of numbers.
    let mut signature = parameters_in(&kernel.name);
    if signature.len() != kernel.parameters.len() {
        signature.clear();
    }
    let mut floats = None;
    if described.is_empty() && signature.is_empty() {
        floats = module.and_then(|module| module.declarations()?.float_parameters(&kernel.name));
    }
    let each = kernel.parameters.iter().enumerate().map(|(i, range)| {
        let bytes = record.launch.arguments.get(range.clone()).unwrap_or_default();
        let (name, kind) = match described.get(i) {
            Some(Variable { name, kind, .. }) => (format!("{name}="), kind.clone()),
            None => {
                let is_float = floats.as_ref().map(|floats| floats.contains(&i));
                (String::new(), undescribed(signature.get(i), is_float, bytes))
            }
        };
        if kernel.shared_parameters.contains(&range.start) {
            format!("{name}<local memory + {}>", value(&Type::Other, bytes))
        } else {
            name + &value(&kind, bytes)
        }
    });
    each.collect::<Vec<_>>().join(", ")
}

/// The arguments of each launch, by name where the kernel has debug info.
pub fn launch_arguments(log: &DeviceLog) -> Describer<'_> {
    let modules = Modules::load(log);
    let mut symbols = SymbolCache::default();
    Box::new(move |record| arguments(&modules, &mut symbols, record))
}

fn call(modules: &Modules, symbols: &mut SymbolCache, record: &LaunchRecord) -> String {
    let end = match &record.end {
        LaunchEnd::Finished => String::new(),
        LaunchEnd::Faulted { message } => format!(" faults: {message}"),
        LaunchEnd::Interrupted => " was interrupted".into(),
        LaunchEnd::Unknown { reason } => format!(" has no known end: {reason}"),
    };
    format!("{}({}){end}", shorten(&record.name), arguments(modules, symbols, record))
}

/// Formats the backtrace of a launch's call. In a Python program, the operator's name replaces the frames of the
/// interpreter and of its packages.
pub fn backtrace(frames: &[Scope], forward: Option<Scope>) -> String {
    // The frames outside the user's outermost one only start the thread.
    let outermost = frames.iter().rposition(Scope::is_users);
    let mut shown: Vec<_> = frames.iter().take(outermost.map_or(usize::MAX, |last| last + 1)).collect();
    let mut text = String::new();
    if frames.iter().any(|frame| frame.is_users() && frame.is_python()) {
        shown.retain(|frame| frame.is_users());
        text.extend(operator_of(frames).map(|operator| format!("    in {}\n", printable(&operator))));
    }
    text.extend(shown.iter().map(|frame| format!("    from {}\n", printable(&frame.to_string()))));
    text.extend(
        forward.map(|line| format!("    for the forward pass of {}\n", printable(&line.to_string()))),
    );
    text
}

pub fn list(session: &mut Session, kernel: Option<Regex>, with_backtraces: bool) -> Result<String> {
    let is_wanted = |it: &&LaunchRecord| kernel.as_ref().is_none_or(|regex| regex.is_match(&it.name));
    let indices: Vec<_> = session.engine.launches().iter().filter(is_wanted).map(|it| it.index).collect();
    let mut backtraces = Vec::new();
    if with_backtraces {
        let frames = session.launch_frames(&indices)?;
        let forward = session.forward_lines(&indices, &frames)?;
        backtraces.extend(frames.iter().zip(forward).map(|(frames, forward)| backtrace(frames, forward)));
    }
    let modules = session.engine.modules();
    let here = session.engine.launch().map(|record| record.index);
    let wanted = session.engine.launches().iter().filter(is_wanted);
    let rows = wanted.map(|record| {
        [
            if here == Some(record.index) { "*" } else { "" }.into(),
            record.index.to_string(),
            record.launch.grid.to_string(),
            record.launch.block.to_string(),
            call(modules, &mut session.symbols, record),
        ]
    });
    let table = table::format(["", "launch", "grid", "block", "kernel"], rows);
    let mut below = std::iter::once(String::new()).chain(backtraces);
    Ok(table.lines().map(|line| format!("{line}\n{}", below.next().unwrap_or_default())).collect())
}

pub fn describe(session: &mut Session) -> String {
    let describe = |record| printable(&call(session.engine.modules(), &mut session.symbols, record)) + "\n";
    session.engine.launch().map(describe).unwrap_or_default()
}

/// `gpu launch N` for a running program or a core, which cannot go to a launch and only describes it.
pub fn describe_past(session: &mut Session, index: LaunchIndex) -> Result<String> {
    let frames = session.launch_frames(&[index])?.concat();
    let record = session.engine.launches().iter().find(|it| it.index == index);
    let record = record
        .ok_or_else(|| Error::refused(format!("there is no launch {index}; `gpu launches` lists them")))?;
    let is_here = session.engine.launch().is_some_and(|it| it.index == index);
    let note = if is_here { "" } else { "The position stays: going to a launch needs a recording.\n" };
    let call = call(session.engine.modules(), &mut session.symbols, record);
    Ok(format!("{}\n{}{note}", printable(&call), backtrace(&frames, None)))
}

/// The variable that lives at `start`, or the position of the call that allocated it.
pub fn origin(session: &Session, start: DeviceAddr) -> String {
    let mut variables = session.engine.modules().records().flat_map(|module| &module.variables);
    if let Some((name, _)) = variables.find(|(_, address)| *address == start) {
        return demangle(name);
    }
    let Some(timeline) = session.engine.timeline() else { return String::new() };
    let log = timeline.log();
    let past = log.records_before(EventIndex(timeline.position().event().0 + 1));
    let is_it = |action: &Action| matches!(action, Action::Allocated { start: at, .. } if *at == start);
    let call = log.records().landmarks(0..past).rfind(|(_, record)| is_it(&record.action));
    call.map_or(String::new(), |(_, record)| format!("the call at E{}", record.event))
}
