//! NVTX's calls that begin and end named ranges and set marks. Each is logged in the trace, for the timeline.

use std::collections::HashMap;

use rewarp_device::log_annotation;
use rewarp_schema::Tid;
use rewarp_schema::device::{Annotation, Span, Stage};

use crate::calls::{Value, calls};
use crate::context::Cx;
use crate::error::Result;
use crate::structures::nvtx::EventAttributes;

pub const ASCII: u32 = 1;
pub const UNICODE: u32 = 2;
pub const REGISTERED: u32 = 3;

const DEFAULT_DOMAIN: u64 = 0;
/// What a pop returns if nothing is pushed.
const NO_RANGE: i64 = -1;
/// A longer name is cut.
const MOST_CHARACTERS: usize = 4096;

#[derive(Clone, Default)]
pub struct Ranges {
    /// The names of domains, and registered strings. A handle is a place here, from 1.
    texts: Vec<String>,
    handles: HashMap<String, u64>,
    /// The stacks of pushed ranges, by thread and domain, the innermost last.
    pushed: HashMap<(Tid, u64), Vec<Annotation>>,
    started: HashMap<u64, Annotation>,
    last_id: u64,
}

impl Ranges {
    pub fn forked(&self) -> Self {
        Self { pushed: HashMap::new(), started: HashMap::new(), ..self.clone() }
    }

    fn register(&mut self, text: String) -> Value {
        Value(*self.handles.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            self.texts.len() as u64
        }))
    }

    fn text(&self, handle: u64) -> String {
        self.texts.get(handle.wrapping_sub(1) as usize).cloned().unwrap_or_default()
    }
}

calls! { c;
    Nothing nvtxMarkA(name: u64) => c.log_mark(DEFAULT_DOMAIN, c.narrow_text(name));
    Nothing nvtxMarkW(name: u64) => c.log_mark(DEFAULT_DOMAIN, c.wide_text(name));
    Nothing nvtxMarkEx(attributes: u64) => c.log_mark(DEFAULT_DOMAIN, c.message(attributes));
    Nothing nvtxDomainMarkEx(domain: u64, attributes: u64) => c.log_mark(domain, c.message(attributes));

    Nothing nvtxRangeStartA(name: u64) => c.start_range(DEFAULT_DOMAIN, c.narrow_text(name));
    Nothing nvtxRangeStartW(name: u64) => c.start_range(DEFAULT_DOMAIN, c.wide_text(name));
    Nothing nvtxRangeStartEx(attributes: u64) => c.start_range(DEFAULT_DOMAIN, c.message(attributes));
    Nothing nvtxDomainRangeStartEx(domain: u64, attributes: u64) => c.start_range(domain, c.message(attributes));
    Nothing nvtxRangeEnd(id: u64) => c.end_range(id);
    Nothing nvtxDomainRangeEnd(_: u64, id: u64) => c.end_range(id);

    Nothing nvtxRangePushA(name: u64) => c.push_range(DEFAULT_DOMAIN, c.narrow_text(name));
    Nothing nvtxRangePushW(name: u64) => c.push_range(DEFAULT_DOMAIN, c.wide_text(name));
    Nothing nvtxRangePushEx(attributes: u64) => c.push_range(DEFAULT_DOMAIN, c.message(attributes));
    Nothing nvtxDomainRangePushEx(domain: u64, attributes: u64) => c.push_range(domain, c.message(attributes));
    Nothing nvtxRangePop() => c.pop_range(DEFAULT_DOMAIN);
    Nothing nvtxDomainRangePop(domain: u64) => c.pop_range(domain);

    Nothing nvtxDomainCreateA(name: u64) => c.register_text(c.narrow_text(name));
    Nothing nvtxDomainCreateW(name: u64) => c.register_text(c.wide_text(name));
    Nothing nvtxDomainRegisterStringA(_: u64, text: u64) => c.register_text(c.narrow_text(text));
    Nothing nvtxDomainRegisterStringW(_: u64, text: u64) => c.register_text(c.wide_text(text));
}

/// A name that cannot be read is empty, so that pushes and pops still pair.
impl Cx<'_, '_> {
    fn narrow_text(&self, at: u64) -> String {
        self.call.string(at).unwrap_or_default().chars().take(MOST_CHARACTERS).collect()
    }

    fn wide_text(&self, at: u64) -> String {
        let places = (at..u64::MAX).step_by(size_of::<u32>()).take(MOST_CHARACTERS);
        let codes = places.map(|at| self.call.get::<u32>(at).unwrap_or(0)).take_while(|&code| code != 0);
        codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }

    fn message(&self, attributes: u64) -> String {
        let attributes: EventAttributes = self.call.get(attributes).unwrap_or_default();
        match attributes.message_type {
            ASCII => self.narrow_text(attributes.message),
            UNICODE => self.wide_text(attributes.message),
            REGISTERED => self.state.nvtx.ranges.text(attributes.message),
            _ => String::new(),
        }
    }

    fn register_text(&mut self, text: String) -> Value {
        self.state.nvtx.ranges.register(text)
    }

    fn annotation(&mut self, stage: Stage, domain: u64, name: String) -> Annotation {
        let ranges = &mut self.state.nvtx.ranges;
        ranges.last_id += 1;
        let time = Span { began: Span::now(), nanoseconds: 0 };
        Annotation { stage, id: ranges.last_id, name, domain: ranges.text(domain), is_nested: false, time }
    }

    fn log_end(&mut self, range: Annotation) -> Result {
        let end = Annotation { stage: Stage::End, time: Span::since(range.time.began), ..range };
        Ok(log_annotation(self.call.host, end)?)
    }

    fn log_mark(&mut self, domain: u64, name: String) -> Result {
        let mark = self.annotation(Stage::Mark, domain, name);
        Ok(log_annotation(self.call.host, mark)?)
    }

    fn start_range(&mut self, domain: u64, name: String) -> Result<Value> {
        let range = self.annotation(Stage::Begin, domain, name);
        let id = range.id;
        log_annotation(self.call.host, range.clone())?;
        self.state.nvtx.ranges.started.insert(id, range);
        Ok(Value(id))
    }

    fn end_range(&mut self, id: u64) -> Result {
        match self.state.nvtx.ranges.started.remove(&id) {
            Some(range) => self.log_end(range),
            None => Ok(()),
        }
    }

    fn pushed_ranges(&mut self, domain: u64) -> &mut Vec<Annotation> {
        self.state.nvtx.ranges.pushed.entry((self.call.host.tid(), domain)).or_default()
    }

    /// Begins a nested range, and returns its depth, from 0.
    fn push_range(&mut self, domain: u64, name: String) -> Result<Value> {
        let range = Annotation { is_nested: true, ..self.annotation(Stage::Begin, domain, name) };
        log_annotation(self.call.host, range.clone())?;
        let pushed = self.pushed_ranges(domain);
        pushed.push(range);
        Ok(Value(pushed.len() as u64 - 1))
    }

    fn pop_range(&mut self, domain: u64) -> Result<Value> {
        let pushed = self.pushed_ranges(domain);
        let Some(range) = pushed.pop() else { return Ok(Value(NO_RANGE as u64)) };
        let depth = pushed.len() as u64;
        self.log_end(range)?;
        Ok(Value(depth))
    }
}
