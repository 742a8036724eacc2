//! Names and creates the files that commands write, without losing an existing one.

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Replaces `%p` by the process id, `%q{NAME}` by an environment variable and `%%` by `%`.
pub fn expand(pattern: &Path) -> Result<PathBuf> {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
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

/// A trace holds whatever the program read, so at first only its owner may read it.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

/// Opens `path` empty. A file that holds something is replaced only with `force`.
pub fn create(path: &Path, force: bool) -> Result<File> {
    let file = options()
        .create(true)
        .truncate(force)
        .open(path)
        .with_context(|| format!("cannot create {path:?}"))?;
    if file.metadata()?.len() > 0 {
        bail!("{path:?} exists; choose another name with -o, or replace it with --force");
    }
    Ok(file)
}

/// The `-o` option of the commands that make a file from a trace.
#[derive(clap::Args)]
pub struct Target {
    /// The file to write; %p is the process id and %q{NAME} an environment variable
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    path: PathBuf,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
}

impl Target {
    pub fn path(&self) -> Result<PathBuf> {
        expand(&self.path)
    }

    /// The file appears only when `fill` has succeeded, so it may be the command's own input.
    pub fn write<T>(&self, fill: impl FnOnce(File) -> Result<T>) -> Result<T> {
        let path = &self.path()?;
        match path.metadata() {
            Ok(existing) if !existing.is_file() => return fill(create(path, false)?),
            Ok(existing) if existing.len() > 0 && !self.force => {
                bail!("{path:?} exists; choose another name with -o, or replace it with --force")
            }
            _ => {}
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let (file, draft) = tempfile::NamedTempFile::new_in(folder)
            .with_context(|| format!("cannot create {path:?}"))?
            .into_parts();
        let value = fill(file)?;
        draft.persist(path).with_context(|| format!("cannot create {path:?}"))?;
        Ok(value)
    }
}

/// Creates `NAME.rwt` here, or `NAME-2.rwt` and so on if that exists.
pub fn create_after(program: &OsStr) -> Result<(PathBuf, File)> {
    let name = Path::new(program).file_name().unwrap_or("trace".as_ref());
    for number in 1u32.. {
        let mut path = name.to_owned();
        path.push(if number == 1 { ".rwt".into() } else { format!("-{number}.rwt") });
        match options().create_new(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => bail!("cannot create {path:?}: {error}; choose another place with -o"),
            Ok(file) => return Ok((path.into(), file)),
        }
    }
    Err(io::Error::from(ErrorKind::AlreadyExists).into())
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
