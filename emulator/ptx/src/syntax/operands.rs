//! Parses operands and constant expressions.

use super::lexer::Token;
use super::parser::{Parsed, Parser};
use super::{Number, Operand};

const MAX_NESTING: u32 = 32;

type Operator = fn(i64, i64) -> Option<i64>;

impl<'a> Parser<'a> {
    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            return Err(self.error("an expression is nested too deeply"));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    pub fn operand(&mut self) -> Parsed<Operand<'a>> {
        let first = self.single_operand()?;
        Ok(if self.eat(b'|')? { Operand::Pair(vec![first, self.single_operand()?]) } else { first })
    }

    fn single_operand(&mut self) -> Parsed<Operand<'a>> {
        let next = if let Token::Mark(b'!' | b'-' | b'(') = self.token { self.peek()? } else { Token::End };
        Ok(match (self.token, next) {
            (Token::Word("WARP_SZ"), _) => Operand::Number(self.number()?),
            (Token::Word(_), _) => {
                let name = self.word()?;
                if self.eat(b'[')? && (self.integer()? != 0 || !self.eat(b']')?) {
                    return Err(self.error("of an array's elements, only the first can be named"));
                }
                Operand::Name(name, self.offset()?)
            }
            (Token::Mark(b'!'), Token::Word(name)) => {
                self.advance().and(self.advance()).map(|_| Operand::Not(name))?
            }
            (Token::Mark(b'-'), Token::Word(name)) => {
                self.advance().and(self.advance()).map(|_| Operand::Negated(name))?
            }
            (Token::Mark(b'['), _) => Operand::Address(self.enclosed(b']')?),
            (Token::Mark(b'{'), _) => Operand::Vector(self.enclosed(b'}')?),
            (Token::Mark(b'('), Token::Word(_) | Token::Mark(b')')) => Operand::List(self.enclosed(b')')?),
            _ => Operand::Number(self.number()?),
        })
    }

    fn enclosed(&mut self, close: u8) -> Parsed<Vec<Operand<'a>>> {
        self.advance()?;
        if self.eat(close)? {
            return Ok(Vec::new());
        }
        let items = self.nested(|parser| parser.separated(Self::operand))?;
        self.expect(close).map(|()| items)
    }

    /// The `+ 4` or `- 4` after a name, or 0.
    pub fn offset(&mut self) -> Parsed<i64> {
        Ok(if let Token::Mark(b'+' | b'-') = self.token { self.integer()? as i64 } else { 0 })
    }

    pub fn number(&mut self) -> Parsed<Number> {
        let negated = self.token == Token::Mark(b'-');
        let number = match if negated { self.peek()? } else { self.token } {
            Token::Single(bits) => Number::Single(bits ^ u32::from(negated) << 31),
            Token::Double(value) => Number::Double(if negated { -value } else { value }),
            _ => return self.integer().map(Number::Integer),
        };
        self.eat(b'-')?;
        self.advance().map(|_| number)
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        self.binary(0).map(|value| value as u64)
    }

    /// Parses an expression of the operators whose level of precedence is above `floor`.
    fn binary(&mut self, floor: u8) -> Parsed<i64> {
        let mut left = self.nested(Self::unary)?;
        while let Token::Mark(mark) = self.token {
            let (level, apply): (u8, Operator) = match mark {
                b'|' => (1, |a, b| Some(a | b)),
                b'^' => (2, |a, b| Some(a ^ b)),
                b'&' => (3, |a, b| Some(a & b)),
                b'<' => (4, |a, b| Some(a.wrapping_shl(b as u32))),
                b'>' => (4, |a, b| Some(a.wrapping_shr(b as u32))),
                b'+' => (5, |a, b| Some(a.wrapping_add(b))),
                b'-' => (5, |a, b| Some(a.wrapping_sub(b))),
                b'*' => (6, |a, b| Some(a.wrapping_mul(b))),
                b'/' => (6, i64::checked_div),
                b'%' => (6, i64::checked_rem),
                _ => break,
            };
            if level <= floor {
                break;
            }
            self.advance()?;
            if level == 4 {
                self.expect(mark)?;
            }
            left = apply(left, self.binary(level)?)
                .ok_or_else(|| self.error("a constant is divided by zero"))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<i64> {
        match self.token {
            Token::Integer(value) => self.advance().map(|_| value as i64),
            Token::Word("WARP_SZ") => self.advance().map(|_| 32),
            Token::Mark(b'(') => {
                self.advance()?;
                let value = self.binary(0)?;
                self.expect(b')').map(|()| value)
            }
            Token::Mark(mark @ (b'+' | b'-' | b'~' | b'!')) => {
                self.advance()?;
                let value = self.nested(Self::unary)?;
                Ok(match mark {
                    b'+' => value,
                    b'-' => value.wrapping_neg(),
                    b'~' => !value,
                    _ => i64::from(value == 0),
                })
            }
            _ => Err(self.expected("an operand")),
        }
    }
}
