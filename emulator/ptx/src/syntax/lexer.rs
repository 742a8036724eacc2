//! Cuts PTX text into tokens.

use super::SyntaxError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A name or an opcode, with any dots inside it.
    Word(&'a str),
    /// A word that begins with a dot, without the dot.
    Directive(&'a str),
    Integer(u64),
    Single(u32),
    Double(f64),
    Text(&'a str),
    Mark(u8),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// Where the last token began.
    pub start: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Lexer { text, at, start: at }
    }

    pub fn error(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError::at(self.text, self.start, message)
    }

    /// The text from `start` to the end of the last token.
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn skip_while(&mut self, test: impl Fn(u8) -> bool) {
        while self.at < self.text.len() && test(self.byte(0)) {
            self.at += 1;
        }
    }

    fn skip_blanks(&mut self) {
        loop {
            self.skip_while(|byte| byte.is_ascii_whitespace());
            match (self.byte(0), self.byte(1)) {
                (b'/', b'/') => self.skip_while(|byte| byte != b'\n'),
                (b'/', b'*') => {
                    let end = self.text[self.at + 2..].find("*/");
                    self.at = end.map_or(self.text.len(), |end| self.at + end + 4);
                }
                _ => return,
            }
        }
    }

    pub fn next(&mut self) -> Result<Token<'a>, SyntaxError> {
        self.skip_blanks();
        self.start = self.at;
        if self.at >= self.text.len() {
            return Ok(Token::End);
        }
        match self.byte(0) {
            b'0'..=b'9' => self.number(),
            b'.' if self.byte(1).is_ascii_digit() => self.number(),
            b'.' if is_word(self.byte(1)) => {
                self.at += 1;
                self.word(false);
                Ok(Token::Directive(&self.text[self.start + 1..self.at]))
            }
            b'"' => self.string(),
            byte if is_word(byte) || byte == b'%' && is_word(self.byte(1)) => {
                self.at += 1;
                self.word(true);
                Ok(Token::Word(&self.text[self.start..self.at]))
            }
            byte if byte.is_ascii_punctuation() => {
                self.at += 1;
                Ok(Token::Mark(byte))
            }
            byte => Err(self.error(format!("unexpected byte {byte:#04x}"))),
        }
    }

    fn word(&mut self, dots: bool) {
        loop {
            self.skip_while(is_word);
            match (self.byte(0), self.byte(1)) {
                (b':', b':') => self.at += 2,
                (b'.', next) if dots && is_word(next) => self.at += 1,
                _ => return,
            }
        }
    }

    fn string(&mut self) -> Result<Token<'a>, SyntaxError> {
        self.at += 1;
        while self.byte(0) != b'"' {
            if self.at >= self.text.len() {
                return Err(self.error("a string never ends"));
            }
            self.at += if self.byte(0) == b'\\' { 2 } else { 1 };
        }
        self.at += 1;
        Ok(Token::Text(&self.text[self.start + 1..self.at - 1]))
    }

    fn number(&mut self) -> Result<Token<'a>, SyntaxError> {
        let based = self.byte(0) == b'0' && b"xXfFdDbB".contains(&self.byte(1));
        self.skip_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        let after_exponent = matches!(self.text.as_bytes()[self.at - 1], b'e' | b'E');
        if !based && after_exponent && matches!(self.byte(0), b'+' | b'-') {
            self.at += 1;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
        let text = &self.text[self.start..self.at];
        let whole = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
        let token = match text.as_bytes() {
            [b'0', b'x' | b'X', ..] => whole(&text[2..], 16).map(Token::Integer),
            [b'0', b'b' | b'B', ..] => whole(&text[2..], 2).map(Token::Integer),
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Token::Single),
            [b'0', b'd' | b'D', ..] => whole(&text[2..], 16).map(f64::from_bits).map(Token::Double),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Token::Double),
            [b'0', ..] => whole(text, 8).map(Token::Integer),
            _ => whole(text, 10).map(Token::Integer),
        };
        token.ok_or_else(|| self.error(format!("`{text}` is not a number")))
    }
}
