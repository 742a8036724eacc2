//! Makes a recorded call again, to the real cuBLAS or cuBLASLt. This runs in the process that holds the GPU's driver.

use std::collections::HashMap;

use crate::blas::{self, SETTINGS};
use crate::context::Cx;
use crate::library::{self, Library};
use crate::lt::{self, layout, product, transform};
use crate::object::{Field, Object};
use crate::parameters::Class;
use crate::record::Record;
use crate::row::{Attributes, Outcome};

/// Calls a function of the real libraries, and gives its status. Each argument is an integer or a pointer.
pub type Real<'a> = &'a mut dyn FnMut(&str, &[u64]) -> Result<u32, String>;

/// What a record has for a pointer to the host.
const FORGOTTEN: u64 = 1;

/// A kind of descriptor of cuBLASLt.
struct Kind {
    /// How the names of its functions begin.
    name: &'static str,
    attributes: Attributes,
    /// Those that it is created with.
    first: &'static [&'static str],
}

const LAYOUT: Kind = Kind {
    name: "cublasLtMatrixLayout",
    attributes: layout::ALL,
    first: &[layout::TYPE, layout::ROWS, layout::COLS, layout::LD],
};
const PRODUCT: Kind = Kind {
    name: "cublasLtMatmulDesc",
    attributes: product::ALL,
    first: &[product::COMPUTE_TYPE, product::SCALE_TYPE],
};
const TRANSFORM: Kind =
    Kind { name: "cublasLtMatrixTransformDesc", attributes: transform::ALL, first: &[transform::SCALE_TYPE] };

fn is(symbol: &str, library: &Library) -> bool {
    library::owner(symbol).is_some_and(|owner| std::ptr::eq(owner, library))
}

/// Those that the library of `symbol` may have, the newest first. There are none unless its calls are forwarded.
pub fn sonames(symbol: &str) -> &'static [&'static str] {
    [&blas::LIBRARY, &lt::LIBRARY]
        .into_iter()
        .find(|library| is(symbol, library))
        .map_or(&[], |library| library.sonames)
}

fn address<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

fn must(real: Real<'_>, symbol: &str, arguments: &[u64]) -> Result<(), String> {
    match real(symbol, arguments)? {
        0 => Ok(()),
        status => Err(format!("{symbol} gave the status {status}")),
    }
}

fn create(real: Real<'_>, symbol: &str, arguments: &[u64]) -> Result<u64, String> {
    let mut handle = 0_u64;
    must(real, symbol, &[&[address(&mut handle)], arguments].concat())?;
    Ok(handle)
}

impl Kind {
    fn create(&self, real: Real<'_>, object: &Object) -> Result<u64, String> {
        let first: Vec<u64> = self.first.iter().map(|key| object.word_or(key, 0)).collect();
        let handle = create(real, &format!("{}Create", self.name), &first)?;
        for attribute in self.attributes.all.iter().filter(|it| !self.first.contains(&it.name)) {
            if let Ok(mut word) = object.word(attribute.name) {
                let arguments = [handle, attribute.number as u64, address(&mut word), attribute.bytes as u64];
                must(real, &format!("{}SetAttribute", self.name), &arguments)?;
            }
        }
        Ok(handle)
    }
}

#[derive(Default)]
pub struct Forwarder {
    /// By the stream, and whether it is cuBLASLt's. A handle's workspace serves one stream.
    handles: HashMap<(u64, bool), u64>,
}

impl Forwarder {
    fn handle(&mut self, real: Real<'_>, stream: u64, is_light: bool) -> Result<u64, String> {
        if let Some(&handle) = self.handles.get(&(stream, is_light)) {
            return Ok(handle);
        }
        let handle = create(real, if is_light { "cublasLtCreate" } else { "cublasCreate_v2" }, &[])?;
        if !is_light {
            must(real, "cublasSetStream_v2", &[handle, stream])?;
        }
        self.handles.insert((stream, is_light), handle);
        Ok(handle)
    }

    /// `arguments` are those of a launch of `symbol`, and `stream` is the driver's.
    pub fn call(
        &mut self,
        real: Real<'_>,
        symbol: &str,
        arguments: &[u8],
        stream: u64,
    ) -> Result<(), String> {
        let malformed = || format!("the arguments are not those of a call to {symbol}");
        let function =
            library::function(symbol).filter(|_| !sonames(symbol).is_empty()).ok_or_else(malformed)?;
        let record = Record::from_bytes(arguments, function.row.parameters.len()).ok_or_else(malformed)?;
        let Ok(Outcome::Work(_)) = (function.row.run)(&mut Cx::new(function, record.clone(), None)) else {
            return Err(malformed());
        };
        let is_light = is(symbol, &lt::LIBRARY);
        let handle = self.handle(real, stream, is_light)?;
        if !is_light {
            // A result for the host goes through the device, so only factors can need the host's mode.
            let reads_host = record.attached.0.values().any(|field| matches!(field, Field::Words(_)));
            must(real, "cublasSetPointerMode_v2", &[handle, u64::from(!reads_host)])?;
            let settings = record.attached.object("handle").map_err(|_| malformed())?;
            for (key, setter) in SETTINGS {
                must(real, setter, &[handle, settings.word_or(key, 0)])?;
            }
        }

        let Record { mut words, mut attached } = record;
        let mut unwanted = 0_u64;
        let mut made = Vec::new();
        for (word, &(name, class)) in words.iter_mut().zip(function.row.parameters) {
            *word = match (name, attached.0.get_mut(name)) {
                _ if class != Class::Pointer => *word,
                ("handle", _) => handle,
                ("stream", _) => stream,
                // The program has only heard of rewarp's algorithm, so the library chooses.
                ("algo", _) => 0,
                (_, Some(Field::Words(read))) => address(&mut read[..]),
                (_, Some(Field::Objects(objects))) if is_light => {
                    let kind = match name {
                        "operation" if symbol == "cublasLtMatmul" => &PRODUCT,
                        "operation" => &TRANSFORM,
                        _ => &LAYOUT,
                    };
                    let descriptor = kind.create(real, objects.first().ok_or_else(malformed)?)?;
                    made.push((kind, descriptor));
                    descriptor
                }
                _ if *word == FORGOTTEN => address(&mut unwanted),
                _ => *word,
            };
        }
        let result = must(real, symbol, &words);
        for (kind, descriptor) in made {
            must(real, &format!("{}Destroy", kind.name), &[descriptor])?;
        }
        result
    }
}
