//! Evaluates breakpoint conditions for device lanes, in a subset of C.
//!
//! A lane is passed over only if its condition is certainly false.

mod parse;
mod value;

use rewarp_api::isa::{Execution, Issue, LaneId, Module, Register, Sample};
use rewarp_schema::{CodeAddr, DeviceAddr};
pub use value::Value;
use value::{Binary, Rank, Unary};

use rewarp_symbols::{Scalar, Symbols};

pub struct Condition(Node);

enum Node {
    Constant(Value),
    Register(String, Scalar),
    Load(Box<Node>, Scalar),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<[Node; 2]>),
}

/// The registers and memory of up to 64 lanes, as an expression reads them.
trait Warp {
    /// Reads `what` into `values` for each lane of the mask `lanes`, and returns the mask of those that could be read.
    /// For memory, `values` holds the addresses on entry.
    fn sample(&self, what: Sample<'_>, lanes: u64, values: &mut [u64; 64]) -> u64;
}

/// The index of each bit that is set in a mask.
fn each(mut lanes: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if lanes == 0 {
            return None;
        }
        let lane = lanes.trailing_zeros() as usize;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// The threads of a launch from `first` on.
struct Threads<'a> {
    execution: &'a dyn Execution,
    first: LaneId,
}

impl Warp for Threads<'_> {
    fn sample(&self, what: Sample<'_>, lanes: u64, values: &mut [u64; 64]) -> u64 {
        let execution = self.execution;
        let LaneId { block, thread } = self.first;
        let is_next =
            execution.next_issue().is_some_and(|it| it.warp == self.first && lanes & !it.lanes == 0);
        let mut done = if is_next { execution.sample(what, lanes, values) } else { 0 };
        for lane in each(lanes & !done) {
            let mut bytes = [0; 8];
            let is_read = match what {
                Sample::Memory(size) => {
                    execution.read(block, DeviceAddr(values[lane]), &mut bytes[..size]) == size
                }
                Sample::Register(name) => {
                    let value = execution.register(LaneId { block, thread: thread + lane as u32 }, name);
                    value.map(|value| bytes.iter_mut().zip(value).for_each(|(to, from)| *to = from)).is_some()
                }
            };
            values[lane] = u64::from_le_bytes(bytes);
            done |= u64::from(is_read) << lane;
        }
        done
    }
}

/// An expression's value in each lane. The mask `known` has the lanes in which nothing unreadable went into the value,
/// and C defines it.
struct Column {
    rank: Rank,
    bits: [u64; 64],
    known: u64,
}

impl Column {
    fn get(&self, lane: usize) -> Value {
        Value { rank: self.rank, bits: self.bits[lane] }
    }

    fn truths(&self) -> u64 {
        each(self.known).fold(0, |all, lane| all | u64::from(self.get(lane).is_true()) << lane)
    }

    #[inline(always)]
    fn change(&mut self, change: impl Fn(usize, Value) -> Option<Value>) {
        let rank = self.rank;
        for lane in each(self.known) {
            match change(lane, Value { rank, bits: self.bits[lane] }) {
                Some(value) => {
                    self.rank = value.rank;
                    self.bits[lane] = value.bits;
                }
                None => self.known &= !(1 << lane),
            }
        }
    }
}

/// The C type of a register in an expression. Device code declares no signs, and an integer of 32 bits is most often an
/// `int`.
pub fn register_type(module: &dyn Module, pc: CodeAddr, register: &Register) -> Option<Scalar> {
    let is_float = module.declarations().is_some_and(|it| it.is_float_register(pc, &register.name));
    match (register.bits, is_float) {
        (bits @ (32 | 64), true) => Some(Scalar::Float(bits as u8 / 8)),
        (32, false) => Some(Scalar::Signed(4)),
        (bits @ ..=64, _) => Some(Scalar::Unsigned(bits.div_ceil(8).next_power_of_two() as u8)),
        _ => None,
    }
}

