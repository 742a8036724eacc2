//! The GPU target: the focused warp's lanes, as the threads of an AArch64 process.
//!
//! Stock debuggers know no GPU, so device code poses as AArch64. Each module is shown as a shared library, whose ELF
//! file its instruction set has made with the debug info.

use std::collections::HashMap;

use object::{Object, ObjectSection, ObjectSegment, SectionKind};
use rewarp_api::isa::{Execution, Kernel, LaneId, LaneState, Launch, Space};
use rewarp_schema::{CodeAddr, DeviceAddr};

use super::placeholder::{self, Placeholder};
use super::{Library, Register, Target, Thread, ThreadId};
use crate::engine::{Engine, Modules};
use crate::scratch::{Scratch, plain_name};
use crate::symbols::is_toolkit_file;
use crate::{Error, Result};

/// Debuggers slow down with the number of registers. Variables in the others still show.
const MOST_REGISTERS: usize = 2048;
/// How far into each kernel the user's source file is looked for.
const FIRST_INSTRUCTIONS: usize = 256;

/// What a debugger is told of the device's modules.
pub struct GpuFiles {
    libraries: Vec<Library>,
    /// The stand-in code, by its address.
    texts: Vec<(u64, Vec<u8>)>,
    /// The first library, and this many texts, are the placeholder's.
    placeholder_texts: usize,
    registers: Vec<Register>,
    /// How many modules have been looked at.
    modules: usize,
    /// How often the program has been replaced by another.
    execs: usize,
}

impl GpuFiles {
    pub fn new(scratch: &Scratch) -> Result<Self> {
        let registers = registers(&Modules::default());
        let mut files = Self {
            libraries: Vec::new(),
            texts: Vec::new(),
            registers,
            modules: 0,
            execs: 0,
            placeholder_texts: 0,
        };
        let image = placeholder::image()?;
        files.add(scratch, "device/gpu".into(), &image)?;
        files.placeholder_texts = files.texts.len();
        Ok(files)
    }

    /// Drops the modules of a program that another has replaced.
    pub fn note_exec(&mut self) {
        self.execs += 1;
        self.modules = 0;
        self.libraries.truncate(1);
        self.texts.truncate(self.placeholder_texts);
    }

    /// Takes in new modules, and returns a line for each that cannot be shown.
    pub fn update(&mut self, modules: &Modules, scratch: &Scratch) -> Vec<String> {
        let known = self.modules;
        let mut problems = Vec::new();
        for (record, module) in modules.loaded().skip(known) {
            // An optimised kernel may begin with what was inlined from a header.
            let first_lines = |kernel: &Kernel| {
                let end = module.function(kernel.entry).map_or(0, |(_, code)| code.end.0);
                (kernel.entry.0..end)
                    .step_by(4)
                    .take(FIRST_INSTRUCTIONS)
                    .filter_map(|pc| module.line(CodeAddr(pc)))
            };
            let mut lines = module.kernels().iter().flat_map(first_lines).peekable();
            let first = lines.peek().cloned();
            let source = lines.find(|it| !is_toolkit_file(&*it.file)).or(first);
            let stem = source.as_ref().and_then(|line| line.file.rsplit('/').next()).unwrap_or("module");
            let name = plain_name(&format!("{stem}.{}", record.isa));
            let image = module.debug_image().map_err(Error::from);
            // Ids begin again after an exec, and debuggers know a library by its path.
            let path = match self.execs {
                0 => format!("device/{}/{name}", record.id),
                execs => format!("device/{}.{execs}/{name}", record.id),
            };
            if let Err(error) = image.and_then(|image| self.add(scratch, path, &image)) {
                problems.push(format!("{name} has no symbols: {error}"));
            }
            self.modules += 1;
        }
        if self.modules > known {
            self.registers = registers(modules);
        }
        problems
    }

    fn add(&mut self, scratch: &Scratch, name: String, image: &[u8]) -> Result<()> {
        let file = object::File::parse(image).map_err(|error| Error::refused(error.to_string()))?;
        let base = file.segments().next().map_or(0, |segment| segment.address());
        self.libraries.push(Library {
            path: scratch.folder.write(name, image)?,
            base,
            link_map: 0,
            dynamic: 0,
        });
        let texts = file.sections().filter(|section| section.kind() == SectionKind::Text);
        self.texts.extend(texts.filter_map(|section| Some((section.address(), section.data().ok()?.into()))));
        Ok(())
    }
}

