//! Tells which parts of a variable or an argument look like secrets, by a name or by a known token's shape.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

/// As the end of a name, these make a secret of any value.
const PASSWORD_ENDINGS: &[&str] =
    &["MNEMONIC", "PASSCODE", "PASSPHRASE", "PASSWD", "PASSWORD", "SECRET", "SSHPASS"];
/// These do the same as the last of several words. `PWD` alone is the current folder.
const PASSWORD_WORDS: &[&str] = &["PASS", "PW", "PWD"];
/// Anywhere in a name, these make a secret of a value that could be a key.
const KEY_WORDS: &[&str] = &[
    "AUTH",
    "AUTHORIZATION",
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "CREDS",
    "JWT",
    "KEY",
    "KEYS",
    "PASS",
    "PAT",
    "SAS",
];
const KEY_ENDINGS: &[&str] = &["ACCESSKEY", "APIKEY", "PRIVATEKEY", "SECRETKEY", "SECRETS", "TOKEN"];
/// These are common in harmless names, so the value must look random too.
const VAGUE_WORDS: &[&str] = &["PRIVATE", "SALT", "SESSION", "SIG", "SIGNATURE", "TOKENS"];
/// As the last word, these say that the value only describes a secret.
const DESCRIBING_WORDS: &[&str] =
    &["DIR", "ENDPOINT", "FILE", "HOST", "METHOD", "MODE", "NAME", "PATH", "SOCK", "TYPE", "URL", "USER"];
const USER_OPTIONS: &[&str] = &["-u", "--user", "--proxy-user", "--auth"];
const SWITCH_VALUES: &[&str] = &["0", "1", "false", "no", "none", "off", "on", "true", "yes"];

const SHORTEST_KEY: usize = 6;
const SHORTEST_RANDOM: usize = 20;

/// What each kind of token is called, and its shape. The first group is the secret.
const SHAPES: &[(&str, &str)] = &[
    ("a GitHub token", r"\b(gh[oprsu]_[A-Za-z0-9]{20,}|github_pat_\w{20,})"),
    ("a GitLab token", r"\b(gl(?:pat|dt|rt|cbt|ptt)-[\w.-]{20,})"),
    ("a Hugging Face token", r"\b(hf_[A-Za-z0-9]{30,})"),
    ("an API key", r"\b((?:sk|nvapi|xai)-[\w-]{20,}|[rs]k_(?:live|test)_\w{16,}|wandb_v1_\w{20,})"),
    ("an AWS key", r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b"),
    ("a Google key", r"\b(AIza[\w-]{35}|ya29\.[\w.-]{20,})"),
    ("a Slack token", r"\b((?:xox[abeprs]|xapp)-[\w-]{10,})"),
    ("a webhook", r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})"),
    ("a registry's token", r"\b(npm_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}|dckr_pat_[\w-]{20,})"),
    ("a JSON web token", r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"),
    ("a private key", r"-----BEGIN [A-Z ]*PRIVATE KEY-----([\s\S]{20,}?)-----END"),
];
/// The same, for secrets that are known only by what stands around them.
const SETTINGS: &[(&str, &str)] = &[
    ("a bearer token", r"\b(?:Bearer|Basic) ([\w.~+/=-]{16,})"),
    ("an authorization", r"(?i:authorization): *\w+ ([\w.~+/=-]{8,})"),
    ("a token in a URL", r"https?://([\w-]{16,})@"),
    ("a password in a connection string", r"(?i:;\s*pwd)=([^;$`][^;]*)"),
    ("a password for OpenSSL", r"(?:^|\s)pass:(\S+)"),
    ("a user's password", r"(?:^|\s)(?:--user|--proxy-user|--auth)[ =][A-Za-z][\w.@-]*:([^\s$][^\s]{5,})"),
    ("a password in a URL", r"://[^/\s:@]*:([^/\s$][^/\s]*)@"),
];

pub(super) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

static SHAPE_PATTERNS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| SHAPES.iter().map(|(_, pattern)| regex(pattern)).collect());
static SETTING_PATTERNS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| SETTINGS.iter().map(|(_, pattern)| regex(pattern)).collect());
static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"[$/]?[\w.-]+"));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex("[A-Z]?[a-z]+|[A-Z]+"));
/// What follows a name in a shell command, a URL's query, a connection string, a header or JSON.
static VALUE: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^(=|: |["'] *: *| +)(?:"([^"$][^"]*)"|'([^']+)'|([^\s"'&;,$][^\s"'&;,]*))"#));

/// A secret in a text.
#[derive(Debug, PartialEq, Eq)]
pub struct Recognized {
    /// Its name, or its kind.
    pub label: String,
    /// Where the text that marks it begins, such as its name.
    pub context_start: usize,
    pub value: Range<usize>,
}

