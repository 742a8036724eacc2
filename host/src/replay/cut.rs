//! Writes the host's keyframe with which a cut trace begins.
//!
//! It replays the original up to the first event that is wanted, and stores the state of every process there.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{Blob, DeviceRecord, EventIndex, HostAddr, HostEvent, Trace, TraceWriter};

use super::{Goal, Machine, Moment, start_of};
use crate::Result;
use crate::error::Attempt;
use crate::keyframe::{Keyframe, SavedThread};
use crate::registers::digest;
use crate::sys::shared::data_runs;

/// Has `writer` begin with the state that `trace` has just before it runs towards `event`, which is not its first.
///
/// The pause that this writes takes the place of the event before. `standing` are the device records that still hold.
pub fn begin_cut(
    trace: &Arc<Trace>,
    event: EventIndex,
    standing: &[DeviceRecord],
    writer: &mut TraceWriter,
) -> Result<()> {
    let mut machine = Machine::new(trace.clone())?;
    // A keyframe may hold what has been patched out of the events.
    match trace.segments().iter().rfind(|it| start_of(it).event <= event && !trace.is_patched()) {
        Some(segment) => machine.jump(segment)?,
        None => machine.begin()?,
    }
    let until = Some(Moment { event, ..Moment::default() });
    machine.run(&Goal { until, ..Goal::default() }, &mut |_, _| {})?;

    let opening = writer.begin_segment();
    standing.iter().try_for_each(|record| writer.standing_record(record))?;
    let mut keyframe = Keyframe::new(writer, opening);
    machine.describe(&mut keyframe)?;
    let progress = &machine.world.progress;
    keyframe.finish(progress.ticks)?;

    let registers = machine.world.thread(progress.current)?.registers;
    Ok(writer.host_event(&HostEvent {
        tid: progress.current,
        ticks: progress.ticks,
        pc: HostAddr(registers.rip),
        digest: digest(&registers),
        cause: Cause::Pause,
        effects: Vec::new(),
    })?)
}

impl Machine {
    fn describe(&self, keyframe: &mut Keyframe) -> Result<()> {
        let progress = &self.world.progress;
        progress.needs.iter().try_for_each(|need| keyframe.add(need.clone()))?;
        for (number, mut file) in self.backings.all_shared() {
            for run in data_runs(file, 0).collect::<Vec<_>>() {
                let len = run.end - run.start;
                file.seek(SeekFrom::Start(run.start)).to("read shared memory")?;
                let bytes = keyframe.trace.store_reader(file.take(len))?;
                keyframe.add(Effect::WriteShared { number, offset: run.start, len, bytes })?;
            }
        }

        let mut spaces = BTreeMap::<_, Vec<_>>::new();
        for (&tid, thread) in &progress.threads {
            spaces.entry(thread.space).or_default().push(SavedThread {
                tid,
                pid: thread.pid,
                registers: thread.registers,
                vectors: self.world.vectors(tid)?.to_vec(),
                name: thread.name.to_vec(),
                image: thread.image.clone(),
                has_arrived: thread.arrived,
            });
        }
        let mut imported = HashMap::<Blob, Blob>::new();
        let mut import = |writer: &mut TraceWriter, blob: &Blob| {
            if !imported.contains_key(blob) {
                imported.insert(blob.clone(), writer.import(&self.trace, blob)?);
            }
            Ok(imported[blob].clone())
        };
        for threads in spaces.values() {
            let process = self.world.process(threads[0].tid)?;
            keyframe.add_space(&process.space, process.tracee.tid, threads, &mut import)?;
        }
        Ok(())
    }
}
