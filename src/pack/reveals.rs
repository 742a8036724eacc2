//! What a trace tells about the machine that it was recorded on.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use rewarp_schema::host::Effect;
use rewarp_schema::{EventIndex, Trace};

const SECRET_WORDS: [&str; 9] =
    ["AUTH", "COOKIE", "CREDENTIAL", "KEY", "PASS", "PRIVATE", "SECRET", "SESSION", "TOKEN"];
/// No initial stack is larger.
const STACK_LIMIT: u64 = 16 << 20;

pub struct Reveals {
    pub opened: BTreeSet<String>,
    /// The names alone.
    pub secrets: BTreeSet<String>,
}

pub fn of(trace: &Arc<Trace>) -> Result<Reveals> {
    let mut secrets = BTreeSet::new();
    for index in (0..trace.event_count()).map(EventIndex) {
        let effects = trace.event(index)?.effects;
        // The environment is part of the stack that `exec` writes.
        for effect in effects.into_iter().skip_while(|effect| !matches!(effect, Effect::Exec(_))) {
            let bytes = match effect {
                Effect::Write { bytes, .. } => bytes,
                Effect::WriteStored { bytes, .. } if bytes.len() <= STACK_LIMIT => trace.read_blob(&bytes)?,
                _ => continue,
            };
            secrets.extend(bytes.split(|&byte| byte == 0).filter_map(secret_name));
        }
    }
    let opened = if trace.event_count() == 0 {
        BTreeSet::new()
    } else {
        rewarp_host::replay::files_opened(trace.clone())?
    };
    Ok(Reveals { opened: opened.iter().map(|path| path.display().to_string()).collect(), secrets })
}

fn secret_name(entry: &[u8]) -> Option<String> {
    let entry = String::from_utf8_lossy(entry);
    let (name, value) = entry.split_once('=')?;
    let has_password = value
        .split_once("://")
        .and_then(|(_, rest)| rest.split_once('@'))
        .is_some_and(|(user, _)| user.contains(':'));
    let is_name = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let looks_secret = has_password || SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word));
    (is_name && looks_secret && !value.is_empty()).then(|| name.into())
}
