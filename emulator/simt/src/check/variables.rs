//! Where a kernel's shared variables lie in one launch, and what they are called.
//!
//! The size of dynamic shared memory, and its division among arguments, are known only at the launch. The bounds
//! check takes its limits from here, and messages take their names.

use std::ops::Range;

use rewarp_api::isa::Launch;

use super::Meanings;
use crate::lanes::lanes_where;
use crate::{Access, each, window};

pub struct Variable<'a> {
    /// By generic address.
    pub bytes: Range<u64>,
    /// Empty for memory that has no name.
    pub name: &'a str,
}

pub struct SharedVariables<'a>(Vec<Variable<'a>>);

impl<'a> SharedVariables<'a> {
    pub fn new(meanings: &'a Meanings, kernel: usize, launch: &Launch) -> Self {
        let arguments = meanings.shared_arguments.get(&kernel).map_or(&[][..], |all| all);
        let pointer_at =
            |offset: usize| Some(u64::from_le_bytes(*launch.arguments.get(offset..)?.first_chunk()?));
        let mut all = Vec::new();
        for variable in &meanings.shared[kernel] {
            let start = window::SHARED + u64::from(variable.start);
            let mut bytes = start..start + u64::from(variable.size.unwrap_or(launch.dynamic_shared_bytes));
            if variable.size.is_none() {
                // Each argument's part of dynamic shared memory ends where the next one's begins.
                for (name, offset) in arguments.iter().rev() {
                    if let Some(part) = pointer_at(*offset)
                        && bytes.contains(&part)
                    {
                        all.push(Variable { bytes: part..bytes.end, name });
                        bytes.end = part;
                    }
                }
            }
            all.push(Variable { bytes, name: &variable.name });
        }
        SharedVariables(all)
    }

    /// The variable that holds `address`, or an empty one that lies there.
    pub fn find(&self, address: u64) -> Option<&Variable<'a>> {
        let holding = self.0.iter().find(|it| it.bytes.contains(&address));
        holding.or_else(|| self.0.iter().find(|it| it.bytes.start == address))
    }

    pub fn ending_at(&self, address: u64) -> Option<&Variable<'a>> {
        self.0.iter().find(|it| it.bytes.end == address)
    }

    /// From the start of shared memory to the end of the last variable.
    pub fn extent(&self) -> Range<u64> {
        window::SHARED..self.0.iter().map(|it| it.bytes.end).max().unwrap_or(0)
    }

    pub fn named(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        self.0.iter().filter(|it| !it.name.is_empty()).map(|it| it.bytes.clone())
    }

    /// Returns the variable that nearly all lanes are in, if their addresses run out of it with a constant stride. A
    /// compiler may make such addresses from `i < n ? a[i] : b[i - n]`, but seldom with so few lanes in `b`.
    pub fn overrun_by<const W: usize>(&self, access: &Access<W>) -> Option<Range<u64>> {
        /// So many lanes must be inside for each that is outside.
        const LEAST_RATIO: u32 = 8;
        let address = |lane: usize| access.addresses.get(lane);
        let inside =
            |variable: &Range<u64>| lanes_where(access.lanes, |lane| variable.contains(&address(lane)));
        let lead = access.addresses.lead(access.lanes);
        if self.named().find(|it| it.contains(&lead)).is_some_and(|it| inside(&it) == access.lanes) {
            return None;
        }
        let variable =
            self.named().min_by_key(|it| (std::cmp::Reverse(inside(it).count_ones()), it.start))?;
        let count = inside(&variable).count_ones();
        if count < LEAST_RATIO * (access.lanes.count_ones() - count) {
            return None;
        }
        let leaves = |lane: usize| {
            let [before, middle, after] = [lane, lane + 1, lane + 2].map(address);
            middle.wrapping_sub(before) == after.wrapping_sub(middle)
                && variable.contains(&middle)
                && variable.contains(&before) != variable.contains(&after)
        };
        let first_of_three = access.lanes & (access.lanes >> 1) & (access.lanes >> 2);
        if each(first_of_three).any(leaves) { Some(variable) } else { None }
    }

    /// Names what lies at an address.
    pub fn describe(&self, address: u64) -> String {
        match (window::of(address), self.find(address)) {
            (_, Some(Variable { bytes, name })) if !name.is_empty() => {
                format!("byte {} of the shared variable `{name}`", address - bytes.start)
            }
            (window::SHARED, _) => "shared memory".into(),
            (window::LOCAL, _) => "local memory".into(),
            _ => format!("global memory at {address:#x}"),
        }
    }
}
