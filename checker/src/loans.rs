//! Finds copies in graphs whose memory was freed, or left scope, between the making of the graph and its launch.
//!
//! A copy in a graph keeps only an address, and reads or writes there at each launch. So the program *lends* that
//! memory to the graph, from the call that builds the copy to the last launch. For the runtime's own buffers, the
//! device records show whether the loan was broken. For ordinary host memory, a replay stops at `free`, or at the
//! return from the frame that holds it.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_api::check::Kind;
use rewarp_host::replay::{Goal, Stop};
use rewarp_schema::device::Region;
use rewarp_schema::{DeviceAddr, EventIndex, HostAddr};

use crate::backtrace::{Replay, Stopped};
use crate::buffers::Buffers;
use crate::draft::{Draft, Drafts, Place, Remark};
use crate::error::Error;
use crate::host::Gap;
use crate::parts;

/// The search is given up after this many stops. Each call of `free` costs one, while a graph holds heap memory.
const MAX_STOPS: usize = 1 << 20;
/// The C library keeps the size of a block in the word before it, with flags in the low bits. It counts that word too.
const SIZE_BYTES: u64 = 8;
const SIZE_FLAGS: u64 = 7;

/// Ordinary host memory that a graph has used.
#[derive(Clone)]
struct Loan {
    bytes: Range<u64>,
    /// From the call that took its address to the last launch that used it.
    events: Range<EventIndex>,
}

#[derive(Default)]
pub struct Loans {
    /// For each range of memory, the latest call that built a graph's copy with its address.
    borrowed: HashMap<Range<u64>, EventIndex>,
    /// For each such call and range, the last launch of a graph that used the range.
    launched: HashMap<(EventIndex, Range<u64>), EventIndex>,
}

fn draft(borrowed: EventIndex, launched: EventIndex, fate: &str, end: Remark) -> Draft {
    let message = format!("a copy in a graph uses memory that {fate} before the graph is launched");
    let mut draft = Draft::new(
        Kind::UseAfterFree,
        message,
        vec![Place::Call(borrowed).remark("the copy takes its address")],
    );
    draft.context = vec![end, Place::Call(launched).remark("the graph is launched")];
    draft
}

impl Loans {
    pub fn borrow(&mut self, ranges: &[Range<DeviceAddr>], event: EventIndex) {
        self.borrowed.extend(ranges.iter().map(|it| (it.start.0..it.end.0, event)));
    }

    /// Notes one side of a copy that a graph has launched. If that lies in one of the runtime's buffers, a mistake is
    /// returned at once. Host memory is left for [`Loans::find_dangling`].
    pub fn launch(&mut self, region: &Region, launched: EventIndex, buffers: &Buffers) -> Option<Draft> {
        let bytes = region.span()?;
        let borrowed = *self.borrowed.get(&bytes)?;
        if region.on_host {
            self.launched.insert((borrowed, bytes), launched);
            return None;
        }
        let buffer = buffers.holding(bytes.start)?;
        let end = match buffer.freed {
            _ if buffer.allocated > borrowed => {
                Place::Call(buffer.allocated).remark("its address is given to another buffer")
            }
            Some(freed) if freed < launched => Place::Call(freed).remark("it is freed"),
            _ => return None,
        };
        Some(draft(borrowed, launched, "has been freed", end))
    }

    /// Replays the host for as long as any loan lasts.
    pub fn find_dangling(&self, log: &DeviceLog, drafts: &mut Drafts) -> Result<(), Gap> {
        let loan = |((borrowed, bytes), launched): (&(EventIndex, Range<u64>), &EventIndex)| Loan {
            bytes: bytes.clone(),
            events: *borrowed..*launched,
        };
        let mut loans: Vec<_> = self.launched.iter().map(loan).collect();
        loans.sort_by_key(|loan| (loan.events.start, loan.bytes.start));
        let parts = parts::split(log.trace(), &loans, |loan| loan.events.clone());
        let gathered = parts::replay(
            log,
            &parts,
            |loans| loans[0].events.start,
            |host, loans, drafts| Search { host, open: Vec::new(), stops: 0, drafts }.follow(loans),
        );
        gathered.found.into_iter().for_each(|draft| drafts.add(draft));
        gathered.end
    }
}

