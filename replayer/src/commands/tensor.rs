//! `gpu tensor`: shows an array's shape, range and a corner of its values, and can save it for numpy.
//!
//! The array is named by a Python expression, or by a pointer and a shape.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;

use crate::session::Session;
use crate::target::Side;
use crate::tensor::{Description, ELEMENTS, Element};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A Python array or tensor; with --shape, a pointer
    expression: String,
    /// The sizes of a pointer's array, the outermost first
    #[arg(long, value_delimiter = ',', value_name = "SIZE,...", requires = "element")]
    shape: Option<Vec<u64>>,
    /// The type of that array's elements; by default, what the pointer points to
    #[arg(long = "type", overrides_with = "element", requires = "shape",
        value_parser = PossibleValuesParser::new(ELEMENTS.iter().map(|it| it.name)))]
    element: Option<String>,
    /// Also write it to a new file, for `numpy.load`
    #[arg(long, value_name = "FILE.npy")]
    save: Option<PathBuf>,
}

pub fn run(session: &mut Session, args: Args) -> Result<String> {
    let tensor = match (args.shape, args.element.as_deref().and_then(Element::named)) {
        (Some(shape), Some(element)) => {
            let no_address = |_| Error::refused(format!("{:?} is no address", args.expression));
            let address = super::gpu::number(&args.expression).map_err(no_address)?;
            session.read_tensor(session.side, Description::dense(element, address, shape))?
        }
        _ => {
            let description = session.python_tensor(&args.expression)?;
            session.read_tensor(Side::Cpu, description)?
        }
    };
    if let Some(path) = args.save {
        let saved = File::create_new(&path).and_then(|file| tensor.save(BufWriter::new(file)));
        saved.map_err(Error::system(format!("create {path:?}")))?;
    }
    Ok(tensor.show())
}
