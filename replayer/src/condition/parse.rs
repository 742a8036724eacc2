//! Parses a breakpoint's condition, which is a C expression, into a tree that the server can evaluate.
//!
//! Each name is looked up in the debug info once, here, so testing the condition for a lane only reads memory. An
//! expression that this does not understand is left to the debugger.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Node;
use super::value::{Binary, Outcomes, Rank, Unary, Value};
use rewarp_symbols::{Address, Member, Place, Scalar, Type, Variable};

/// A longer condition is left to the debugger. This also bounds the depth of recursion.
const MOST_TOKENS: usize = 200;

/// Each operator with its precedence.
const OPERATORS: [(&str, u8, Binary); 18] = [
    ("||", 1, Binary::Or),
    ("&&", 2, Binary::And),
    ("|", 3, Binary::BitOr),
    ("^", 4, Binary::BitXor),
    ("&", 5, Binary::BitAnd),
    ("==", 6, Binary::Compare(Outcomes { equal: true, ..Outcomes::NONE })),
    ("!=", 6, Binary::Compare(Outcomes { less: true, equal: false, greater: true, unordered: true })),
    ("<", 7, Binary::Compare(Outcomes { less: true, ..Outcomes::NONE })),
    ("<=", 7, Binary::Compare(Outcomes { less: true, equal: true, ..Outcomes::NONE })),
    (">", 7, Binary::Compare(Outcomes { greater: true, ..Outcomes::NONE })),
    (">=", 7, Binary::Compare(Outcomes { greater: true, equal: true, ..Outcomes::NONE })),
    ("<<", 8, Binary::ShiftLeft),
    (">>", 8, Binary::ShiftRight),
    ("+", 9, Binary::Add),
    ("-", 9, Binary::Subtract),
    ("*", 10, Binary::Multiply),
    ("/", 10, Binary::Divide),
    ("%", 10, Binary::Remainder),
];

/// What a cast may name, with its words joined.
const CASTS: [(&str, Rank); 11] = [
    ("int", Rank::Int),
    ("unsigned", Rank::Unsigned),
    ("unsignedint", Rank::Unsigned),
    ("long", Rank::Long),
    ("longlong", Rank::Long),
    ("unsignedlong", Rank::UnsignedLong),
    ("unsignedlonglong", Rank::UnsignedLong),
    ("size_t", Rank::UnsignedLong),
    ("uint", Rank::Unsigned),
    ("float", Rank::Float),
    ("double", Rank::Double),
];

const FUNCTIONS: [(&str, Unary); 8] = [
    ("sqrt", Unary::Root(None)),
    ("sqrtf", Unary::Root(Some(Rank::Float))),
    ("isnan", Unary::IsNan),
    ("isinf", Unary::IsInfinite),
    ("isfinite", Unary::IsFinite),
    ("abs", Unary::Absolute),
    ("fabs", Unary::Magnitude(Rank::Double)),
    ("fabsf", Unary::Magnitude(Rank::Float)),
];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"0[xX]\w+|\.?\d(?:[eE][+-]|[\w.])*|\w+(?:::\w+)*|\|\||&&|[=!<>]=|<<|>>|->|\+\+|--|\S";
    Regex::new(pattern).expect("the pattern is valid")
});

type Parsed<T> = Result<T, String>;

enum Operand {
    Number(Node),
    /// A pointer's value, and what it points to.
    Pointer(Node, Type),
    /// An object's address, and its type.
    Object(Node, Type),
}

struct Parser<'a> {
    /// The remaining tokens, in reverse order.
    tokens: Vec<&'a str>,
    /// These look up a variable by name, a register's name by DWARF number, and a register that the user has named.
    variable: &'a dyn Fn(&str) -> Option<Variable>,
    register: &'a dyn Fn(u16) -> Option<String>,
    named_register: &'a dyn Fn(&str) -> Option<(String, Scalar)>,
}

pub(super) fn parse(
    text: &str,
    variable: &dyn Fn(&str) -> Option<Variable>,
    register: &dyn Fn(u16) -> Option<String>,
    named_register: &dyn Fn(&str) -> Option<(String, Scalar)>,
) -> Parsed<Node> {
    let mut tokens: Vec<_> = TOKEN.find_iter(text).take(MOST_TOKENS + 1).map(|it| it.as_str()).collect();
    if tokens.len() > MOST_TOKENS {
        return Err("it is too long".into());
    }
    tokens.reverse();
    let mut parser = Parser { tokens, variable, register, named_register };
    let node = parser.expression(0)?.scalar()?;
    parser.tokens.pop().map_or(Ok(node), |token| Err(format!("{token:?} is not supported")))
}

