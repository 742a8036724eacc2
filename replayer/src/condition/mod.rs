//! Evaluates breakpoint conditions for device lanes, in a subset of C.
//!
//! A lane is passed over only if its condition is certainly false.

mod parse;
mod value;

use rewarp_api::isa::{Execution, LaneId, Module};
use rewarp_schema::{CodeAddr, DeviceAddr};
pub use value::Value;
use value::{Binary, Unary};

use crate::symbols::{Scalar, Symbols};

pub struct Condition(Node);

enum Node {
    Constant(Value),
    Register(String, Scalar),
    Load(Box<Node>, Scalar),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<[Node; 2]>),
}

/// What an expression reads.
pub trait Lane {
    fn register(&self, name: &str) -> Option<Vec<u8>>;
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
}

impl Lane for (&dyn Execution, LaneId) {
    fn register(&self, name: &str) -> Option<Vec<u8>> {
        self.0.register(self.1, name)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.0.read(self.1.block, DeviceAddr(address), into) == into.len()
    }
}

impl Condition {
    /// The error says what is outside the subset.
    pub fn compile(text: &str, symbols: &Symbols, module: &dyn Module, pc: CodeAddr) -> Result<Self, String> {
        let registers = module.registers();
        let register =
            |number: u16| Some(registers.iter().find(|it| it.dwarf == Some(number.into()))?.name.clone());
        parse::parse(text, &|name| symbols.variable(pc.0, name), &register).map(Self)
    }

    pub fn may_hold(&self, execution: &dyn Execution, lane: LaneId) -> bool {
        self.value(execution, lane).is_none_or(Value::is_true)
    }

    pub fn value(&self, execution: &dyn Execution, lane: LaneId) -> Option<Value> {
        self.0.evaluate(&(execution, lane))
    }
}

impl Node {
    /// `None` if something is unreadable, or C leaves the result undefined.
    fn evaluate(&self, lane: &impl Lane) -> Option<Value> {
        match self {
            Node::Constant(value) => Some(*value),
            Node::Register(name, scalar) => Value::from_bytes(*scalar, &lane.register(name)?),
            Node::Load(address, scalar) => {
                let (Scalar::Signed(size) | Scalar::Unsigned(size) | Scalar::Float(size)) = *scalar;
                let bytes = &mut [0; 8][..size.into()];
                lane.read(address.evaluate(lane)?.integer()? as u64, bytes)
                    .then(|| Value::from_bytes(*scalar, bytes))?
            }
            Node::Unary(operator, operand) => operand.evaluate(lane)?.unary(*operator),
            Node::Binary(operator, operands) => match (operator, operands[0].evaluate(lane)?) {
                (Binary::And, left) if !left.is_true() => Some(false.into()),
                (Binary::Or, left) if left.is_true() => Some(true.into()),
                (_, left) => left.binary(*operator, operands[1].evaluate(lane)?),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::{Address, Place, Type, Variable};

    /// The byte at each address is the address, and register 0 holds -2.
    struct Counting;

    impl Lane for Counting {
        fn register(&self, _: &str) -> Option<Vec<u8>> {
            Some((-2i64).to_le_bytes().into())
        }

        fn read(&self, address: u64, into: &mut [u8]) -> bool {
            into.iter_mut().zip(address..).for_each(|(byte, address)| *byte = address as u8);
            address < 256
        }
    }

    fn holds(text: &str) -> Option<bool> {
        let variable = |name: &str| {
            let (short, at) = (Type::Scalar(Scalar::Unsigned(2)), Place::Memory(Address::Constant(16)));
            let (kind, place) = match name {
                "i" => (Type::Scalar(Scalar::Signed(4)), Place::Register(0)),
                "a" => (Type::Array(short.into()), at),
                "s" => (Type::Struct { size: 4, members: vec![("y".into(), 2, short)] }, at),
                _ => return None,
            };
            Some(Variable { name: name.into(), kind, place: Some(place) })
        };
        let node = parse::parse(text, &variable, &|_| Some("r".into())).ok()?;
        node.evaluate(&Counting).map(Value::is_true)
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
            "a + 1",
            "1 << 32",
            "(int)1e10",
            "",
            &deep,
        ] {
            assert_eq!(holds(text), None, "{text}");
        }
    }
}
