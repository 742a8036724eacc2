//! Splits a command into words. A Python expression stays one word, with its own quotes and spaces.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Splits as a shell would, but moves a Python expression to the end, after `--`. Returns `None` if a quotation is not
/// closed.
pub fn split(line: &str) -> Option<Vec<String>> {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        let option = r#"(?:--(?:save|shape|type|operand)(?:=|\s+)(?:"[^"]*"|'[^']*'|\S+)|--address|--help)"#;
        let command = r"py\s+(?:print|last|origin)|gpu\s+tensor";
        Regex::new(&format!(r"(?s)^\s*((?:{command})(?:\s+{option})*)(?:\s+(.*?)((?:\s+{option})*))??\s*$"))
            .expect("the pattern is valid")
    });
    let Some(parts) = COMMAND.captures(line) else { return shlex::split(line) };
    let mut words = shlex::split(&parts[1])?;
    if let (Some(expression), Some(options)) = (parts.get(2), parts.get(3)) {
        words.extend(shlex::split(options.as_str())?);
        words.extend(["--".into(), expression.as_str().into()]);
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_one_word() {
        let words = |line| split(line).unwrap().join("|");
        assert_eq!(words(r#"py print -x["a b"] --  1 "#), r#"py|print|--|-x["a b"] --  1"#);
        assert_eq!(
            words("py origin --operand 2 x[1, 2] --address"),
            "py|origin|--operand|2|--address|--|x[1, 2]"
        );
        assert_eq!(words("gpu tensor d['w'] --save 'a b.npy'"), "gpu|tensor|--save|a b.npy|--|d['w']");
        assert_eq!(words("py print --help "), "py|print|--help");
        assert_eq!(words("py bt --all"), "py|bt|--all");
    }
}
