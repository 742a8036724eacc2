//! Tells which parts of what a program has read look like secrets, as in a token's file, `.netrc` or `.env`.
//!
//! A program also reads source code and manuals, which are full of made-up passwords. So the rules here are stricter
//! than those of `recognize.rs`: a line must have the form that a file of credentials gives it.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex_lite::Regex;

use super::recognize::{Recognized, is_secret, regex, tokens_in};

/// A longer read is not of a file of credentials.
pub const LONGEST_READ: u64 = 32 << 10;

/// A line is searched for tokens only if it has one of these.
const TOKEN_MARKERS: &[&str] = &[
    "AIza",
    "AKIA",
    "ASIA",
    "dckr_pat_",
    "eyJ",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glcbt-",
    "gldt-",
    "glpat-",
    "glptt-",
    "glrt-",
    "hf_",
    "hooks",
    "k_live_",
    "k_test_",
    "npm_",
    "nvapi-",
    "pypi-",
    "sk-",
    "wandb_v1_",
    "xai-",
    "xapp-",
    "xox",
    "ya29.",
];
const PRIVATE_KEY: &str = "PRIVATE KEY-----";

/// A kind of line in a file of credentials.
struct Form {
    label: &'static str,
    /// Only a line that has this text is tried.
    marker: &'static str,
    /// Its first group is the secret.
    pattern: &'static str,
}

const NETRC: &str = "a password of .netrc";
const FORMS: &[Form] = &[
    Form {
        label: NETRC,
        marker: "password",
        pattern: r"^\s*(?:(?:machine|login|default)\b.*\s)?password\s+(\S+)\s*$",
    },
    Form {
        label: "an AWS key",
        marker: "aws_s",
        pattern: r"^aws_(?:secret_access_key|session_token)\s*=\s*(\S{20,})\s*$",
    },
    Form { label: "a registry's token", marker: "_authToken", pattern: r"^\S*_authToken=([^\s$]{8,})\s*$" },
    Form { label: "a registry's password", marker: "\"auth\"", pattern: r#""auth"\s*:\s*"([\w+/=]{12,})""# },
    Form { label: "a key", marker: "\"key\"", pattern: r#""key"\s*:\s*"([0-9a-f]{32})""# },
    Form {
        label: "a client's secret",
        marker: "\"client_secret\"",
        pattern: r#""client_secret"\s*:\s*"([^"]{20,})""#,
    },
    Form {
        label: "a refresh token",
        marker: "\"refresh_token\"",
        pattern: r#""refresh_token"\s*:\s*"([^"]{20,})""#,
    },
    Form { label: "a password in a URL", marker: "@", pattern: r"^https?://[^/\s:@]+:([^/\s]+)@\S+\s*$" },
];

static TOKEN_MARKER: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(TOKEN_MARKERS).expect("they are few"));
static FORM_PATTERNS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| FORMS.iter().map(|form| regex(form.pattern)).collect());
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^(?:export )?([A-Z][A-Z0-9_]*)=["']?([^\s"'$`(]+)["']?\s*$"#));

/// The secrets in the bytes of one read.
pub fn secrets_read(bytes: &[u8]) -> Vec<Recognized> {
    let Ok(text) = str::from_utf8(bytes) else { return Vec::new() };
    let is_manual =
        text.lines().any(|line| line.starts_with("Metadata-Version: ") || line.starts_with("```"));
    if is_manual {
        return Vec::new();
    }
    let mut found = Vec::new();
    if text.contains(PRIVATE_KEY) {
        found.extend(tokens_in(text));
    }
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        found.extend(secrets_in_line(line).into_iter().map(|it| it.moved_by(start)));
        start += line.len();
    }
    let is_netrc = text.lines().any(|line| line.starts_with("machine ") || line.starts_with("default"));
    found.retain(|secret| is_netrc || secret.label != NETRC);
    found
}

fn secrets_in_line(line: &str) -> Vec<Recognized> {
    let mut found = Vec::new();
    // A wheel's list of files has hashes, in which any shape can turn up.
    if TOKEN_MARKER.is_match(line) && !line.contains(",sha256=") {
        found = tokens_in(line);
        found.retain(|token| !is_made_up(&line[token.value.clone()]));
    }
    for (form, pattern) in FORMS.iter().zip(FORM_PATTERNS.iter()) {
        if line.contains(form.marker)
            && let Some(value) = pattern.captures(line).and_then(|parts| parts.get(1))
        {
            found.push(Recognized { label: form.label.into(), context_start: 0, value: value.range() });
        }
    }
    found.extend(secret_variable(line));
    found
}

fn secret_variable(line: &str) -> Option<Recognized> {
    let begins_as_one =
        line.starts_with(|first: char| first.is_ascii_uppercase()) || line.starts_with("export ");
    if !begins_as_one || !line.contains('=') {
        return None;
    }
    let parts = VARIABLE.captures(line)?;
    let name = parts.get(1)?;
    let value = parts.get(2)?;
    // Scripts have settings such as `METRIC_KEY=accuracy`.
    let is_setting =
        !is_secret(name.as_str(), b"x") && !value.as_str().contains(|it: char| it.is_ascii_digit());
    if is_setting || !is_secret(name.as_str(), value.as_str().as_bytes()) {
        return None;
    }
    Some(Recognized { label: name.as_str().into(), context_start: name.start(), value: value.range() })
}

/// Manuals show tokens such as `hf_xxxx`, and names such as `sk-estimator-label` only have a token's shape.
fn is_made_up(token: &str) -> bool {
    let is_words = !token.contains(|letter: char| letter.is_ascii_uppercase() || letter.is_ascii_digit());
    is_words || token.contains("EXAMPLE") || token.contains("XXXX")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(text: &str) -> Vec<&str> {
        secrets_read(text.as_bytes()).into_iter().map(|found| &text[found.value]).collect()
    }

    #[test]
    fn files_of_credentials_are_known() {
        let token = format!("hf_{}", "aB3".repeat(11));
        assert_eq!(secrets(&token), [&token]);
        assert_eq!(secrets("machine a.org\n  login me\n  password s3same\n"), ["s3same"]);
        assert_eq!(secrets("machine a.org login me password s3same"), ["s3same"]);
        assert_eq!(secrets("DEBUG=1\r\nexport DB_PASSWORD='s3same'\r\n"), ["s3same"]);
        assert_eq!(secrets("https://me:s3same@example.org\n"), ["s3same"]);
    }

    #[test]
    fn code_and_manuals_hold_no_secrets() {
        for text in [
            "    password = None\n    password: str\n",
            "# Give https://user:password@host as the address.\n",
            "TOKEN=$(cat file)\nKEY_LENGTH=32\nMETRIC_KEY=accuracy\n",
            "        password (str):\n",
            "key = 'AKIAIOSFODNN7EXAMPLE'\n",
            ".sk-toggleable-content-label { color: black }\n",
        ] {
            assert_eq!(secrets(text), [""; 0], "{text}");
        }
    }
}