/// A loan that is in force, with the breakpoint at which its memory may be given up.
struct Open {
    loan: Loan,
    pc: HostAddr,
    /// For memory in a frame, the stack pointer once that has returned. Otherwise `pc` is where `free` begins.
    sp: Option<u64>,
}

struct Search<'a, 'b> {
    host: &'a mut Replay<'b>,
    open: Vec<Open>,
    stops: usize,
    drafts: &'a mut Vec<Draft>,
}

impl Search<'_, '_> {
    /// `loans` are sorted by their starts.
    fn follow(&mut self, loans: &[Loan]) -> Result<(), Gap> {
        let mut waiting = loans.iter().peekable();
        loop {
            let start = waiting.peek().map(|loan| loan.events.start);
            let Some(next) = self.open.iter().map(|it| it.loan.events.end).chain(start).min() else {
                return Ok(());
            };
            if !self.run_to(next)? {
                return Ok(());
            }
            self.open.retain(|it| it.loan.events.end > next);
            while let Some(loan) = waiting.next_if(|loan| loan.events.start <= next) {
                self.begin(loan.clone());
            }
        }
    }

    /// Starts to follow a loan. The host must be stopped in the call that takes the memory's address.
    fn begin(&mut self, loan: Loan) {
        if let Some(caller) = self.host.caller_of_frame_holding(loan.bytes.start) {
            self.open.push(Open { loan, pc: HostAddr(caller.pc), sp: Some(caller.sp) });
        } else if let Some(pc) = self.host.c_library_function("free") {
            self.open.push(Open { loan, pc, sp: None });
        }
    }

    /// Runs to `event`, and examines each breakpoint on the way. Returns false if the process ends first.
    fn run_to(&mut self, event: EventIndex) -> Result<bool, Gap> {
        loop {
            let breakpoints: BTreeSet<_> = self.open.iter().map(|it| it.pc).collect();
            let goal = Goal { before_event: Some(event), breakpoints: Some(&breakpoints), ..Goal::default() };
            if self.host.run(&goal)? == Stop::End {
                return Ok(false);
            }
            if !breakpoints.contains(&self.host.machine.now().pc) {
                return Ok(true);
            }
            self.stops += 1;
            if self.stops == MAX_STOPS {
                return Err(Gap::TooManyFrees(event));
            }
            self.report_broken_loans()?;
        }
    }

    /// At a breakpoint, reports each loan whose frame has just returned, or whose block is being freed.
    fn report_broken_loans(&mut self) -> Result<(), Error> {
        let machine = &self.host.machine;
        let registers = machine.registers(machine.current_thread())?.general;
        let mut size = [0; SIZE_BYTES as usize];
        machine.read(HostAddr(registers.rdi.wrapping_sub(SIZE_BYTES)), &mut size);
        let block_bytes = (u64::from_le_bytes(size) & !SIZE_FLAGS).saturating_sub(SIZE_BYTES);
        let ends = |it: &mut Open| match it.sp {
            _ if it.pc.0 != registers.rip => false,
            Some(sp) => sp == registers.rsp,
            None => it.loan.bytes.start.wrapping_sub(registers.rdi) < block_bytes,
        };
        let ended: Vec<_> = self.open.extract_if(.., ends).collect();
        for Open { loan, sp, .. } in ended {
            let position = self.host.machine.now().to_string();
            let mut place =
                |stopped| Place::Host { position: position.clone(), frames: self.host.backtrace(stopped) };
            let events = loan.events;
            self.drafts.push(match sp {
                Some(_) => draft(
                    events.start,
                    events.end,
                    "has left scope",
                    place(Stopped::AfterAccess).remark("its function returns"),
                ),
                None => draft(
                    events.start,
                    events.end,
                    "has been freed",
                    place(Stopped::InCall).remark("it is freed"),
                ),
            });
        }
        Ok(())
    }
}
