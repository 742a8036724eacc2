//! Replaces a recording's file while `record --last` drops its old segments.
//!
//! The segments that stay are copied to a new file, which then takes the recording's name.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};

use rewarp_schema::Successor;

use super::FilePlace;
use super::Name;
use super::target::{name_draft, unnamed_file};

pub struct Replacement {
    name: Name,
    has_warned: bool,
}

impl Replacement {
    pub fn of(name: Name) -> Self {
        Self { name, has_warned: false }
    }

    fn place(&self) -> io::Result<FilePlace> {
        let path = self.name.get().ok_or(io::ErrorKind::NotFound)?;
        Ok(FilePlace { path: path.clone(), may_replace: true })
    }
}

impl Successor for Replacement {
    fn create(&mut self) -> io::Result<File> {
        unnamed_file(self.place()?.folder())
    }

    fn publish(&mut self, file: File) -> io::Result<File> {
        let place = self.place()?;
        let draft = name_draft(file, &place)?;
        let mut file = File::options().read(true).write(true).open(&draft)?;
        file.seek(SeekFrom::End(0))?;
        place.take(draft)?;
        Ok(file)
    }

    fn report(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.has_warned, true) {
            eprintln!(
                "rewarp: old segments stay in the trace, since a copy without them cannot be made: {error}"
            );
        }
    }
}