fn address(value: u64) -> Node {
    Node::Constant(Value::whole(Rank::UnsignedLong, value))
}

fn binary(operator: Binary, left: Node, right: Node) -> Node {
    Node::Binary(operator, Box::new([left, right]))
}

impl Operand {
    /// What is at an address, or what the reference there stands for.
    fn object(at: Node, kind: Type) -> Self {
        match kind {
            Type::Reference(to) => Operand::Object(Node::Load(at.into(), Scalar::Unsigned(8)), *to),
            kind => Operand::Object(at, kind),
        }
    }

    /// A number, or a pointer as its address.
    fn scalar(self) -> Parsed<Node> {
        match self.load() {
            Operand::Pointer(node, _) => Ok(node),
            other => other.number(),
        }
    }

    fn address(self) -> Parsed<Self> {
        let Operand::Object(at, kind) = self else { return Err("that has no address".into()) };
        Ok(Operand::Pointer(at, kind))
    }

    fn combine(self, operator: Binary, right: Self) -> Parsed<Self> {
        Ok(match (self.load(), operator) {
            (left @ Operand::Pointer(..), Binary::Add) => left.element(right.number()?)?.address()?,
            (left, Binary::Or | Binary::And | Binary::Compare(_)) => {
                Operand::Number(binary(operator, left.scalar()?, right.scalar()?))
            }
            (left, _) => Operand::Number(binary(operator, left.number()?, right.number()?)),
        })
    }

    /// The operand as a value: a scalar or a pointer is read from memory, and an array decays to a pointer.
    fn load(self) -> Self {
        match self {
            Operand::Object(at, Type::Scalar(scalar)) => Operand::Number(Node::Load(at.into(), scalar)),
            Operand::Object(at, Type::Pointer(to)) => {
                Operand::Pointer(Node::Load(at.into(), Scalar::Unsigned(8)), *to)
            }
            Operand::Object(at, Type::Array(of, _)) => Operand::Pointer(at, *of),
            other => other,
        }
    }

    fn number(self) -> Parsed<Node> {
        match self.load() {
            Operand::Number(node) => Ok(node),
            _ => Err("only numbers can be computed with".into()),
        }
    }

    fn element(self, index: Node) -> Parsed<Self> {
        let Operand::Pointer(start, kind) = self.load() else { return Err("that is not a pointer".into()) };
        let size = kind.size().ok_or("the size of an element is unknown")?;
        Ok(Operand::Object(binary(Binary::Add, start, binary(Binary::Multiply, index, address(size))), kind))
    }

