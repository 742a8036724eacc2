//! The patterns that `-o` takes, so that each rank of a job gets a file of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Replaces `%p` by the process id, `%q{NAME}` by an environment variable and `%%` by `%`.
pub fn expand(pattern: &Path) -> Result<PathBuf> {
    let mut rest = pattern.as_os_str().as_bytes();
    let mut path = Vec::new();
    loop {
        rest = match rest {
            [] => return Ok(OsString::from_vec(path).into()),
            [b'%', b'p', rest @ ..] => {
                path.extend(std::process::id().to_string().bytes());
                rest
            }
            [b'%', b'q', b'{', rest @ ..] => {
                let end = rest.iter().position(|&byte| byte == b'}').context("-o has `%q{` without `}`")?;
                let name = OsStr::from_bytes(&rest[..end]);
                let value =
                    std::env::var_os(name).with_context(|| format!("-o names {name:?}, which is not set"))?;
                path.extend(value.as_bytes());
                &rest[end + 1..]
            }
            [byte @ b'%', b'%', rest @ ..] | [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand() {
        let expanded = expand("a%p.%q{CARGO_PKG_NAME}.100%%%x".as_ref()).unwrap();
        assert_eq!(expanded.to_str().unwrap(), format!("a{}.rewarp.100%%x", std::process::id()));
        assert!(expand("%q{REWARP_UNSET}".as_ref()).unwrap_err().to_string().contains("not set"));
        assert!(expand("%q{HOME".as_ref()).is_err());
    }
}
