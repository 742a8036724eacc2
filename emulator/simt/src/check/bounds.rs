//! Finds accesses that leave the buffer or the variable from which their address was computed.

use std::ops::Range;

use rewarp_api::check::Kind;
use rewarp_api::isa::{Fault, FaultKind, Launch};
use rewarp_schema::DeviceAddr;

use super::report::Details;
use super::{Checker, Meanings, Now, Root};
use crate::{Access, Mask, Program, Row, each, first, window};

/// The kernel's shared variables, by generic address.
pub struct Variables<'a>(Vec<(Range<u64>, &'a str)>);

impl<'a> Variables<'a> {
    pub fn new(meanings: &'a Meanings, kernel: usize, launch: &Launch) -> Self {
        let arguments = meanings.shared_arguments.get(&kernel).map_or(&[][..], |all| all);
        let pointer = |at: usize| Some(u64::from_le_bytes(*launch.arguments.get(at..)?.first_chunk()?));
        let mut all = Vec::new();
        for variable in &meanings.shared[kernel] {
            let start = window::SHARED + u64::from(variable.start);
            let mut rest = start..start + u64::from(variable.size.unwrap_or(launch.dynamic_shared_bytes));
            for (name, at) in arguments.iter().rev().filter(|_| variable.size.is_none()) {
                if let Some(start) = pointer(*at).filter(|it| rest.contains(it)) {
                    all.push((start..std::mem::replace(&mut rest.end, start), &name[..]));
                }
            }
            all.push((rest, &variable.name[..]));
        }
        Variables(all)
    }

    fn find(&self, address: u64) -> Option<&(Range<u64>, &'a str)> {
        let holding = self.0.iter().find(|(range, _)| range.contains(&address));
        holding.or_else(|| self.0.iter().find(|(range, _)| range.start == address))
    }

    pub fn named(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        self.0.iter().filter(|(_, name)| !name.is_empty()).map(|(range, _)| range.clone())
    }

    /// If the lanes' addresses run at an even pace out of the variable that nearly all of them are in, returns that.
    /// A compiler may make just such addresses of `i < n ? a[i] : b[i - n]`, but seldom with so few in `b`.
    fn crossed<const W: usize>(&self, access: &Access<W>) -> Option<Range<u64>> {
        let at = |lane: usize| access.addresses.get(lane);
        let own = self.named().find(|it| it.contains(&at(first(access.lanes) % W)));
        if own.is_some_and(|own| each(access.lanes).all(|lane| own.contains(&at(lane)))) {
            return None;
        }
        let count = |range: &Range<u64>| each(access.lanes).filter(|&lane| range.contains(&at(lane))).count();
        let most = self.named().min_by_key(|it| (!count(it), it.start));
        let most = most.filter(|it| 9 * count(it) >= 8 * access.lanes.count_ones() as usize)?;
        let leaves = |[a, b, c]: [u64; 3]| {
            b.wrapping_sub(a) == c.wrapping_sub(b)
                && most.contains(&b)
                && most.contains(&a) != most.contains(&c)
        };
        let triples = access.lanes & access.lanes >> 1 & access.lanes >> 2;
        each(triples).any(|lane| leaves([lane, lane + 1, lane + 2].map(at))).then_some(most)
    }

    /// Names what lies at an address.
    pub fn describe(&self, address: u64) -> String {
        match (window::of(address), self.find(address)) {
            (_, Some((range, name))) if !name.is_empty() => {
                format!("byte {} of the shared variable `{name}`", address - range.start)
            }
            (window::SHARED, _) => "shared memory".into(),
            (window::LOCAL, _) => "local memory".into(),
            _ => format!("global memory at {address:#x}"),
        }
    }
}

/// Lanes whose `size` bytes lie in `range`. It leaves out those whose address has another high word than its start.
#[inline(always)]
fn within<const W: usize>(access: &Access<W>, range: &Range<u64>, size: u64) -> Mask {
    let Some(room) = (range.end - range.start).checked_sub(size) else { return 0 };
    let (start, low) = (range.start as u32, &access.addresses.low);
    let room = room.min((!start).into()) as u32;
    let outside = Row::<W>::from_fn(|lane| (low[lane].wrapping_sub(start) > room).into()).nonzero();
    access.addresses.high.equal_to((range.start >> 32) as u32) & !outside
}

