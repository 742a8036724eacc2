//! Runs a program under the translator and logs whatever replay cannot work out by itself.

mod advice;
mod aside;
mod buffers;
mod emulate;
mod ending;
mod execute;
mod fast;
mod files;
mod image;
mod kills;
mod log;
mod mappings;
mod program;
mod remap;
mod schedule;
mod segments;
mod signals;
mod spawning;
mod streams;
mod syscall;
mod thread;
mod touched;
mod writes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rewarp_schema::{Outcome, TraceWriter};

pub use self::image::STACK_NAME;
use self::thread::Thread;
use crate::Result;
pub use crate::command::{Command, Options};
pub use crate::cpu::Cpu;
use crate::cpu::{self, Needs, Processor};
use crate::error::Attempt;
pub use crate::permit::{Continuation, Copied, Permit, Terms, Test};
pub use crate::runtime::*;
use crate::sys::affinity::Pin;
use crate::sys::alarm::Alarm;
use crate::sys::limits;
use crate::sys::signals::{Echoes, Forwarding};
use crate::sys::spawn::Confinement;
use crate::sys::tracee::Tracee;
use crate::translate::Mode;
use crate::translate::caches::Caches;
use crate::translate::context::{Context, Trust};
use crate::translate::routines::Routines;
use crate::translate::saved::SavedCaches;
pub use crate::trap::{TRAP_BYTES, TrapId, trap_at, trap_code};

/// A recording in progress.
struct Recorder<'a> {
    log: log::Log<'a>,
    runtime: &'a mut dyn Runtime,
    /// The context that all processes share, but for those that have run aside.
    context: Rc<Context>,
    caches: Caches,
    mode: Mode,
    processor: Processor,
    /// The CPU features that the program has not used yet. The trace lists each at its first use.
    unused: Needs,
    /// Every thread, by its id, except the thread whose turn it is.
    threads: BTreeMap<i32, Thread>,
    /// Threads that have ended for the trace, but not yet for the kernel.
    unreaped: Vec<Tracee>,
    schedule: schedule::Schedule,
    echoes: Echoes,
    segments: segments::Segments,
    files: files::Files,
    touched: touched::Touched,
    streams: streams::Streams,
    inode_filter: fast::InodeFilter,
    /// A copy of the fast path's buffer. It is kept for its allocation.
    fast_records: Vec<u8>,
    alarm: Alarm,
    /// What the kernel may write as the current thread ends, or replaces its program.
    released: Vec<Range<u64>>,
    first_process: i32,
    outcome: Option<Outcome>,
}

/// Records `command` until its last process has ended. The caller finishes the trace.
pub fn record(command: &Command, trace: &mut TraceWriter, runtime: &mut dyn Runtime) -> Result<Outcome> {
    let options = &command.options;
    let mut processor = Processor::new(options.cpu);
    let mut routines = Routines::new()?;
    if !options.no_fast_path {
        fast::add_routines(&mut routines)?;
    }
    limits::survive_file_size_limit();
    let context = Rc::new(Context::new(Trust::Trusted)?);
    let schedule = schedule::Schedule::new(options.chaos);
    let streams = streams::Streams::new();
    let mut inode_filter = fast::InodeFilter::default();
    for id in streams.files() {
        inode_filter.add(id);
    }
    let alarm = Alarm::new().to("start a thread")?;
    let _pin = Pin::here();
    let tracee = command.start(Confinement::Recorded)?;
    let _forwarding = Forwarding::to(tracee.tid);
    limits::allow_many_files();
    let mut recorder = Recorder {
        touched: touched::Touched::new(trace.page_writer()),
        segments: segments::Segments::new(trace.window(), options.segment_length),
        log: log::Log::new(trace),
        runtime,
        context,
        caches: Caches::new(routines, SavedCaches::find()),
        mode: Mode { portable: !cpu::has_wide_state(&processor.features()), ..Mode::default() },
        processor,
        unused: Needs::possible(),
        threads: BTreeMap::new(),
        unreaped: Vec::new(),
        schedule,
        echoes: Echoes::default(),
        files: files::Files::new(),
        streams,
        inode_filter,
        fast_records: Vec::new(),
        alarm,
        released: Vec::new(),
        first_process: tracee.tid,
        outcome: None,
    };
    let result = recorder.start(tracee).and_then(|()| recorder.run());
    recorder.caches.save();
    match result {
        Ok(()) => Ok(recorder.outcome.unwrap_or_else(|| Outcome::Failed("the program vanished".into()))),
        Err(error) => {
            recorder.abandon();
            Ok(Outcome::Failed(error.to_string()))
        }
    }
}