impl Recognized {
    /// The same secret, in a text that has `bytes` more before it.
    pub fn moved_by(self, bytes: usize) -> Self {
        let value = self.value.start + bytes..self.value.end + bytes;
        Self { context_start: self.context_start + bytes, value, ..self }
    }
}

/// Whether `value` is a secret when it is given under `name`.
pub fn is_secret(name: &str, value: &[u8]) -> bool {
    let words: Vec<String> = WORD.find_iter(name).map(|word| word.as_str().to_uppercase()).collect();
    let Some(last) = words.last() else { return false };
    let is_switch = SWITCH_VALUES.iter().any(|switch| value.eq_ignore_ascii_case(switch.as_bytes()));
    if value.is_empty() || is_switch || words[0] == "NO" {
        return false;
    }
    let ends_in = |word: &String, endings: &[&str]| endings.iter().any(|ending| word.ends_with(ending));
    let is_one_of = |word: &String, list: &[&str]| list.contains(&word.as_str());
    let is_short_password = words.len() > 1 && is_one_of(last, PASSWORD_WORDS) && !is_path(value);
    if ends_in(last, PASSWORD_ENDINGS) || is_short_password {
        return true;
    }
    if is_one_of(last, DESCRIBING_WORDS) {
        return false;
    }
    let names_key = |word: &String| {
        is_one_of(word, KEY_WORDS) || ends_in(word, KEY_ENDINGS) || ends_in(word, PASSWORD_ENDINGS)
    };
    if words.iter().any(names_key) {
        return could_be_key(value);
    }
    words.iter().any(|word| is_one_of(word, VAGUE_WORDS)) && looks_random(value)
}

fn could_be_key(value: &[u8]) -> bool {
    // A tokenizer's special tokens look like `<pad>` and `[MASK]`.
    let is_special_token = matches!(value, [b'<', .., b'>'] | [b'[', .., b']']);
    value.len() >= SHORTEST_KEY && !is_special_token && !is_path(value)
}

fn is_path(value: &[u8]) -> bool {
    let starts: [&[u8]; 4] = [b"/", b"./", b"../", b"~/"];
    starts.iter().any(|start| value.starts_with(start)) && !looks_random(value)
}

/// Whether it could be random bytes in hexadecimal or in base 64.
fn looks_random(value: &[u8]) -> bool {
    let is_base_64 = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-%".contains(byte));
    let is_mixed = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit]
        .iter()
        .all(|is_of_class| value.iter().any(is_of_class));
    let is_hexadecimal = value.iter().all(u8::is_ascii_hexdigit);
    value.len() >= SHORTEST_RANDOM && ((is_base_64 && is_mixed) || is_hexadecimal)
}

/// Whether a word of a command is an option, and not a random value that happens to begin with a dash.
pub fn is_option(word: &[u8]) -> bool {
    word.starts_with(b"-") && (word.contains(&b'=') || !looks_random(word))
}

/// Where the password begins in the `USER:PASSWORD` that follows an option such as curl's `--user`.
pub fn password_start(option: &str, value: &[u8]) -> Option<usize> {
    let start = value.iter().position(|&byte| byte == b':')? + 1;
    // Docker's `--user` takes the numbers of a user and a group, and Python's `-u` takes nothing.
    let is_login = USER_OPTIONS.contains(&option)
        && value[0].is_ascii_alphabetic()
        && !value.contains(&b' ')
        && !value[start..].starts_with(b"/");
    if is_login && could_be_key(&value[start..]) { Some(start) } else { None }
}

/// The name of a variable, or of an argument such as `--name=value`.
pub fn assigned_name(entry: &[u8]) -> Option<&str> {
    let end = entry.iter().position(|&byte| byte == b'=')?;
    let name = &entry[..end];
    if !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.-+".contains(byte)) {
        return None;
    }
    str::from_utf8(name).ok()
}

/// The secrets in one variable or argument.
pub fn secrets_in(entry: &[u8]) -> Vec<Recognized> {
    let mut found = Vec::new();
    if let Some(name) = assigned_name(entry) {
        let value = name.len() + 1..entry.len();
        if is_secret(name, &entry[value.clone()]) {
            found.push(Recognized { label: name.into(), context_start: 0, value });
        }
    }
    // Each byte that is not ASCII becomes one letter, so that offsets stay the same.
    let text: String =
        entry.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { 'u' }).collect();
    found.extend(named_inside(&text));
    found.extend(tokens_in(&text));
    found.extend(matching(&text, SETTINGS, &SETTING_PATTERNS));
    found
}

