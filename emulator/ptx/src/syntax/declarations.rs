//! Parses variables, parameters and their initialisers.

use super::lexer::Token;
use super::parser::{Parsed, Parser};
use super::{Declaration, Initial, Linkage, Number};
use crate::types::{Space, Type};

const MAX_VARIABLE_BYTES: u64 = 1 << 40;
const MAX_PADDING: u64 = 1 << 24;

impl<'a> Parser<'a> {
    /// `.reg .b32 a, b<4>;`
    pub fn declarations(&mut self, linkage: Linkage) -> Parsed<Vec<Declaration<'a>>> {
        let head = self.head(linkage)?;
        let all = self.separated(|parser| parser.declarator(head.clone()))?;
        self.expect(b';').map(|()| all)
    }

    /// An optional list in parentheses.
    pub fn parameters(&mut self) -> Parsed<Vec<Declaration<'a>>> {
        if !self.eat(b'(')? || self.eat(b')')? {
            return Ok(Vec::new());
        }
        let all =
            self.separated(|parser| parser.head(Linkage::Internal).and_then(|it| parser.declarator(it)))?;
        self.expect(b')').map(|()| all)
    }

    /// The directives that come before a declaration's names, such as its space and type. The name is left empty.
    fn head(&mut self, linkage: Linkage) -> Parsed<Declaration<'a>> {
        let mut space = None;
        let mut ty = None;
        let mut vector = 1;
        let mut align = None;
        let mut is_pointer = false;
        let mut points_to_shared = false;
        while let Token::Directive(word) = self.token {
            self.advance()?;
            match word {
                "align" => {
                    let value = self.count()?;
                    if !value.is_power_of_two() {
                        return Err(self.error("an alignment must be a power of two"));
                    }
                    // After `.ptr`, it is the alignment of what the parameter points to.
                    if !is_pointer {
                        align = Some(u64::from(value));
                    }
                }
                "v2" => vector = 2,
                "v4" => vector = 4,
                "ptr" => is_pointer = true,
                "attribute" => self.attribute()?,
                "texref" | "samplerref" | "surfref" => ty = Some(Type::B64),
                _ => match (Space::named(word), Type::named(word)) {
                    (Some(found), _) if is_pointer => points_to_shared = found == Space::Shared,
                    (Some(found), _) => space = Some(found),
                    (_, Some(found)) => ty = Some(found),
                    _ => return Err(self.error(&format!("unknown directive `.{word}`"))),
                },
            }
        }
        let (Some(space), Some(ty)) = (space, ty) else {
            return Err(self.expected("a state space and a type"));
        };
        let size = u64::from(ty.bytes() * vector);
        Ok(Declaration {
            name: "",
            linkage,
            space,
            ty,
            vector,
            align: align.unwrap_or(size),
            size,
            family: None,
            points_to_shared,
            initial: Vec::new(),
        })
    }

    /// Parses `.attribute(.managed)`, and ignores it. To a kernel such a variable is like any other.
    fn attribute(&mut self) -> Parsed<()> {
        self.expect(b'(')?;
        match self.token {
            Token::Directive("managed") => self.advance()?,
            Token::Directive(other) => {
                return Err(self.error(&format!("the software device lacks the attribute `.{other}`")));
            }
            _ => return Err(self.expected("an attribute")),
        };
        self.expect(b')')
    }

    fn declarator(&mut self, mut it: Declaration<'a>) -> Parsed<Declaration<'a>> {
        it.name = self.word()?;
        if self.eat(b'<')? {
            it.family = Some(self.count()?);
            self.expect(b'>')?;
        }
        let mut lengths = Vec::new();
        while self.eat(b'[')? {
            lengths.push(if self.token == Token::Mark(b']') { 0 } else { self.integer()? });
            self.expect(b']')?;
        }
        it.size = lengths.iter().fold(it.size, |size, &length| size.saturating_mul(length));
        if self.eat(b'=')? {
            if it.vector > 1 {
                lengths.push(it.vector.into());
            }
            self.initialiser(&mut it.initial, &lengths)?;
            it.size = it.size.max(it.initial.len() as u64 * u64::from(it.ty.bytes()));
        }
        if it.size > MAX_VARIABLE_BYTES {
            return Err(self.error(&format!("`{}` is larger than 1 TiB", it.name)));
        }
        Ok(it)
    }

    /// `lengths` are the dimensions of the array that begins here.
    fn initialiser(&mut self, into: &mut Vec<Initial<'a>>, lengths: &[u64]) -> Parsed<()> {
        if !self.eat(b'{')? {
            return self.element().map(|element| into.push(element));
        }
        let inner = lengths.get(1..).unwrap_or_default();
        let stride = inner.iter().fold(1_u64, |product, &length| product.saturating_mul(length));
        let start = into.len();
        while !self.eat(b'}')? {
            let padded = ((into.len() - start) as u64).checked_next_multiple_of(stride).unwrap_or(0);
            if self.token == Token::Mark(b'{') && start as u64 + padded > into.len() as u64 {
                if start as u64 + padded > MAX_PADDING {
                    return Err(self.error("a partial initialiser is too large"));
                }
                into.resize(start + padded as usize, Initial::Number(Number::Integer(0)));
            }
            self.nested(|parser| parser.initialiser(into, inner))?;
            self.eat(b',')?;
        }
        Ok(())
    }

    fn element(&mut self) -> Parsed<Initial<'a>> {
        match self.token {
            Token::Word(_) => self.address(None),
            Token::Integer(mask) if self.peek()? == Token::Mark(b'(') => {
                self.advance().and(self.advance())?;
                let byte = mask.trailing_zeros() / 8 % 8;
                let element = match self.token {
                    Token::Word(_) => self.address(Some(byte))?,
                    _ => Initial::Number(Number::Integer(self.integer()? >> (8 * byte) & 0xff)),
                };
                self.expect(b')').map(|()| element)
            }
            _ => self.number().map(Initial::Number),
        }
    }

    fn address(&mut self, byte: Option<u32>) -> Parsed<Initial<'a>> {
        let mut name = self.word()?;
        if name == "generic" && self.eat(b'(')? {
            name = self.word()?;
            self.expect(b')')?;
        }
        Ok(Initial::Address { name, offset: self.offset()?, byte })
    }
}
