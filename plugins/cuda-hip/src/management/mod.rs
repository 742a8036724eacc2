//! NVIDIA's management library, NVML. It reaches the driver by `ioctl`s, which cannot be recorded, so it is cut at its API.
//!
//! Its calls do not start the device. Programs use them to count GPUs before they fork.

mod software;
pub mod table;
pub mod tools;

use rewarp_api::plugin::{Backend, Export, Library, Plain};
use rewarp_device::vendor::Remote;
use table::{Parameter, Row};

use crate::context::Cx;
use crate::error::{Code, Result, Stop, ensure};
use crate::vendor::Answers;
use crate::vendor::protocol::{Argument, Forward, Forwarded, Query};

/// The handle of GPU 0. Those of the others follow.
const HANDLES: u64 = 0x1ffb_0000_0000;
const HANDLE_SPACING: u64 = 16;
/// No list or text of NVML's is longer.
const MOST_BYTES: u64 = 1 << 20;
/// The bits of a structure's version that hold its size.
const SIZE_IN_VERSION: u32 = 0xff_ffff;

/// The values of `nvmlReturn_t`.
const SUCCESS: u32 = 0;
const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const DRIVER_NOT_LOADED: u32 = 9;
const LIBRARY_NOT_FOUND: u32 = 12;
const FUNCTION_NOT_FOUND: u32 = 13;

#[derive(Default)]
pub struct Management {
    /// How many calls of `nvmlInit` no `nvmlShutdown` has matched.
    users: u32,
    /// Whether the real library answers. Otherwise the software device does.
    is_real: bool,
    /// The process that has the real library.
    remote: Option<Remote>,
}

pub fn library() -> Library {
    Library {
        stand_ins: &["libnvidia-ml.so.1"],
        export: |_, _| Export::Plain,
        aliases: &["libnvidia-ml.so"],
        markers: &["nvmlInit_v2", "nvmlDeviceGetCount_v2", "nvmlErrorString"],
        stripped: None,
        functions: include_str!("functions.txt").lines().skip(1).map(String::from).collect(),
    }
}

pub fn is_own(function: &str) -> bool {
    function.starts_with("nvml")
}

fn error_text(code: u32) -> &'static str {
    match code {
        SUCCESS => "Success",
        UNINITIALIZED => "Uninitialized",
        INVALID_ARGUMENT => "Invalid Argument",
        NOT_SUPPORTED => "Not Supported",
        NOT_FOUND => "Not Found",
        INSUFFICIENT_SIZE => "Insufficient Size",
        DRIVER_NOT_LOADED => "Driver Not Loaded",
        LIBRARY_NOT_FOUND => "NVML Shared Library Not Found",
        FUNCTION_NOT_FOUND => "Function Not Found",
        _ => "Unknown Error",
    }
}

impl Management {
    /// The state for a child that `fork` made, which starts a process of its own when it needs one.
    pub fn forked(&self) -> Self {
        Self { remote: None, ..*self }
    }
}

impl Cx<'_, '_> {
    /// Answers a call to NVML, and returns the function's return value.
    pub fn manage(&mut self, function: &str) -> Result<u64> {
        let code = match function {
            "nvmlErrorString" => {
                let code = self.call.argument()?;
                return self.constant_text(error_text(code));
            }
            "nvmlInit" | "nvmlInit_v2" | "nvmlInitWithFlags" => self.start_management(),
            _ if self.state.management.users == 0 => UNINITIALIZED,
            "nvmlShutdown" => {
                self.state.management.users -= 1;
                SUCCESS
            }
            _ => match table::find(function).map(|row| self.manage_by(function, row)) {
                Some(Ok(code)) => code,
                Some(Err(Stop::Error(_))) => INVALID_ARGUMENT,
                Some(Err(other)) => return Err(other),
                None => {
                    let message =
                        format!("{function} is not supported, so the program gets NVML_ERROR_NOT_SUPPORTED");
                    self.call.host.warn(&message);
                    NOT_SUPPORTED
                }
            },
        };
        Ok(code.into())
    }