impl Condition {
    /// Compiles `text` for lanes that are at `pc`. The error says what is outside the subset.
    pub fn compile(text: &str, symbols: &Symbols, module: &dyn Module, pc: CodeAddr) -> Result<Self, String> {
        let registers = module.registers();
        let register =
            |number: u16| Some(registers.iter().find(|it| it.dwarf == Some(number.into()))?.name.clone());
        let named_register = |name: &str| {
            let found =
                registers.iter().find(|it| !it.stand_in && it.name.trim_start_matches('%') == name)?;
            Some((found.name.clone(), register_type(module, pc, found)?))
        };
        parse::parse(text, &|name| symbols.variable(pc.0, name), &register, &named_register).map(Self)
    }

    /// The mask of the lanes of `issue` for which the condition may hold.
    pub fn filter(&self, execution: &dyn Execution, issue: Issue) -> u64 {
        let column = self.0.evaluate(&Threads { execution, first: issue.warp }, issue.lanes);
        issue.lanes & (column.truths() | !column.known)
    }

    pub fn value(&self, execution: &dyn Execution, lane: LaneId) -> Option<Value> {
        let column = self.0.evaluate(&Threads { execution, first: lane }, 1);
        if column.known == 1 { Some(column.get(0)) } else { None }
    }
}

impl Node {
    fn evaluate(&self, warp: &impl Warp, lanes: u64) -> Column {
        let mut column = Column { rank: Rank::Int, bits: [0; 64], known: lanes };
        self.evaluate_into(warp, &mut column);
        column
    }