    fn member(self, name: &str) -> Parsed<Self> {
        let Operand::Object(start, Type::Struct { members, .. }) = self else {
            return Err("that has no members".into());
        };
        let member = members.into_iter().find(|member| member.name == name);
        let Some(Member { offset: Some(offset), kind, .. }) = member else {
            return Err(format!("no member {name:?} has a simple place"));
        };
        Ok(Operand::object(binary(Binary::Add, start, address(offset)), kind))
    }
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Parsed<&'a str> {
        self.tokens.pop().ok_or_else(|| "it ends too early".into())
    }

    fn take(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn closed_by(&mut self, close: &str) -> Parsed<Operand> {
        let inner = self.expression(0)?;
        if self.take(close) { Ok(inner) } else { Err(format!("{close:?} is missing")) }
    }

    /// Parses an expression whose operators all have a precedence higher than `above`.
    fn expression(&mut self, above: u8) -> Parsed<Operand> {
        let mut left = self.unary()?;
        while let Some(&(_, precedence, operator)) =
            OPERATORS.iter().find(|(text, precedence, _)| *precedence > above && self.take(text))
        {
            left = left.combine(operator, self.expression(precedence)?)?;
        }
        Ok(left)
    }

    /// Takes the rest of a cast, if one is next.
    fn cast(&mut self) -> Option<Rank> {
        let close = self.tokens.iter().rposition(|&token| token == ")")?;
        let name: String = self.tokens[close + 1..].iter().rev().copied().collect();
        let &(_, rank) = CASTS.iter().find(|it| it.0 == name && (self.variable)(&name).is_none())?;
        self.tokens.truncate(close);
        Some(rank)
    }

    fn unary(&mut self) -> Parsed<Operand> {
        let operator = match self.next()? {
            "!" => return Ok(Operand::Number(Node::Unary(Unary::Not, self.unary()?.scalar()?.into()))),
            "&" => return self.unary()?.address(),
            "-" => Unary::Negate,
            "~" => Unary::Invert,
            "*" => return self.unary()?.element(address(0)),
            "(" if let Some(rank) = self.cast() => Unary::Cast(rank),
            name if let Some(&(_, function)) =
                FUNCTIONS.iter().find(|it| it.0 == name && self.tokens.last() == Some(&"(")) =>
            {
                function
            }
            token => return self.postfix(token),
        };
        Ok(Operand::Number(Node::Unary(operator, self.unary()?.number()?.into())))
    }

    fn postfix(&mut self, token: &str) -> Parsed<Operand> {
        let mut operand = match token {
            "(" => self.closed_by(")")?,
            "$" | "%" => {
                let name = self.next()?;
                let unknown = || format!("there is no register {name:?}; `gpu registers` lists them");
                let (name, scalar) = (self.named_register)(name).ok_or_else(unknown)?;
                Operand::Number(Node::Register(name, scalar))
            }
            "nullptr" | "NULL" => Operand::Number(address(0)),
            "true" | "false" => Operand::Number(Node::Constant((token == "true").into())),
            _ => match literal(token) {
                Some(value) => Operand::Number(Node::Constant(value)),
                None => self.name(token).ok_or_else(|| format!("{token:?} has no simple place here"))?,
            },
        };
        loop {
            if self.take("[") {
                operand = operand.element(self.closed_by("]")?.number()?)?;
            } else if self.take(".") {
                operand = operand.member(self.next()?)?;
            } else if self.take("->") {
                operand = operand.element(address(0))?.member(self.next()?)?;
            } else {
                return Ok(operand);
            }
        }
    }

    fn name(&self, name: &str) -> Option<Operand> {
        let Variable { kind, place, .. } = (self.variable)(name)?;
        let register = |number, scalar| Some(Node::Register((self.register)(number)?, scalar));
        Some(match (place?, kind) {
            (Place::Register(number), Type::Scalar(scalar)) => Operand::Number(register(number, scalar)?),
            (Place::Register(number), Type::Pointer(to)) => {
                Operand::Pointer(register(number, Scalar::Unsigned(8))?, *to)
            }
            (Place::Register(number), Type::Reference(to)) => {
                Operand::Object(register(number, Scalar::Unsigned(8))?, *to)
            }
            (Place::Constant(bits), Type::Scalar(scalar)) => {
                Operand::Number(Node::Constant(Value::from_bits(scalar, bits)))
            }
            (Place::Register(_) | Place::Constant(_), _) => return None,
            (Place::Memory(at), kind) => Operand::object(self.locate(&at)?, kind),
        })
    }

    fn locate(&self, at: &Address) -> Option<Node> {
        Some(match at {
            Address::Constant(value) => address(*value),
            Address::Register(number) => Node::Register((self.register)(*number)?, Scalar::Unsigned(8)),
            Address::Load(at) => Node::Load(self.locate(at)?.into(), Scalar::Unsigned(8)),
            Address::Sum(terms) => binary(Binary::Add, self.locate(&terms[0])?, self.locate(&terms[1])?),
            Address::And(terms) => binary(Binary::BitAnd, self.locate(&terms[0])?, self.locate(&terms[1])?),
        })
    }
}

fn literal(token: &str) -> Option<Value> {
    if !token.starts_with(|it: char| it.is_ascii_digit() || it == '.') {
        return None;
    }
    let token = token.to_lowercase();
    let hexadecimal = token.strip_prefix("0x");
    if hexadecimal.is_none() && token.contains(['.', 'e']) {
        return Some(match token.strip_suffix('f') {
            Some(digits) => Value::real(Rank::Float, digits.parse::<f32>().ok()?.into()),
            None => Value::real(Rank::Double, token.parse().ok()?),
        });
    }
    let radix = if hexadecimal.is_some() {
        16
    } else if token.starts_with('0') {
        8
    } else {
        10
    };
    let value =
        u64::from_str_radix(hexadecimal.unwrap_or(&token).trim_end_matches(['u', 'l']), radix).ok()?;
    // It has the first of the types that its suffix allows in which it fits.
    let ranks: &[Rank] = match (token.contains('u'), token.contains('l')) {
        (false, false) if radix == 10 => &[Rank::Int, Rank::Long, Rank::UnsignedLong],
        (false, false) => &[Rank::Int, Rank::Unsigned, Rank::Long, Rank::UnsignedLong],
        (true, false) => &[Rank::Unsigned, Rank::UnsignedLong],
        (false, true) => &[Rank::Long, Rank::UnsignedLong],
        (true, true) => &[Rank::UnsignedLong],
    };
    ranks.iter().map(|&rank| Value::whole(rank, value)).find(|it| it.integer() == Some(value.into()))
}
