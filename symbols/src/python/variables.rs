//! Finds the variables of a Python frame by name, in its slots and in its dictionaries, without running the
//! interpreter.

use super::{Frame, Object, Reader};

impl Reader<'_> {
    /// Each slot of the frame, with its name. An empty one is unbound.
    fn slots(&self, frame: &Frame) -> Option<Vec<(String, Option<Object>)>> {
        let mut names = Vec::new();
        for field in [self.layout.code_local_names]
            .into_iter()
            .chain(self.layout.code_cell_names.into_iter().flatten())
        {
            names.extend(self.tuple(self.object(frame.code.object.0, field)?)?);
        }
        let mut slots = Vec::new();
        for (name, offset) in
            names.into_iter().zip((self.layout.frame_localsplus..).step_by(size_of::<u64>()))
        {
            let object = self.object(frame.address, offset).and_then(|it| self.through_cell(it));
            slots.push((self.string(name)?, object));
        }
        Some(slots)
    }

    fn namespace(&self, frame: &Frame, field: u64) -> Option<Vec<(String, Object)>> {
        match self.object(frame.address, field) {
            Some(dict) => self.dict(dict),
            None => Some(Vec::new()),
        }
    }

    /// The bound variables of a function, a class or a module.
    pub fn locals(&self, frame: &Frame) -> Option<Vec<(String, Object)>> {
        let slots = self.slots(frame)?;
        let mut locals = self.namespace(frame, self.layout.frame_locals)?;
        // In a function, that dictionary is only what `locals()` gave last.
        locals.retain(|(name, _)| !slots.iter().any(|(own, object)| own == name && object.is_some()));
        locals.extend(slots.into_iter().filter_map(|(name, object)| Some((name, object?))));
        Some(locals)
    }

    /// `None` if the name is unbound or a built-in, or if only the interpreter could tell.
    pub fn variable(&self, frame: &Frame, name: &str) -> Option<Object> {
        let mut slots = self.slots(frame)?;
        slots.retain(|(own, _)| own == name);
        if !slots.is_empty() {
            return slots.into_iter().find_map(|(_, object)| object);
        }
        for field in [self.layout.frame_locals, self.layout.frame_globals] {
            if let Some((_, object)) = self.namespace(frame, field)?.into_iter().find(|(own, _)| own == name)
            {
                return Some(object);
            }
        }
        None
    }
}