/// The GPU target's registers. `register read` shows only the group of the first one, so the pc comes first, and
/// AArch64's registers are in a group of their own.
fn registers(modules: &Modules) -> Vec<Register> {
    let core = |name: String, bits, kind, dwarf, generic| {
        let group = if name == "pc" { "general" } else { "stand-in" };
        Register { name, bits, feature: "org.gnu.gdb.aarch64.core", group, kind, dwarf: Some(dwarf), generic }
    };
    let mut all = vec![core("pc".into(), 64, "code_ptr", 32, Some("pc"))];
    all.extend((0..31).map(|i| {
        let generic = match i {
            0 => Some("arg1"),
            29 => Some("fp"),
            30 => Some("ra"),
            _ => None,
        };
        core(format!("x{i}"), 64, "uint64", i, generic)
    }));
    all.push(core("sp".into(), 64, "data_ptr", 31, Some("sp")));
    all.push(core("cpsr".into(), 32, "uint32", 33, Some("flags")));
    // LLDB looks for a floating-point result in `v0`, and GDB in the register after `cpsr`. AMD's code has a `v0`.
    let owns_v0 = modules
        .loaded()
        .any(|(_, module)| module.registers().iter().any(|it| it.name == "v0" && !it.stand_in));
    let name = if owns_v0 { "q0" } else { "v0" };
    all.push(Register { feature: "rewarp.device", ..core(name.into(), 128, "vec128", 64, None) });

    let mut known: HashMap<String, usize> = all.iter().map(|it| it.name.clone()).zip(0..).collect();
    let is_plain = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || "%_.".contains(it));
    for register in modules.loaded().flat_map(|(_, module)| module.registers()) {
        if register.stand_in || !is_plain(&register.name) {
            continue;
        }
        let bits = register.bits.next_power_of_two().clamp(8, 128);
        let number = *known.entry(register.name.clone()).or_insert(all.len());
        if let Some(same) = all.get_mut(number) {
            same.bits = same.bits.max(bits);
        } else if all.len() < MOST_REGISTERS {
            all.push(Register {
                name: register.name,
                bits,
                feature: "rewarp.device",
                group: "general",
                kind: "",
                dwarf: register.dwarf,
                generic: None,
            });
        }
    }
    for register in all.iter_mut().filter(|register| register.kind.is_empty()) {
        register.kind =
            ["uint8", "uint16", "uint32", "uint64", "uint128"][register.bits.ilog2() as usize - 3];
    }
    all
}

pub fn lane_name(launch: &Launch, lane: LaneId) -> String {
    format!("block{} thread{}", launch.grid.point_at(lane.block), launch.block.point_at(lane.thread.into()))
}

pub struct Gpu<'a> {
    pub engine: &'a dyn Engine,
    pub files: &'a GpuFiles,
    pub focus: LaneId,
}

impl<'a> Gpu<'a> {
    fn running(&self) -> Option<(&'a Launch, &'a dyn Execution)> {
        Some((&self.engine.launch()?.launch, self.engine.execution()?))
    }

    /// The lane of the focused warp that a thread id stands for.
    pub fn lane(&self, thread: ThreadId) -> Option<LaneId> {
        let (launch, execution) = self.running()?;
        let slot = thread.0.checked_sub(1).filter(|&slot| slot < execution.warp_size())?;
        let thread = self.focus.thread - self.focus.thread % execution.warp_size() + slot;
        if u64::from(thread) >= launch.block.count() {
            return None;
        }
        Some(LaneId { thread, ..self.focus })
    }

    /// The generic address of `address` in one of the lane's address spaces. `None` for shared and local memory while
    /// no kernel runs.
    pub fn generic(&self, lane: LaneId, space: Space, address: u64) -> Option<u64> {
        match self.engine.execution() {
            Some(execution) => Some(execution.generic(lane, space, address).0),
            None if matches!(space, Space::Global | Space::Constant) => Some(address),
            None => None,
        }
    }

    pub fn focused_thread(&self) -> ThreadId {
        ThreadId(1 + self.running().map_or(0, |(_, execution)| self.focus.thread % execution.warp_size()))
    }

    fn pc(&self, thread: ThreadId) -> u64 {
        match self.running().zip(self.lane(thread)).map(|((_, execution), lane)| execution.lane(lane)) {
            Some(LaneState::Live { pc, .. }) => pc.0,
            Some(LaneState::Exited) => Placeholder::Exited.pc(),
            Some(LaneState::NotStarted) => Placeholder::NotStarted.pc(),
            None => Placeholder::NoKernel.pc(),
        }
    }
}

impl Target for Gpu<'_> {
    fn triple(&self) -> &str {
        self.engine.modules().triple()
    }

    /// Debuggers tell processes apart by their ids, and Linux gives no process one this high.
    fn pid(&self) -> u32 {
        1 << 22
    }

    fn threads(&self) -> Vec<Thread> {
        let thread = |id, name| Thread { id, name, pc: self.pc(id) };
        let Some((launch, execution)) = self.running() else {
            return vec![thread(ThreadId(1), "no kernel".into())];
        };
        let name = |lane| match execution.lane(lane) {
            LaneState::Live { inactive: true, .. } => lane_name(launch, lane) + " inactive",
            _ => lane_name(launch, lane),
        };
        (1..).map(ThreadId).map_while(|id| Some(thread(id, name(self.lane(id)?)))).collect()
    }

    fn registers(&self) -> &[Register] {
        &self.files.registers
    }

    fn register(&self, thread: ThreadId, number: usize) -> Option<Vec<u8>> {
        let register = self.files.registers.get(number)?;
        let held = || self.engine.execution()?.register(self.lane(thread)?, &register.name);
        let mut bytes = match register.group {
            _ if number == 0 => self.pc(thread).to_le_bytes().into(),
            "stand-in" => held().unwrap_or_default(),
            _ => held()?,
        };
        bytes.resize(register.bits as usize / 8, 0);
        Some(bytes)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let mut texts = self.files.texts.iter();
        if let Some((start, text)) =
            texts.find(|(start, text)| address.wrapping_sub(*start) < text.len() as u64)
        {
            let text = &text[(address - start) as usize..];
            let len = text.len().min(into.len());
            into[..len].copy_from_slice(&text[..len]);
            return len;
        }
        let address = DeviceAddr(address);
        if let Some(execution) = self.engine.execution() {
            return execution.read(
                self.focus.block,
                execution.generic(self.focus, Space::Global, address.0),
                into,
            );
        }
        self.engine.device_memory().map_or(0, |memory| memory.read_allocated(address, into))
    }

    fn libraries(&self) -> Vec<Library> {
        self.files.libraries.clone()
    }
}