    fn evaluate_into(&self, warp: &impl Warp, column: &mut Column) {
        let load = |column: &mut Column, what, scalar| {
            column.known &= warp.sample(what, column.known, &mut column.bits);
            column.change(|_, value| Some(Value::from_bits(scalar, value.bits)));
        };
        match self {
            _ if column.known == 0 => {}
            Node::Constant(value) => {
                column.rank = value.rank;
                column.bits = [value.bits; 64];
            }
            Node::Register(name, scalar) => load(column, Sample::Register(name), *scalar),
            Node::Load(address, scalar) => {
                address.evaluate_into(warp, column);
                if column.rank >= Rank::Float {
                    column.known = 0;
                }
                load(column, Sample::Memory(scalar.size()), *scalar);
            }
            Node::Unary(operator, operand) => {
                operand.evaluate_into(warp, column);
                column.change(|_, value| value.unary(*operator));
            }
            Node::Binary(operator @ (Binary::And | Binary::Or), operands) => {
                operands[0].evaluate_into(warp, column);
                let left = column.truths();
                // The lanes in which the left side does not decide the result.
                let open = column.known & if *operator == Binary::And { left } else { !left };
                let right = operands[1].evaluate(warp, open);
                let truths = left & !open | right.truths();
                column.known &= !open | right.known;
                column.change(|lane, _| Some((truths >> lane & 1 == 1).into()));
            }
            Node::Binary(operator, operands) => {
                operands[0].evaluate_into(warp, column);
                let right = operands[1].evaluate(warp, column.known);
                column.known = right.known;
                // Addresses and indices are most of the work. With the rank and operator as constants, each listed case
                // compiles to a loop without branches.
                macro_rules! specialized {
                    ($($rank:ident $operator:pat => $same:expr),*) => {
                        match (column.rank, right.rank, *operator) {
                            $((Rank::$rank, Rank::$rank, $operator) => column.change(|lane, it| {
                                let left = Value { rank: Rank::$rank, bits: it.bits };
                                left.binary($same, Value { rank: Rank::$rank, bits: right.bits[lane] })
                            }),)*
                            _ => column.change(|lane, value| value.binary(*operator, right.get(lane))),
                        }
                    };
                }
                specialized!(
                    UnsignedLong Binary::Add => Binary::Add,
                    UnsignedLong Binary::BitAnd => Binary::BitAnd,
                    Int Binary::Compare(outcomes) => Binary::Compare(outcomes)
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rewarp_symbols::{Address, Member, Place, Type, Variable};

    /// The byte at each address is the address, and register 0 holds -2.
    struct Counting;

    impl Warp for Counting {
        fn sample(&self, what: Sample<'_>, lanes: u64, values: &mut [u64; 64]) -> u64 {
            let address = values[0];
            let is_register = matches!(what, Sample::Register(_));
            let bytes = std::array::from_fn(|index| (address as u8).wrapping_add(index as u8));
            values[0] = if is_register { -2i64 as u64 } else { u64::from_le_bytes(bytes) };
            lanes & u64::from(is_register || address < 256)
        }
    }

    fn holds(text: &str) -> Option<bool> {
        let variable = |name: &str| {
            let short = Type::Scalar(Scalar::Unsigned(2));
            let at = Place::Memory(Address::Constant(16));
            let (kind, place) = match name {
                "i" => (Type::Scalar(Scalar::Signed(4)), Place::Register(0)),
                "a" => (Type::Array(short.into(), None), at),
                "m" => (Type::Array(Type::Array(short.into(), Some(3)).into(), Some(2)), at),
                "n::N" => (Type::Scalar(Scalar::Signed(4)), Place::Constant(7)),
                "s" => (
                    Type::Struct {
                        size: 4,
                        members: vec![Member { name: "y".into(), offset: Some(2), kind: short }],
                    },
                    at,
                ),
                _ => return None,
            };
            Some(Variable { name: name.into(), kind, place: Some(place) })
        };
        let node = parse::parse(text, &variable, &|_| Some("r".into()), &|name| {
            Some((name.into(), Scalar::Signed(4)))
        })
        .ok()?;
        let column = node.evaluate(&Counting, 1);
        if column.known == 1 { Some(column.truths() == 1) } else { None }
    }

    #[test]
    fn expressions_mean_what_they_do_in_c() {
        for text in [
            "i == -2 && i < 0 && !(i < 0u) && i < 0l",
            "1 + 2 * 3 == 7 && (1 + 2) * 3 == 9 && 7 - 2 - 1 == 4",
            "-7 / 2 == -3 && -7 % 2 == -1 && 1 << 4 == 16 && i >> 1 == -1",
            "(6 & 3 | 8 ^ 1) == 11 && ~0 == -1 && 0xffffffff + 1 == 0 && 010 == 8",
            "0.1f != 0.1 && 16777217 == 16777216.f && 1 / 2.0 == .5 && 1e-3 < 1",
            "a[1] == 0x1312 && s.y == a[1] && *a == 0x1110 && a[i] == 0x0d0c",
            "1 || 1 / 0",
            "$r1 == i && %r1 % 3 == -2 && 5 %%r1 == 1",
            "m[1][2] == a[5] && *(a + 2) == a[2] && &a[1] > a && a != nullptr && !!a && n::N == 7",
            "sqrt(2) == sqrt(2.) && sqrtf(2) == sqrt(2.f) && sqrtf(2) != sqrt(2)",
            "(float)1 / 2 == .5 && (int)-2.7 == i && (unsigned int)i > 0 && (unsigned long long)i >> 63",
            "isnan(0. / 0) && isinf(-1 / 0.f) && isfinite(i) && abs(i) == 2 && fabs(i) / 4 == .5",
        ] {
            assert_eq!(holds(text), Some(true), "{text}");
            assert_eq!(holds(&format!("!({text})")), Some(false), "{text}");
        }
    }

    #[test]
    fn what_is_not_certain_is_left_to_the_debugger() {
        let deep = "(".repeat(10_000);
        for text in [
            "1 / 0",
            "a[1000]",
            "f(1)",
            "unknown",
            "i = 0",
            "i++",
            "--i",
            "a * 1",
            "1 << 32",
            "(int)1e10",
            "",
            &deep,
        ] {
            assert_eq!(holds(text), None, "{text}");
        }
    }
}
