//! The main loop of `origin`: follows a value back from instruction to instruction.
//!
//! A [`Datum`] is a value at some place and time, and a [`Link`] is what gave it that value. A NaN or an infinity
//! leads to the operand that was one already. An integer leads to any arithmetic behind it that wrapped. Any other
//! value leads to its largest operand.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use rewarp_api::flow::{Assignment, Float, Home, Operand, Relation};

use super::choice::follow_zero;
use super::history::{Actor, Executed, Source};
use super::judge::{Kind, Lead, Verdict, Weight, judge};
use super::oldest::Forks;
use super::route::Route;
use super::story::{Account, Hop, Story};
use super::{Bytes, Search, x86};
use crate::Result;
use crate::engine::Engine;
use crate::number::Reading;
use crate::target::{Side, lane_name};
use crate::timeline::Time;

/// A trail follows an ordinary value through at most this many computations.
const MOST_COMPUTED: usize = 64;
/// The upper half of a double, which is enough to tell a NaN.
const UPPER_HALF: Float = Float { bits: 32, fraction: 20 };

/// A value, with where it lies and when.
#[derive(Clone)]
pub struct Datum {
    pub bytes: Bytes,
    pub home: Home,
    /// The only thread that can write the value, if it is in a register or in local memory.
    pub owner: Option<Actor>,
    pub at: Time,
    pub value: Vec<u8>,
}

impl Datum {
    /// Which bytes of the assignment's result it is.
    pub fn part_of(&self, assignment: &Assignment) -> Range<usize> {
        let start = self.bytes.start - assignment.to.start;
        let end = (start + self.bytes.len).min(assignment.to.end - assignment.to.start);
        start as usize..end as usize
    }

    /// Whether its value begins with `bytes`, which re-execution has produced. Any NaN agrees with any other, since
    /// devices differ in the bits that they give one.
    fn agrees_with(&self, bytes: &[u8], kind: Kind) -> bool {
        let is_nan = |value| kind.special(value).is_some_and(f64::is_nan);
        // The lower half of a NaN may be anything.
        self.value.starts_with(bytes)
            || is_nan(&self.value) && (bytes.len() < self.value.len() || is_nan(bytes))
    }

    /// Drops the first `count` bytes of the value.
    pub fn skip(&mut self, count: usize) {
        self.bytes.start += count as u64;
        self.bytes.len -= count as u64;
        self.value.drain(..count);
    }
}

/// What gave a datum its value.
pub enum Link {
    /// This instruction, by the assignment with this index.
    Instruction(Rc<Executed>, usize),
    Copy(Datum, Hop),
    End(Hop),
}