    fn start_management(&mut self) -> u32 {
        let backend = self.state.options.backend;
        if self.state.management.remote.is_none() && backend != Backend::Soft {
            match open(self.state.dialect.plugin) {
                Ok(remote) => {
                    self.state.management.remote = Some(remote);
                    self.state.management.is_real = true;
                }
                Err(DRIVER_NOT_LOADED) if backend == Backend::Auto => {}
                Err(code) => return code,
            }
        }
        self.state.management.users += 1;
        SUCCESS
    }

    fn manage_by(&mut self, function: &str, row: &Row) -> Result<u32> {
        let mut words = Vec::new();
        for _ in row.parameters {
            words.push(self.call.argument::<u64>()?);
        }
        let arguments =
            (0..words.len()).map(|place| self.managed_argument(row, &words, place)).collect::<Result<_>>()?;
        let call = Forward { function: function.into(), arguments };
        if self.state.management.is_real && self.state.management.remote.is_none() {
            match open(self.state.dialect.plugin) {
                Ok(remote) => self.state.management.remote = Some(remote),
                Err(code) => return Ok(code),
            }
        }
        let answer = match &mut self.state.management.remote {
            Some(remote) => Answers::ask(remote, &Query::Manage(call)).unwrap_or_else(|failure| {
                tracing::info!(%failure, "{function} has failed");
                Forwarded {
                    code: failure.code.map_or(FUNCTION_NOT_FOUND, i32::cast_unsigned),
                    buffers: Vec::new(),
                }
            }),
            None => software::answer(self, row, call.arguments),
        };
        for ((parameter, at), bytes) in row.parameters.iter().zip(words).zip(answer.buffers) {
            match parameter {
                Parameter::FoundGpu if answer.code == SUCCESS => {
                    self.call.set(at, HANDLES + HANDLE_SPACING * u64::from(u32::from_bytes(&bytes)))?;
                }
                Parameter::Out(_)
                | Parameter::Versioned
                | Parameter::OutText
                | Parameter::List(_)
                | Parameter::Array(_)
                    if !bytes.is_empty() =>
                {
                    self.call.write(at, &bytes)?;
                }
                _ => {}
            }
        }
        Ok(answer.code)
    }

    /// Reads the argument at index `place` from the program, with the bytes that it points to.
    fn managed_argument(&self, row: &Row, words: &[u64], place: usize) -> Result<Argument> {
        let word = words[place];
        let count = |word: u64| u64::from(word as u32);
        let len = match row.parameters[place] {
            Parameter::Word => return Ok(Argument::Word(word)),
            Parameter::FoundGpu => return Ok(Argument::FoundGpu),
            Parameter::Gpu => {
                let index = word.wrapping_sub(HANDLES) / HANDLE_SPACING;
                return Ok(Argument::Gpu(index.try_into().unwrap_or(u32::MAX)));
            }
            Parameter::Text => return Ok(Argument::Buffer([self.call.c_bytes(word)?, vec![0]].concat())),
            // A program asks for the length of a list with no room for any of it.
            Parameter::List(_) if word == 0 => return Ok(Argument::Word(0)),
            Parameter::Out(bytes) => bytes,
            Parameter::Versioned => (self.call.get::<u32>(word)? & SIZE_IN_VERSION).into(),
            Parameter::OutText => count(words[place + 1]),
            Parameter::List(bytes) => bytes * u64::from(self.call.get::<u32>(words[place - 1])?),
            Parameter::Array(bytes) => bytes * count(words[place - 1]),
        };
        ensure(len <= MOST_BYTES, Code::InvalidValue)?;
        Ok(Argument::Buffer(self.call.bytes(word, len)?))
    }
}

/// Starts a process for the real library. The error is an `nvmlReturn_t`.
fn open(plugin: &str) -> Result<Remote, u32> {
    let mut remote = Remote::start(plugin, &[]).map_err(|_| DRIVER_NOT_LOADED)?;
    let count =
        Forward { function: "nvmlDeviceGetCount_v2".into(), arguments: vec![Argument::Buffer(vec![0; 4])] };
    match Answers::ask::<Forwarded>(&mut remote, &Query::Manage(count)) {
        Ok(_) => Ok(remote),
        Err(failure) => Err(failure.code.map_or(LIBRARY_NOT_FOUND, i32::cast_unsigned)),
    }
}
