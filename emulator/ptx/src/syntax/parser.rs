//! Parses a unit's directives, functions and statements.

use rewarp_schema::Dim3;

use super::lexer::{Lexer, Token};
use super::{
    Demands, Function, Instruction, Linkage, Location, Point, Reference, Section, Statement, SyntaxError,
    Unit, outline,
};
use crate::types::Space;

pub type Parsed<T> = Result<T, SyntaxError>;

pub struct Parser<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub depth: u32,
    bodies: Bodies,
}

/// How much of each function's body is kept. All of it is read either way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bodies {
    Whole,
    /// Only what linking needs.
    Outlined,
}

/// Parses a function's body again, from its [`Function::body_start`].
pub fn parse_body(text: &str, start: usize) -> Parsed<Vec<Statement<'_>>> {
    Parser::new(text, start, Bodies::Whole)?.body()
}

/// Parses the unit that runs from `start` to the end of `text`.
pub fn parse(text: &str, start: usize, bodies: Bodies) -> Parsed<Unit<'_>> {
    let mut parser = Parser::new(text, start, bodies)?;
    if parser.token != Token::Directive("version") {
        return Err(parser.expected("`.version`"));
    }
    let mut unit = Unit::default();
    while parser.token != Token::End {
        parser.item(&mut unit)?;
    }
    Ok(unit)
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, start: usize, bodies: Bodies) -> Parsed<Self> {
        let mut parser = Parser { lexer: Lexer::new(text, start), token: Token::End, depth: 0, bodies };
        parser.advance()?;
        Ok(parser)
    }

    pub fn advance(&mut self) -> Parsed<Token<'a>> {
        Ok(std::mem::replace(&mut self.token, self.lexer.next()?))
    }

    /// The token after the current one.
    pub fn peek(&self) -> Parsed<Token<'a>> {
        self.lexer.clone().next()
    }

    pub fn error(&self, message: &str) -> SyntaxError {
        self.lexer.error(message)
    }

    pub fn expected(&self, what: &str) -> SyntaxError {
        let found = match self.token {
            Token::Word(word) => format!("`{word}`"),
            Token::Directive(word) => format!("`.{word}`"),
            Token::Mark(mark) => format!("`{}`", mark as char),
            Token::Text(_) => "a string".into(),
            Token::End => "the end".into(),
            _ => "a number".into(),
        };
        self.lexer.error(format!("expected {what}, found {found}"))
    }

    pub fn eat(&mut self, mark: u8) -> Parsed<bool> {
        Ok(self.token == Token::Mark(mark) && self.advance().map(|_| true)?)
    }

    pub fn expect(&mut self, mark: u8) -> Parsed<()> {
        if self.eat(mark)? { Ok(()) } else { Err(self.expected(&format!("`{}`", mark as char))) }
    }

    pub fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = self.token else { return Err(self.expected("a name")) };
        self.advance().map(|_| word)
    }

    pub fn count(&mut self) -> Parsed<u32> {
        let Token::Integer(value @ ..=0xffff_ffff) = self.token else {
            return Err(self.expected("a 32-bit number"));
        };
        self.advance().map(|_| value as u32)
    }

    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        // Most instructions have no more operands.
        let mut items = Vec::with_capacity(4);
        items.push(item(self)?);
        while self.eat(b',')? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn skip_past(&mut self, mark: u8) -> Parsed<()> {
        while self.token != Token::Mark(mark) && self.token != Token::End {
            self.advance()?;
        }
        self.expect(mark)
    }

    fn item(&mut self, unit: &mut Unit<'a>) -> Parsed<()> {
        let linkage = match self.token {
            Token::Directive("visible") => Linkage::Visible,
            Token::Directive("weak" | "common") => Linkage::Weak,
            Token::Directive("extern") => Linkage::External,
            _ => Linkage::Internal,
        };
        if linkage != Linkage::Internal {
            self.advance()?;
        }
        let Token::Directive(directive) = self.token else {
            return self.expect(b';').map_err(|_| self.expected("a directive"));
        };
        if Space::named(directive).is_some() {
            unit.variables.extend(self.declarations(linkage)?);
            return Ok(());
        }
        self.advance()?;
        match directive {
            "version" => {
                if let Token::Double(version) = self.token {
                    unit.version = version;
                }
                self.separated(Self::advance)?;
            }
            "target" => self.target(unit)?,
            "address_size" if self.count()? == 64 => {}
            "address_size" => return Err(self.error("addresses must have 64 bits: build with -m64")),
            "file" => unit.files.push(self.file()?),
            "entry" | "func" => unit.functions.push(self.function(linkage, directive == "entry")?),
            "section" => self.section(&mut unit.sections)?,
            // By the specification, no pragma changes what code means.
            "pragma" => self.skip_past(b';')?,
            "alias" => {
                let alias = self.word()?;
                self.expect(b',')?;
                unit.aliases.push((alias, self.word()?));
            }
            _ => return Err(self.error(&format!("unknown directive `.{directive}`"))),
        }
        Ok(())
    }

    fn target(&mut self, unit: &mut Unit<'a>) -> Parsed<()> {
        for word in self.separated(Self::word)? {
            match word {
                "texmode_independent" => unit.is_opencl = true,
                "texmode_unified" | "debug" => {}
                _ if let Some(number) = word.strip_prefix("sm_").or(word.strip_prefix("compute_")) => {
                    const VOLTA: u32 = 70;
                    unit.is_for_lockstep = number.parse::<u32>().is_ok_and(|it| it < VOLTA);
                }
                _ => return Err(self.error(&format!("the software device lacks the target `{word}`"))),
            }
        }
        Ok(())
    }

    fn file(&mut self) -> Parsed<(u32, String)> {
        let number = self.count()?;
        let mut path = std::path::PathBuf::new();
        while let Token::Text(part) = self.token {
            path.push(unescape(part));
            self.advance()?;
        }
        while self.eat(b',')? {
            self.advance()?;
        }
        Ok((number, path.to_string_lossy().into_owned()))
    }

    fn function(&mut self, linkage: Linkage, is_kernel: bool) -> Parsed<Function<'a>> {
        let results = self.parameters()?;
        let name = self.word()?;
        let parameters = self.parameters()?;
        let demands = self.demands()?;
        let body_start = self.lexer.start + 1;
        let mut body = if self.eat(b'{')? { Some(self.body()?) } else { None };
        let length = body.as_deref().map_or(0, outline::length);
        if let (Bodies::Outlined, Some(body)) = (self.bodies, &mut body) {
            body.retain(outline::concerns_linking);
            body.shrink_to_fit();
        }
        Ok(Function { name, linkage, is_kernel, results, parameters, demands, body, body_start, length })
    }

    /// The directives between a function's parameters and its body.
    fn demands(&mut self) -> Parsed<Demands> {
        let mut demands = Demands::default();
        while let Token::Directive(directive) = self.token {
            self.advance()?;
            if directive == "pragma" {
                self.skip_past(b';')?;
                continue;
            }
            let numbers =
                if let Token::Integer(_) = self.token { self.separated(Self::count)? } else { Vec::new() };
            let axis = |index: usize| numbers.get(index).copied().unwrap_or(1);
            let size = Dim3 { x: axis(0), y: axis(1), z: axis(2) };
            let product = numbers.iter().copied().fold(1, u32::saturating_mul);
            match directive {
                "maxntid" => demands.max_threads = Some(product),
                "reqntid" => {
                    demands.max_threads = Some(product);
                    demands.block = Some(size);
                }
                "reqnctapercluster" if product == 0 => return Err(self.error("a cluster has no blocks")),
                "reqnctapercluster" => {
                    demands.cluster = Some(size);
                    demands.is_explicit_cluster = true;
                }
                "explicitcluster" => demands.is_explicit_cluster = true,
                "maxclusterrank" => demands.max_cluster_blocks = Some(product),
                // These only guide the assembler.
                "maxnreg"
                | "minnctapersm"
                | "maxnctapersm"
                | "noreturn"
                | "abi_preserve"
                | "abi_preserve_control" => {}
                _ => demands.unsupported = Some(directive.into()),
            }
        }
        Ok(demands)
    }

    fn body(&mut self) -> Parsed<Vec<Statement<'a>>> {
        let mut body = Vec::new();
        let mut depth = 0_usize;
        loop {
            match self.token {
                Token::Mark(b'}') if depth == 0 => return self.advance().map(|_| body),
                Token::Mark(mark @ (b'{' | b'}')) => {
                    self.advance()?;
                    depth = if mark == b'{' { depth + 1 } else { depth - 1 };
                    body.push(if mark == b'{' { Statement::Open } else { Statement::Close });
                }
                Token::Mark(b';') | Token::Directive("pragma") => self.skip_past(b';')?,
                Token::Directive("loc") => body.push(Statement::Location(self.location()?)),
                Token::Directive(_) => {
                    let declared = self.declarations(Linkage::Internal)?;
                    body.extend(declared.into_iter().map(|it| Statement::Declare(Box::new(it))));
                }
                _ => body.extend(self.label_or_instruction()?),
            }
        }
    }

    fn label_or_instruction(&mut self) -> Parsed<Option<Statement<'a>>> {
        let start = self.lexer.start;
        let mut guard = None;
        if self.eat(b'@')? {
            let negated = self.eat(b'!')?;
            guard = Some((self.word()?, negated));
        }
        let opcode_start = self.lexer.start;
        let mut opcode = self.word()?;
        if self.eat(b':')? {
            return Ok(match self.token {
                Token::Directive("callprototype" | "calltargets") => self.skip_past(b';').map(|()| None)?,
                Token::Directive("branchtargets") => {
                    self.advance()?;
                    Some(Statement::BranchTargets(opcode, self.separated(Self::word)?))
                }
                _ => Some(Statement::Label(opcode)),
            });
        }
        while let Token::Directive(_) = self.token {
            opcode = self.lexer.since(opcode_start);
            self.advance()?;
        }
        let operands =
            if self.token == Token::Mark(b';') { Vec::new() } else { self.separated(Self::operand)? };
        let span = start..self.lexer.start;
        self.expect(b';')?;
        Ok(Some(Statement::Instruction(Instruction { guard, opcode, opcode_start, operands, span })))
    }

    fn point(&mut self) -> Parsed<Point> {
        Ok(Point { file: self.count()?, line: self.count()?, column: self.count()? })
    }

    fn location(&mut self) -> Parsed<Location<'a>> {
        self.advance()?;
        let point = self.point()?;
        if !self.eat(b',')? {
            return Ok(Location { point, inlined: None });
        }
        self.word()?;
        let name = self.symbol()?;
        let offset = self.offset()?;
        self.expect(b',')?;
        self.word()?;
        Ok(Location { point, inlined: Some((name, offset, self.point()?)) })
    }

    /// A label, or a section's name.
    fn symbol(&mut self) -> Parsed<&'a str> {
        let (Token::Word(name) | Token::Directive(name)) = self.token else {
            return Err(self.expected("a label"));
        };
        self.advance().map(|_| name)
    }

    fn section(&mut self, sections: &mut Vec<Section<'a>>) -> Parsed<()> {
        let name = self.symbol()?;
        let index = sections.iter().position(|section| section.name == name).unwrap_or_else(|| {
            sections.push(Section { name, ..Section::default() });
            sections.len() - 1
        });
        let section = &mut sections[index];
        self.expect(b'{')?;
        while !self.eat(b'}')? {
            let size = match self.token {
                Token::Directive("b8") => 1,
                Token::Directive("b16") => 2,
                Token::Directive("b32") => 4,
                Token::Directive("b64") => 8,
                _ => {
                    section.labels.insert(self.word()?, section.bytes.len());
                    self.expect(b':')?;
                    continue;
                }
            };
            self.advance()?;
            self.separated(|parser| parser.datum(section, size))?;
        }
        Ok(())
    }

    fn datum(&mut self, section: &mut Section<'a>, size: usize) -> Parsed<()> {
        let value = if let Token::Word(_) | Token::Directive(_) = self.token {
            let name = self.symbol()?;
            let is_difference = self.token == Token::Mark(b'-') && matches!(self.peek()?, Token::Word(_));
            let minus =
                if is_difference { self.advance().and_then(|_| self.word()).map(Some)? } else { None };
            section.references.push(Reference { offset: section.bytes.len(), size, name, minus });
            self.offset()? as u64
        } else {
            self.integer()?
        };
        section.bytes.extend_from_slice(&value.to_le_bytes()[..size]);
        Ok(())
    }
}

/// Undoes the backslash and octal escapes of a path.
fn unescape(text: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