impl Search<'_> {
    /// Runs `origin` on `value`, which `bytes` hold now.
    pub fn origin(
        &mut self,
        bytes: Bytes,
        value: Vec<u8>,
        reading: Reading,
        mut route: Route,
    ) -> Result<Account> {
        let at = self.timeline.time_at(self.timeline.position());
        let mut datum = Datum { bytes, home: Home::Global, owner: None, at, value };
        if let Some((launch, block)) = bytes.owner {
            datum.home = self.home(block, bytes.start);
            if let Home::Thread(lane) = datum.home {
                datum.owner = Some(Actor::Lane(launch, lane));
            }
        }
        let mut kind = match reading.format(datum.value.len()) {
            Some(format) => Kind::Float(format),
            None => Kind::Integer { signed: reading == Reading::Signed },
        };
        let mut story = Story::default();
        while !route.is_empty() {
            match self.follow(datum, kind, &mut route, &mut story)? {
                Some(turn) => (datum, kind) = turn,
                None => {
                    if let Some(missed) = route.missed() {
                        self.tell(&mut story, Hop::Remark(None, missed))?;
                    }
                    self.tell_doubts(&mut story)?;
                    return Ok(story.finish());
                }
            }
        }
        if let Kind::Integer { signed } = kind
            && let Some(hops) = self.find_overflow(&datum, signed)?
        {
            for hop in hops {
                self.tell(&mut story, hop)?;
            }
        } else {
            self.follow(datum, kind, &mut route, &mut story)?;
        }
        self.tell_doubts(&mut story)?;
        Ok(story.finish())
    }

    /// The value of the operand that `lead` names, just before the instruction. Returns `None` for a constant.
    pub(super) fn operand(&mut self, executed: &Executed, lead: &Lead) -> Result<Option<Datum>> {
        let Some(address) = lead.operand.address else { return Ok(None) };
        let start = address + lead.part.start as u64;
        let mut datum = Datum {
            bytes: Bytes { side: executed.actor.side(), start, len: lead.part.len() as u64, owner: None },
            home: Home::Global,
            owner: None,
            at: executed.position.into(),
            value: lead.operand.value[lead.part.clone()].into(),
        };
        match executed.actor {
            Actor::Thread(_) if start >= x86::REGISTERS => datum.owner = Some(executed.actor),
            Actor::Thread(_) => {}
            Actor::Lane(launch, lane) => {
                if self.timeline.execution().is_none() || self.timeline.position().launch() != Some(launch) {
                    self.timeline.go(executed.position.into())?;
                }
                datum.home = self.home(lane.block, start);
                if let Home::Thread(lane) = datum.home {
                    datum.owner = Some(Actor::Lane(launch, lane));
                }
                if datum.home != Home::Global {
                    datum.bytes.owner = Some((launch, lane.block));
                }
            }
        }
        Ok(Some(datum))
    }

    /// Takes one step back: finds what gave `datum` its value.
    pub(super) fn link(&mut self, datum: &Datum, kind: Kind) -> Result<Link> {
        if let (Home::Argument(offset), Some((launch, _))) = (datum.home, datum.bytes.owner) {
            return self.argument(datum, launch, offset);
        }
        if datum.home == Home::Builtin {
            return Ok(Link::End(Hop::Remark(None, "the device gives it to the thread".into())));
        }
        Ok(match self.source(datum.bytes, datum.owner, datum.at)? {
            Source::End(position, text) => Link::End(Hop::Remark(position, text)),
            Source::Boundary(text) => Link::End(Hop::Launch(self.timeline.position(), text)),
            Source::Copy { from, at, text } => {
                let source =
                    Datum { bytes: from, home: Home::Global, owner: None, at, value: datum.value.clone() };
                Link::Copy(source, Hop::Remark(Some(self.timeline.position()), text))
            }
            Source::Instruction(executed, index) => {
                let assignment = &executed.assignments[index];
                match assignment.value.get(datum.part_of(assignment)) {
                    Some(value) if !datum.agrees_with(value, kind) => {
                        let text = "writes other bytes there, so it cannot be followed further".into();
                        Link::End(Hop::Instruction(executed, Some((Weight::Explains, text))))
                    }
                    _ => Link::Instruction(executed, index),
                }
            }
        })
    }

    /// Like [`Search::link`]. If the two halves of a double NaN or infinity were moved separately, it narrows `datum`
    /// to the upper half.
    pub(super) fn link_number(&mut self, datum: &mut Datum, kind: &mut Kind) -> Result<Link> {
        let link = self.link(datum, *kind)?;
        let Link::Instruction(executed, index) = &link else { return Ok(link) };
        let assignment = &executed.assignments[*index];
        let is_joined = !matches!(assignment.relation, Relation::Float(..) | Relation::Product { .. })
            && assignment.from.iter().all(|it| it.address.is_none() || it.value.len() < 8);
        let is_split = is_joined || datum.part_of(assignment).len() < 8;
        if datum.value.len() != 8 || !is_split || kind.special(&datum.value).is_none() {
            return Ok(link);
        }
        datum.skip(4);
        *kind = Kind::Float(UPPER_HALF);
        self.link(datum, *kind)
    }

    /// The remark for an instruction that moves a value to or from memory that others can see, or between threads.
    pub(super) fn passage(
        &self,
        executed: &Executed,
        to: &Datum,
        from: Option<&Datum>,
    ) -> Option<(Weight, String)> {
        let memory = |datum: &Datum| {
            let space = match (executed.actor.side(), datum.home) {
                _ if datum.owner.is_some() => return None,
                (Side::Cpu, _) => "host",
                (_, Home::Global) => "global",
                (_, Home::Block) => "shared",
                _ => return None,
            };
            Some(format!("{space} memory at {:#x}", datum.bytes.start))
        };
        let other =
            from.and_then(|it| it.owner).filter(|&owner| to.owner.is_some() && owner != executed.actor);
        let text = match (from.and_then(memory), memory(to), other) {
            (.., Some(Actor::Lane(launch, lane))) => {
                format!("takes it from {}", lane_name(&self.timeline.log().launch(launch).ok()?.launch, lane))
            }
            (Some(from), Some(to), _) if self.is_in_library_call(executed) => {
                format!("computes it from an element in {from}, and writes it to {to}")
            }
            (Some(from), Some(to), _) if from == to => format!("updates it in {to}"),
            (Some(from), Some(to), _) => format!("copies it from {from} to {to}"),
            (Some(from), None, _) => format!("reads it from {from}"),
            (None, to, _) => format!("writes it to {}", to?),
        };
        Some((Weight::Moves, text))
    }

    /// If the assignment adds an offset to the lower 32 bits of a buffer's address, returns the offset. That is the
    /// operand to follow, though the address is the larger.
    fn offset_operand<'a>(&self, executed: &Executed, assignment: &'a Assignment) -> Option<&'a Operand> {
        let (Side::Gpu, Relation::Other { carries: true }, [first, second]) =
            (executed.actor.side(), assignment.relation, &assignment.from[..])
        else {
            return None;
        };
        let memory = self.timeline.device_memory().ok()?;
        let is_base = |operand: &Operand| {
            memory.allocations().iter().any(|it| operand.value == (it.start.0 as u32).to_le_bytes())
        };
        match (is_base(first), is_base(second)) {
            (true, false) => Some(second),
            (false, true) => Some(first),
            _ => None,
        }
    }

    /// Follows `datum` back, and adds each step to `story`. At the route's next turn it returns the value to go on
    /// with, and at the trail's end `None`.
    pub(super) fn follow(
        &mut self,
        mut datum: Datum,
        mut kind: Kind,
        route: &mut Route,
        story: &mut Story,
    ) -> Result<Option<(Datum, Kind)>> {
        let mut computed = 0;
        // Each instruction that has been seen to write shared bytes, with their address.
        let mut writers = HashSet::new();
        let mut forks = Forks::default();
        // The value is a 0 that has caused a NaN or an infinity.
        let mut is_after_zero = false;
        // The instruction that the value went to next.
        let mut consumer: Option<Rc<Executed>> = None;
        self.stepped = 0;
        loop {
            let (executed, index) = match self.link_number(&mut datum, &mut kind)? {
                Link::Instruction(executed, index) => (executed, index),
                Link::End(Hop::Launch(..)) if let Some(arrival) = self.arrival(datum.bytes) => {
                    let Some(sent) = self.cross_ranks(&arrival, &datum, kind, story)? else {
                        return Ok(None);
                    };
                    datum = sent;
                    continue;
                }
                Link::End(Hop::Launch(start, text)) if let Some(launch) = start.launch() => {
                    let Some(input) = self.cross_boundary(launch, text, &datum, kind, story)? else {
                        return Ok(None);
                    };
                    (datum, kind) = input;
                    continue;
                }
                Link::End(hop) => return self.tell(story, hop).map(|()| None),
                Link::Copy(source, hop) => {
                    self.tell(story, hop)?;
                    datum = source;
                    continue;
                }
            };
            // An instruction that has written these bytes before is updating a sum. Skip to where the sum went bad.
            let is_again = datum.owner.is_none()
                && !writers.insert((executed.stack.first().copied(), datum.bytes.start));
            if is_again
                && kind.special(&datum.value).is_some()
                && let Some((at, value)) = self.turning_point(&datum, kind)?
            {
                let text = "every write between these two steps leaves it so".into();
                self.tell(story, Hop::Remark(None, text))?;
                datum.at = at.into();
                datum.value = value;
                writers.clear();
                continue;
            }

            let assignment = &executed.assignments[index];
            if let Some(number) = route.operand_at(assignment) {
                return self.turn_to_operand(&executed, index, &datum, kind, number, story);
            }
            let part = datum.part_of(assignment);
            let mut verdict = judge(assignment, part.clone(), kind);
            if is_after_zero {
                follow_zero(&mut verdict, assignment, &part, kind);
            }
            let Verdict { mut remark, mut leads } = verdict;
            if let Some(offset) = self.offset_operand(&executed, assignment) {
                leads = vec![Lead::integer(offset, true)];
            }
            let mut source = None;
            if let Some(lead) = self.choose_lead(&mut forks, &executed, index, &leads)? {
                kind = lead.kind;
                source = self.operand(&executed, lead)?;
            }
            let is_constant = !leads.is_empty() && source.is_none() && remark.is_none();
            // A constant is either a selection's own operand, or put in a register for it.
            let selection = match &consumer {
                Some(consumer) if executed.condition.is_none() => consumer,
                _ => &executed,
            };
            if is_constant
                && kind.special(&datum.value).is_some()
                && let Some(tested) = self.tested(selection)?
            {
                let result = kind.show(&datum.value);
                let input = tested.kind.show(&tested.datum.value);
                let text =
                    format!("gives {result} for the input {input}, which `{}` has tested", tested.comparison);
                self.tell(story, Hop::Instruction(selection.clone(), Some((Weight::Causes, text))))?;
                datum = tested.datum;
                kind = tested.kind;
                is_after_zero = kind.number(&datum.value) == 0.0;
                let is_finite = kind.special(&datum.value).is_none();
                self.doubts.older_cause &= !is_finite;
                if is_finite && !is_after_zero && route.is_empty() {
                    return Ok(None);
                }
                consumer = None;
                continue;
            }
            if is_constant {
                remark = Some((Weight::Explains, "gives it as a constant".into()));
            }
            // Once a cause is known, it matters little that there may be another.
            if source.is_none() && (is_constant || matches!(remark, Some((Weight::Causes, _)))) {
                self.doubts.older_cause = false;
            }
            consumer = Some(executed.clone());
            if matches!(remark, Some((Weight::Computes, _))) {
                computed += 1;
            }
            if let Some(passage) = self.passage(&executed, &datum, source.as_ref()) {
                self.tell(story, Hop::Instruction(executed.clone(), Some(passage)))?;
            }
            self.tell(story, Hop::Instruction(executed.clone(), remark))?;
            match source {
                Some(source) if route.takes_address(&executed, &source) => {
                    return self.turn_to_address(&executed, story);
                }
                Some(_) if computed == MOST_COMPUTED => {
                    self.tell(story, Hop::Remark(None, "and so on; go there and ask again".into()))?;
                    return Ok(None);
                }
                Some(source) => datum = source,
                None => return Ok(None),
            }
        }
    }
}
