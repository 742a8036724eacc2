//! Follows a value from instruction to instruction.
//!
//! A NaN or an infinity leads to the operand that was one already. An integer leads to any arithmetic behind
//! it that wrapped. Any other value leads to its largest operand.

use std::collections::{BinaryHeap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use rewarp_api::flow::{Assignment, Float, Home, Operand, Relation};

use super::history::{Actor, Executed, Source};
use super::judge::{Kind, Verdict, Weight, judge};
use super::number::{self, Reading};
use super::story::{Hop, Story};
use super::{Bytes, Search, wrap, x86};
use crate::Result;
use crate::engine::Engine;
use crate::position::Position;
use crate::target::{Side, lane_name};

/// How far an ordinary value is followed through arithmetic.
const MOST_COMPUTED: usize = 64;
/// How many values the search for a wrap looks at, and how many of them may be in memory that threads share.
const MOST_VALUES: usize = 20_000;
const MOST_SHARED_VALUES: usize = 48;

/// A value, where and when it is.
#[derive(Clone)]
pub struct Datum {
    pub bytes: Bytes,
    home: Home,
    owner: Option<Actor>,
    pub at: Position,
    pub value: Vec<u8>,
}

impl Datum {
    fn part_of(&self, assignment: &Assignment) -> Range<usize> {
        let start = self.bytes.start - assignment.to.start;
        start as usize..(start + self.bytes.len).min(assignment.to.end - assignment.to.start) as usize
    }

    fn skip(&mut self, count: usize) {
        (self.bytes.start, self.bytes.len) = (self.bytes.start + count as u64, self.bytes.len - count as u64);
        self.value.drain(..count);
    }
}

enum Link {
    Instruction(Rc<Executed>, usize),
    Copy(Datum, Option<Hop>),
    End(Hop),
}

impl Search<'_> {
    /// The steps that led to `value`, which `bytes` hold now.
    pub fn origin(&mut self, bytes: Bytes, value: Vec<u8>, reading: Reading) -> Result<Vec<[String; 4]>> {
        let at = self.timeline.position();
        let home = bytes.owner.map_or(Home::Global, |(_, block)| self.home(block, bytes.start));
        let owner =
            if let Home::Thread(lane) = home { bytes.owner.map(|it| Actor::Lane(it.0, lane)) } else { None };
        let (format, signed) = (reading.format(value.len()), reading == Reading::Signed);
        let datum = Datum { bytes, home, owner, at, value };
        let mut story = Story::default();
        let wrap = if format.is_none() { self.find_wrap(&datum, signed)? } else { None };
        match wrap {
            Some(hops) => hops.into_iter().try_for_each(|hop| self.tell(&mut story, hop))?,
            None => self.follow(datum, format.map_or(Kind::Integer { signed }, Kind::Float), &mut story)?,
        }
        Ok(story.rows())
    }

    fn operand(
        &mut self,
        executed: &Executed,
        operand: &Operand,
        part: Range<usize>,
    ) -> Result<Option<Datum>> {
        let Some(start) = operand.address.map(|address| address + part.start as u64) else { return Ok(None) };
        let (home, owner, block) = match executed.actor {
            Actor::Thread(_) => {
                (Home::Global, Some(executed.actor).filter(|_| start >= x86::REGISTERS), None)
            }
            Actor::Lane(launch, lane) => {
                if self.timeline.execution().and(self.timeline.launch()).is_none_or(|it| it.index != launch) {
                    self.timeline.go(executed.position.into())?;
                }
                let home = self.home(lane.block, start);
                let owner =
                    if let Home::Thread(lane) = home { Some(Actor::Lane(launch, lane)) } else { None };
                (home, owner, (home != Home::Global).then_some((launch, lane.block)))
            }
        };
        let bytes = Bytes { side: executed.actor.side(), start, len: part.len() as u64, owner: block };
        Ok(Some(Datum { bytes, home, owner, at: executed.position, value: operand.value[part].into() }))
    }

    fn link(&mut self, datum: &Datum) -> Result<Link> {
        if let (Home::Argument(offset), Some((launch, _))) = (datum.home, datum.bytes.owner) {
            return self.argument(launch, offset).map(Link::End);
        }
        if datum.home == Home::Builtin {
            return Ok(Link::End(Hop::Remark(None, "the device gives it to the thread".into())));
        }
        Ok(match self.source(datum.bytes, datum.owner, datum.at)? {
            Source::End(position, text) => Link::End(Hop::Remark(position, text)),
            Source::Copy(bytes, at, text) => {
                let hop = text.map(|text| Hop::Remark(Some(self.timeline.position()), text));
                Link::Copy(
                    Datum { bytes, home: Home::Global, owner: None, at, value: datum.value.clone() },
                    hop,
                )
            }
            Source::Instruction(executed, index) => {
                let assignment = &executed.assignments[index];
                match assignment.value.get(datum.part_of(assignment)) {
                    Some(value) if !datum.value.starts_with(value) => {
                        let text = "writes other bytes there, so it cannot be followed further".into();
                        Link::End(Hop::Instruction(executed, Some((Weight::Explains, text))))
                    }
                    _ => Link::Instruction(executed, index),
                }
            }
        })
    }

    /// Words the passage of a value between a thread and the world.
    fn passage(&self, executed: &Executed, to: &Datum, from: Option<&Datum>) -> Option<(Weight, String)> {
        let memory = |datum: &Datum| {
            let space = match (datum.bytes.side, datum.home) {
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
            (Some(from), Some(to), _) if from == to => format!("updates it in {to}"),
            (Some(from), Some(to), _) => format!("copies it from {from} to {to}"),
            (Some(from), None, _) => format!("reads it from {from}"),
            (None, to, _) => format!("writes it to {}", to?),
        };
        Some((Weight::Moves, text))
    }

    fn follow(&mut self, mut datum: Datum, mut kind: Kind, story: &mut Story) -> Result<()> {
        let (mut computed, mut writers) = (0, HashSet::new());
        self.stepped = 0;
        loop {
            let special = kind.special(&datum.value);
            let (executed, index) = match self.link(&datum)? {
                Link::Instruction(executed, index) => (executed, index),
                Link::End(hop) => return self.tell(story, hop),
                Link::Copy(source, hop) => {
                    hop.map_or(Ok(()), |hop| self.tell(story, hop))?;
                    datum = source;
                    continue;
                }
            };
            let assignment = &executed.assignments[index];
            // The halves of a double may travel apart, and the upper one tells a NaN.
            let is_joined = !matches!(assignment.relation, Relation::Float(..))
                && assignment.from.iter().all(|it| it.address.is_none() || it.value.len() < 8);
            if special.is_some()
                && datum.value.len() == 8
                && (is_joined || datum.part_of(assignment).len() < 8)
            {
                datum.skip(4);
                kind = Kind::Float(Float { bits: 32, fraction: 20 });
                continue;
            }
            let is_again = datum.owner.is_none()
                && !writers.insert((executed.stack.first().copied(), datum.bytes.start));
            if is_again
                && special.is_some()
                && let Some((at, value)) = self.turning_point(&datum, kind)?
            {
                let text = "every write between these two steps leaves it so".into();
                self.tell(story, Hop::Remark(None, text))?;
                (datum.at, datum.value) = (at, value);
                writers.clear();
                continue;
            }
            let Verdict { mut remark, next } = judge(assignment, datum.part_of(assignment), kind);
            let source = match next {
                Some((operand, part, next_kind)) => {
                    kind = next_kind;
                    let source = self.operand(&executed, operand, part)?;
                    remark = remark
                        .or(source.is_none().then(|| (Weight::Explains, "gives it as a constant".into())));
                    source
                }
                None => None,
            };
            computed += usize::from(matches!(remark, Some((Weight::Computes, _))));
            let passage = self.passage(&executed, &datum, source.as_ref());
            for remark in passage.into_iter().map(Some).chain([remark]) {
                self.tell(story, Hop::Instruction(executed.clone(), remark))?;
            }
            match source {
                Some(_) if computed == MOST_COMPUTED => {
                    return self.tell(story, Hop::Remark(None, "and so on; go there and ask again".into()));
                }
                Some(source) => datum = source,
                None => return Ok(()),
            }
        }
    }

    /// Looks through all that an integer was computed from, the largest values first.
    fn find_wrap(&mut self, root: &Datum, signed: bool) -> Result<Option<Vec<Hop>>> {
        struct Node {
            datum: Datum,
            signed: Option<bool>,
            /// The node that was computed from this one, and how.
            parent: Option<(usize, Vec<Hop>)>,
        }
        let signed = number::is_negative(&root.value).then_some(signed);
        let mut nodes = vec![Node { datum: root.clone(), signed, parent: None }];
        let (mut waiting, mut seen, mut shared) = (BinaryHeap::from([(0, 0)]), HashSet::new(), 0);
        let mut found = None;
        while let Some((_, number)) = waiting.pop().filter(|_| nodes.len() < MOST_VALUES) {
            let Node { datum, signed, .. } = &nodes[number];
            let (datum, signed, mut children) = (datum.clone(), *signed, Vec::new());
            shared += usize::from(datum.owner.is_none());
            if datum.owner.is_none() && shared > MOST_SHARED_VALUES {
                continue;
            }
            match self.link(&datum)? {
                Link::End(_) => {}
                Link::Copy(source, hop) => children.push((source, signed, Vec::from_iter(hop))),
                Link::Instruction(executed, index) => {
                    let assignment = &executed.assignments[index];
                    let part = datum.part_of(assignment);
                    let signed = wrap::extension(&datum.value, part.len()).or(signed);
                    if !seen.insert((executed.position.to_string(), assignment.to.start, signed)) {
                        continue;
                    }
                    let hop = |remark| Hop::Instruction(executed.clone(), remark);
                    if let Some(text) = wrap::wrapped(assignment, signed) {
                        found = Some((hop(Some((Weight::Explains, text))), number));
                        break;
                    }
                    if let Some(text) = wrap::wrapped_below_zero(assignment, signed) {
                        found = Some((hop(Some((Weight::Explains, text))), number));
                    }
                    let verdict =
                        judge(assignment, part.clone(), Kind::Integer { signed: signed != Some(false) });
                    let operands: Vec<_> = match verdict.next {
                        Some((operand, part, _)) if verdict.remark.is_none() => vec![(operand, part)],
                        _ => assignment.from.iter().map(|it| (it, 0..it.value.len().min(8))).collect(),
                    };
                    for (operand, part) in operands {
                        let Some(source) = self.operand(&executed, operand, part)? else { continue };
                        let hops = vec![
                            hop(self.passage(&executed, &datum, Some(&source))),
                            hop(verdict.remark.clone()),
                        ];
                        let signed = wrap::signedness(assignment, &source.value, signed);
                        children.push((source, signed, hops));
                    }
                    // Some instruction sets compute the halves of an address apart.
                    if part.len() < datum.value.len() && datum.bytes.side == Side::Gpu {
                        let mut rest = datum.clone();
                        rest.skip(part.len());
                        children.push((rest, signed, Vec::new()));
                    }
                }
            }
            for (datum, signed, hops) in children {
                waiting.push((
                    number::integer(&datum.value, true).abs().checked_ilog2().unwrap_or(0),
                    nodes.len(),
                ));
                nodes.push(Node { datum, signed, parent: Some((number, hops)) });
            }
        }
        let Some((hop, mut number)) = found else { return Ok(None) };
        let mut hops = vec![hop];
        while let Some((parent, earlier)) = nodes[number].parent.take() {
            hops.extend(earlier.into_iter().rev());
            number = parent;
        }
        Ok(Some(hops.into_iter().rev().collect()))
    }
}