impl<const W: usize> Checker<'_, W> {
    /// The pointer that a lane's address was computed from, if just one of its roots can be that.
    fn base<P: Program<W>>(&self, now: &Now<'_, P, W>, lane: usize) -> Option<(u64, Range<u64>)> {
        if let Some(tags) = &now.pointers {
            return self.objects.get(tags[lane], (now.at.warp * W + lane) as u32);
        }
        let mut found = now.meaning.roots.iter().filter_map(|root| {
            let base = match root {
                &Root::Register(row) => {
                    u64::from(now.registers[row as usize][lane])
                        | u64::from(now.registers[row as usize + 1][lane]) << 32
                }
                &Root::Variable(address) => address,
                Root::Local(bytes) => {
                    let start =
                        window::local((now.at.warp * W + lane) as u32, now.at.frame.local_byte + bytes.start);
                    return Some((start, start..start + bytes.len() as u64));
                }
            };
            match window::of(base) {
                window::SHARED => {
                    // A pointer that was handed over may be the end of one variable and the start of the next.
                    let (Range { start, end }, _) = self.variables.find(base)?.clone();
                    let before = self
                        .variables
                        .0
                        .iter()
                        .find(|(range, _)| range.end == base && matches!(root, Root::Register(_)));
                    Some((base, before.map_or(start, |(range, _)| range.start)..end))
                }
                _ => now
                    .grid
                    .global
                    .allocation_at(DeviceAddr(base))
                    .map(|it| (base, it.start.0..it.start.0 + it.size)),
            }
        });
        found.next().filter(|_| found.next().is_none())
    }

    /// Returns the lanes that went astray.
    #[inline(always)]
    pub(super) fn check_bounds<P: Program<W>>(&mut self, now: &Now<'_, P, W>, access: &Access<W>) -> Mask {
        // Libraries update a byte or a half through the whole word around it.
        // A compiler for waves widens the loads that it makes for all lanes.
        let is_wide = now.meaning.strong || P::WAVE.is_some() && now.meaning.address.is_none();
        let size = if is_wide { 1 } else { u64::from(access.size) };
        let tag = now.pointers.map(|tags| tags[first(access.lanes) % W]);
        let one_tag = now.pointers.zip(tag).is_none_or(|(tags, tag)| access.lanes & !tags.equal_to(tag) == 0);
        let mut strays = 0;
        let uniform = one_tag
            && now.meaning.roots.iter().all(|root| match *root {
                Root::Register(row) => {
                    now.registers[row as usize].equal_to(now.registers[row as usize][first(access.lanes) % W])
                        & access.lanes
                        == access.lanes
                }
                Root::Variable(_) => true,
                Root::Local(_) => false,
            });
        let mut left = access.lanes;
        while left != 0 {
            let lane = first(left);
            left &= left - 1;
            let address = access.addresses.get(lane);
            let inside = |range: &Range<u64>| range.start <= address && address + size <= range.end;
            let allowed = match (self.base(now, lane), window::of(address)) {
                (Some((_, range)), _) => range,
                // Machine code takes neighbouring variables in one access.
                (None, window::SHARED) if P::WAVE.is_some() => {
                    window::SHARED..self.variables.0.iter().map(|(range, _)| range.end).max().unwrap_or(0)
                }
                (None, window::SHARED) => {
                    self.variables.find(address).map_or(0..0, |(range, _)| range.clone())
                }
                (None, window) => window..window + (1 << 32),
            };
            strays |= Mask::from(!inside(&allowed)) << lane;
            if uniform {
                left &= !within(access, &allowed, size);
            } else if let [Root::Local(_)] = now.meaning.roots[..]
                && inside(&allowed)
            {
                let offsets = Row::<W>::from_fn(|lane| access.addresses.low[lane] % window::LOCAL_BYTES);
                left &= !(offsets.equal_to(offsets[lane])
                    & access.addresses.high.equal_to(access.addresses.high[lane]));
            }
        }
        if strays != 0 {
            self.report_access(now, Kind::OutOfBounds, access, strays, self.base(now, first(strays)), None);
        } else if window::of(access.addresses.get(first(access.lanes) % W)) == window::SHARED
            && (now.meaning.pointers.one_variable
                || one_tag && tag.is_some_and(|tag| self.objects.get(tag, 0).is_some()))
            && let Some(own) = self.variables.crossed(access)
        {
            let outside = each(access.lanes).filter(|&lane| !own.contains(&access.addresses.get(lane)));
            strays = outside.fold(0, |all, lane| all | 1 << lane);
            self.report_access(now, Kind::OutOfBounds, access, strays, Some((own.start, own)), None);
        }
        strays
    }

    fn report_access<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        kind: Kind,
        access: &Access<W>,
        lanes: Mask,
        base: Option<(u64, Range<u64>)>,
        fallback: Option<&str>,
    ) {
        let (site, lane, verb) = (self.report.here(now), first(lanes), access.kind.noun());
        let address = access.addresses.get(lane);
        let variables = &self.variables;
        let is_variable = |base| now.grid.program.meanings().variables.iter().any(|it| it.start == base);
        self.report.add(now, lanes, (kind, site, site), |report| {
            let message = match (&base, fallback) {
                (Some((base, range)), _) if kind == Kind::OutOfBounds => {
                    let what = match (window::of(*base), variables.find(*base)) {
                        (_, Some((_, name))) => format!("the shared variable `{name}`"),
                        (window::LOCAL, _) => "a local variable".into(),
                        _ if is_variable(*base) => "a variable".into(),
                        _ => "a buffer".into(),
                    };
                    let start = if P::WAVE.is_some() { *base } else { range.start };
                    let start = variables.find(*base).map_or(start, |(own, _)| own.start);
                    let mut offset = address.wrapping_sub(start) as i64;
                    if window::of(*base) == window::SHARED && window::of(address) == window::SHARED {
                        offset = (offset as i32).into();
                    }
                    format!(
                        "a {}-byte {verb} at offset {offset} of {what}, which has {} bytes",
                        access.size,
                        range.end - start
                    )
                }
                (_, Some(message)) => message.into(),
                _ => format!("a {}-byte {verb} of shared memory is outside every variable", access.size),
            };
            let spots = vec![(report.spot(site, now.at.step, now.thread(lane)), format!("the {verb}"))];
            // The runtime knows a module's variables only as one block.
            let address = Some(address).filter(|_| !base.as_ref().is_some_and(|it| is_variable(it.0)));
            Details { message, spots, address, base: base.as_ref().map(|it| it.0), ..Details::default() }
        });
    }

    pub(super) fn fault<P: Program<W>>(&mut self, now: &Now<'_, P, W>, fault: &Fault) {
        let kind = match fault.kind {
            FaultKind::Misaligned => Kind::Misaligned,
            FaultKind::Assert | FaultKind::Trap => Kind::Assert,
            _ => Kind::OutOfBounds,
        };
        if let Some(access) = now.grid.effects.accesses.as_ref().and_then(|all| all.last()) {
            let is_wrong = |&lane: &usize| match (kind, access.addresses.get(lane)) {
                (Kind::Misaligned, address) => !address.is_multiple_of(access.size.into()),
                (_, address) => now.grid.view(now.at.block, address, &mut [0]) == 0,
            };
            let lanes = each(access.lanes)
                .filter(is_wrong)
                .fold(1 << (fault.lane.thread as usize % W), |all, lane| all | 1 << lane);
            return self.report_access(
                now,
                kind,
                access,
                lanes,
                self.base(now, first(lanes)),
                Some(&fault.message),
            );
        }
        let (site, lane) = (self.report.here(now), fault.lane.thread as usize % W);
        self.report.add(
            now,
            if kind == Kind::Assert { now.lanes } else { 1 << lane },
            (kind, site, site),
            |report| {
                let spots =
                    vec![(report.spot(site, now.at.step, now.thread(lane)), "the kernel stopped".into())];
                Details { message: fault.message.clone(), spots, ..Details::default() }
            },
        );
    }
}
