//! Cuts C++ source into its top-level declarations and macros, without preprocessing or parsing it.
//!
//! Where in doubt, it makes a declaration larger, or lets it declare more names.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_lite::Regex;

/// A comment, a directive with its continuation lines, a literal, a word, or one sign.
const TOKEN: &str =
    r#"//.*|/\*(?s:.*?)\*/|#(?:\\\r?\n|.)*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\d[\w']*|\w+|\S"#;
/// Outside all brackets, a name that is followed by one of these may be declared there.
const AFTER_DECLARED_NAME: [&str; 7] = ["(", "{", "[", ";", "=", ",", ":"];
/// These words are followed by brackets as a function's name is, but they declare nothing.
const ATTRIBUTES: [&str; 4] = ["__launch_bounds__", "__attribute__", "__align__", "alignas"];

pub struct Declaration {
    pub lines: RangeInclusive<u32>,
    pub declares: Vec<String>,
    pub mentions: Vec<String>,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    line: u32,
}

impl Token<'_> {
    fn is_name(self) -> bool {
        self.text.starts_with(|it: char| it.is_alphabetic() || it == '_')
    }
}

/// Cuts `text` into tokens, and leaves out comments.
fn tokens(text: &str, first_line: u32) -> Vec<Token<'_>> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(TOKEN).expect("the pattern is valid"));
    let mut all = Vec::new();
    let mut line = first_line;
    let mut counted = 0;
    for found in PATTERN.find_iter(text) {
        line += text[counted..found.start()].matches('\n').count() as u32;
        counted = found.start();
        if !found.as_str().starts_with("//") && !found.as_str().starts_with("/*") {
            all.push(Token { text: found.as_str(), line });
        }
    }
    all
}

pub fn split(text: &str) -> Vec<Declaration> {
    let (directives, code): (Vec<_>, Vec<_>) =
        tokens(text, 1).into_iter().partition(|it| it.text.starts_with('#'));
    let mut all: Vec<_> = directives.into_iter().filter_map(macro_of).collect();
    let count = |sign| code.iter().filter(|it| it.text == sign).count();
    // The branches of an `#if` may each open or close a brace.
    if count("{") != count("}") {
        all.extend(declaration_of(&code));
        return all;
    }
    let mut start = 0;
    let mut depth = 0_u32;
    for (at, token) in code.iter().enumerate() {
        let ends = match token.text {
            "{" if depth == 0 && opens_scope(&code[start..at]) => true,
            "{" => {
                depth += 1;
                false
            }
            "}" => {
                depth = depth.saturating_sub(1);
                // The name of a type or a variable may follow, as in `typedef struct { ... } Name;`.
                depth == 0 && code.get(at + 2).is_none_or(|it| it.text != ";")
            }
            ";" => depth == 0,
            _ => false,
        };
        if ends {
            all.extend(declaration_of(&code[start..=at]));
            start = at + 1;
        }
    }
    all.extend(declaration_of(&code[start..]));
    all
}

/// Whether the brace after these tokens is that of a namespace or of `extern "C"`.
fn opens_scope(head: &[Token<'_>]) -> bool {
    head.iter().any(|it| it.text == "namespace") || head.last().is_some_and(|it| it.text.starts_with('"'))
}

fn names(tokens: &[Token<'_>]) -> Vec<String> {
    tokens.iter().filter(|it| it.is_name()).map(|it| it.text.to_owned()).collect()
}

fn macro_of(directive: Token<'_>) -> Option<Declaration> {
    let words = tokens(&directive.text[1..], directive.line);
    let [Token { text: "define", .. }, name, body @ ..] = &words[..] else { return None };
    let last_line = words.last()?.line;
    Some(Declaration {
        lines: directive.line..=last_line,
        declares: vec![name.text.into()],
        mentions: names(body),
    })
}

fn declaration_of(tokens: &[Token<'_>]) -> Option<Declaration> {
    let mut declares = Vec::new();
    let mut depth = 0_u32;
    for &[token, next] in tokens.array_windows() {
        match token.text {
            "(" | "{" => depth += 1,
            ")" | "}" => depth = depth.saturating_sub(1),
            name if depth == 0
                && token.is_name()
                && AFTER_DECLARED_NAME.contains(&next.text)
                && !ATTRIBUTES.contains(&name) =>
            {
                declares.push(name.to_owned())
            }
            _ => {}
        }
    }
    Some(Declaration { lines: tokens.first()?.line..=tokens.last()?.line, declares, mentions: names(tokens) })
}