fn named_inside(text: &str) -> Vec<Recognized> {
    let mut found = Vec::new();
    for name in NAME.find_iter(text) {
        if name.as_str().starts_with(['$', '/']) {
            continue;
        }
        let Some(parts) = VALUE.captures(&text[name.end()..]) else { continue };
        let Some(value) = parts.iter().skip(2).flatten().next() else { continue };
        let is_option = name.as_str().starts_with('-');
        let separator = &parts[1];
        if name.start() == 0 && separator == "=" {
            continue;
        }
        if separator.starts_with(' ') && (!is_option || value.as_str().starts_with('-')) {
            continue;
        }
        // The text may be a program, where `key=len` is no key.
        let is_identifier = !value.as_str().contains(|character: char| character.is_ascii_digit());
        if is_identifier && name.as_str() == "key" {
            continue;
        }
        if is_secret(name.as_str(), value.as_str().as_bytes()) {
            found.push(Recognized {
                label: name.as_str().into(),
                context_start: name.start(),
                value: name.end() + value.start()..name.end() + value.end(),
            });
        }
    }
    found
}

/// The secrets that have a known token's shape.
pub fn tokens_in(text: &str) -> Vec<Recognized> {
    matching(text, SHAPES, &SHAPE_PATTERNS)
}

fn matching(text: &str, kinds: &[(&str, &str)], patterns: &[Regex]) -> Vec<Recognized> {
    let mut found = Vec::new();
    for ((label, _), pattern) in kinds.iter().zip(patterns) {
        for parts in pattern.captures_iter(text) {
            let (Some(whole), Some(value)) = (parts.get(0), parts.get(1)) else { continue };
            found.push(Recognized {
                label: (*label).into(),
                context_start: whole.start(),
                value: value.range(),
            });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_secret(entry: &str) -> Option<&str> {
        secrets_in(entry.as_bytes()).first().map(|found| &entry[found.value.clone()])
    }

    #[test]
    fn secrets_are_known_by_name_and_by_shape() {
        let token = format!("ghp_{}", "a1B".repeat(12));
        assert_eq!(first_secret(&format!("CI_THING={token}")), Some(&*token));
        for (entry, secret) in [
            ("GH_PAT=abcdef123456", "abcdef123456"),
            ("PGPASSWORD=pw", "pw"),
            ("MYSQL_PWD=two words", "two words"),
            ("--password=héllo", "héllo"),
            ("--apiKey=0123456789", "0123456789"),
            ("AWS_SECRET_ACCESS_KEY=/aB3dE5fG7hI9jK1lM3nO5pQ7", "/aB3dE5fG7hI9jK1lM3nO5pQ7"),
            ("DATABASE_URL=postgres://me:p@ss@db/main", "p@ss"),
            ("https://example.org/get?id=4&access_token=abc123def", "abc123def"),
            ("train --lr 3 --hf-token 'abc 123 def' --fast", "abc 123 def"),
            (r#"CONFIG={"user": "me", "password": "swordfish"}"#, "swordfish"),
            ("X-Api-Key: abc123def", "abc123def"),
            ("SSHPASS=pw", "pw"),
            ("SLURM_JWT=abc123def", "abc123def"),
            ("API_TOKENS=aB3dE5fG7hI9jK1lM3nO5", "aB3dE5fG7hI9jK1lM3nO5"),
            ("Authorization: token abc123def", "abc123def"),
            ("REMOTE=https://aB3dE5fG7hI9jK1lM3nO5@example.org/r", "aB3dE5fG7hI9jK1lM3nO5"),
            ("CONN=Server=a;Pwd=abc;X=1", "abc"),
            ("pass:abc", "abc"),
            ("curl --user me:abc123def -s", "abc123def"),
        ] {
            assert_eq!(first_secret(entry), Some(secret), "{entry}");
        }
    }

    #[test]
    fn ordinary_settings_are_no_secrets() {
        for entry in [
            "PWD=/home/me",
            "OLDPWD=/home/me",
            "PATH=/opt/secret:/usr/bin",
            "LD_LIBRARY_PATH=/usr/lib",
            "SSH_AUTH_SOCK=/tmp/ssh-abc/agent.12",
            "XDG_SESSION_TYPE=wayland",
            "DESKTOP_SESSION=ubuntu",
            "GIT_AUTHOR_NAME=Somebody",
            "GOOGLE_APPLICATION_CREDENTIALS=/etc/key.json",
            "TOKENIZERS_PARALLELISM=false",
            "--max_tokens=100000",
            "--eos-token=<|endoftext|>",
            "--key=2",
            "docker run --user 1000:100000 image",
            "print(sorted(words, key=str.lower))",
            "app --password $PASSWORD --token=$TOKEN",
            "https://example.org:8080/a@b",
        ] {
            assert_eq!(first_secret(entry), None, "{entry}");
        }
    }
}
