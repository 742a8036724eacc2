//! [`Cx`]: the context in which a row's body runs, for one call.
//!
//! A row runs first when the program makes the call, and again whenever its launch is executed. What it reads of the
//! program goes into the call's record, from which the later runs read it. Those runs change nothing in the program.

use std::sync::Arc;

use rewarp_api::plugin::Plain;
use rewarp_routines::{Buffer, Element, Scalar};
use rewarp_schema::HostAddr;

use crate::error::{INVALID, Result, Status, ensure};
use crate::library::Function;
use crate::object::Object;
use crate::parameters::{Class, Descriptor, POINTER_MODE, Parameter, STREAM};
use crate::record::{Record, to_bytes, to_words};
use crate::row::Value;
use crate::session::{Libraries, Runtime};

/// The most that is read through one pointer.
const MOST_BYTES: usize = 1 << 28;
/// A handle's field for a few bytes of device memory, where a result waits to be copied to the host.
const SCRATCH: &str = "scratch";
/// Its field for the size of that memory.
const SCRATCH_ROOM: &str = "scratch_bytes";
const LEAST_SCRATCH_BYTES: u64 = 16;

/// One argument.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    pub name: &'static str,
    pub word: u64,
}

pub struct Program<'a> {
    pub runtime: &'a mut dyn Runtime,
    pub libraries: &'a mut Libraries,
}

/// A result that the program gets in its own memory, before the call returns.
pub struct Download {
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
}

pub struct Cx<'a> {
    pub function: Function,
    /// What the function's name says of its elements.
    pub element: Element,
    /// The program that is making the call. It is `None` when the row runs again from a launch's record.
    pub program: Option<Program<'a>>,
    pub record: Record,
    pub stream: u64,
    pub scalars_are_on_device: bool,
    pub download: Option<Download>,
    /// Each argument so far as text, if that is wanted.
    pub shown: Option<Vec<String>>,
    /// How many parameters the row has taken so far.
    taken: usize,
    /// The object that `edit` changes when there is no program.
    pub spare: Object,
}

impl<'a> Cx<'a> {
    pub fn new(function: Function, record: Record, program: Option<Program<'a>>) -> Self {
        Self {
            function,
            element: function.element,
            program,
            record,
            stream: 0,
            scalars_are_on_device: false,
            download: None,
            shown: None,
            taken: 0,
            spare: Object::default(),
        }
    }

    pub fn parameter<P: Parameter>(&mut self) -> Result<P::Value> {
        let index = self.taken;
        let slot =
            Slot { index, name: self.function.row.parameters[index].0, word: self.record.words[index] };
        self.taken += 1;
        if let Some(shown) = &mut self.shown {
            shown.push(match P::CLASS {
                Class::Pointer => format!("{:#x}", slot.word),
                Class::Float | Class::Double => f64::from_bits(slot.word).to_string(),
                _ => (slot.word as i64).to_string(),
            });
        }
        P::value(self, slot)
    }

    pub fn show(&mut self, slot: Slot, text: impl FnOnce() -> String) {
        if let Some(shown) = &mut self.shown {
            shown[slot.index] = text();
        }
    }

    /// Keeps an address of the host out of the record.
    pub fn forget(&mut self, slot: Slot) -> Slot {
        self.record.words[slot.index] = u64::from(slot.word != 0);
        if slot.word != 0 {
            self.show(slot, || "<host>".into());
        }
        slot
    }

    pub fn program(&mut self) -> Result<&mut Program<'a>> {
        self.program.as_mut().ok_or(INVALID)
    }

    pub fn descriptor(&mut self, slot: Slot) -> Result<Descriptor> {
        self.forget(slot);
        if let Some(program) = &self.program {
            self.record.attached.set_objects(slot.name, vec![program.libraries.get(slot.word)?]);
        }
        let object = Arc::clone(self.record.attached.object(slot.name)?);
        self.show(slot, || object.to_string());
        Ok(Descriptor { slot, object })
    }

    pub fn handle(&mut self, slot: Slot) -> Result<Descriptor> {
        let handle = self.descriptor(slot).map_err(|_| Status::NotInitialized)?;
        self.stream = handle.word(STREAM).map_err(|_| Status::NotInitialized)?;
        self.scalars_are_on_device = handle.word_or(POINTER_MODE, 0) != 0;
        self.show(slot, String::new);
        Ok(handle)
    }

    pub fn create(&mut self, out: Slot, object: Object) -> Result {
        ensure(out.word != 0)?;
        let handle = self.program()?.libraries.add(object);
        self.put(out, handle)
    }

    /// Starts the device, and returns the object for a new handle on the default stream.
    pub fn new_handle(&mut self) -> Result<Object> {
        self.program()?.runtime.start()?;
        let mut handle = Object::default();
        handle.set(STREAM, 0);
        Ok(handle)
    }

    pub fn create_handle(&mut self, out: Slot) -> Result {
        let handle = self.new_handle()?;
        self.create(out, handle)
    }

    pub fn destroy(&mut self, handle: Slot) -> Result {
        self.program()?.libraries.remove(handle.word);
        Ok(())
    }

    pub fn edit(&mut self, descriptor: &Descriptor) -> &mut Object {
        let object = self.program.as_mut().and_then(|it| it.libraries.get_mut(descriptor.slot.word));
        object.unwrap_or(&mut self.spare)
    }

    /// Sets fields, each to one integer.
    pub fn set(&mut self, descriptor: &Descriptor, fields: &[(&str, i64)]) {
        let object = self.edit(descriptor);
        for &(key, value) in fields {
            object.set_int(key, value);
        }
    }

    /// Sets a field in the descriptor, and in this call's record of it.
    pub fn set_and_record(&mut self, descriptor: &Descriptor, key: &str, word: u64) {
        self.edit(descriptor).set(key, word);
        let mut recorded = Object::clone(descriptor);
        recorded.set(key, word);
        self.record.attached.set_objects(descriptor.slot.name, vec![recorded.into()]);
    }

    /// Reads host memory, from the program or else from the record. The record keeps only one read for each pointer.
    pub fn read(&mut self, pointer: Slot, len: usize) -> Result<Vec<u8>> {
        ensure(len <= MOST_BYTES)?;
        self.forget(pointer);
        if let Some(program) = &mut self.program {
            let mut bytes = vec![0; len];
            if len > 0 {
                program.runtime.host().read(HostAddr(pointer.word), &mut bytes)?;
            }
            self.record.attached.set_words(pointer.name, to_words(&bytes));
        }
        Ok(to_bytes(self.record.attached.words(pointer.name)?).get(..len).ok_or(INVALID)?.to_vec())
    }

    pub fn array<T: Plain>(&mut self, pointer: Slot, count: usize) -> Result<Vec<T>> {
        Ok(self.read(pointer, count.saturating_mul(T::BYTES))?.chunks(T::BYTES).map(T::from_bytes).collect())
    }

    /// An array of `int`.
    pub fn ints(&mut self, pointer: Slot, count: usize) -> Result<Vec<i64>> {
        Ok(self.array::<i32>(pointer, count)?.into_iter().map(i64::from).collect())
    }

    pub fn write(&mut self, pointer: Slot, bytes: &[u8]) -> Result {
        match &mut self.program {
            Some(program) if !bytes.is_empty() => {
                Ok(program.runtime.host().write(HostAddr(pointer.word), bytes)?)
            }
            _ => Ok(()),
        }
    }

    pub fn put(&mut self, pointer: Slot, value: impl Plain) -> Result {
        self.write(pointer, &value.to_bytes())
    }

    pub fn put_optional(&mut self, pointer: Slot, value: impl Plain) -> Result {
        if pointer.word == 0 { Ok(()) } else { self.put(pointer, value) }
    }

    /// The address of a C string that lives as long as the program.
    pub fn text(&mut self, text: &str) -> Result<Value> {
        Ok(Value(self.program()?.runtime.host().constant(&[text.as_bytes(), &[0]].concat())?.0))
    }

    /// `count` numbers. As the pointer mode says, they are read from the host now, or from the device when the work
    /// runs.
    pub fn scalars(&mut self, pointer: Slot, element: Element, count: usize) -> Result<Vec<Scalar>> {
        ensure(pointer.word != 0 && count <= MOST_BYTES)?;
        if self.scalars_are_on_device {
            let first = pointer.on_device(element);
            return Ok((0..count).map(|index| Scalar::At(first.offset(index as i64))).collect());
        }
        let bytes = self.read(pointer, element.bytes() * count)?;
        let values: Vec<_> = bytes.chunks(element.bytes()).map(|bytes| element.decode(bytes)).collect();
        self.show(pointer, || {
            let texts =
                values.iter().map(|it| if element.is_complex { it.to_string() } else { it.re.to_string() });
            texts.collect::<Vec<_>>().join(" ")
        });
        Ok(values.into_iter().map(Scalar::Value).collect())
    }

    pub fn scalar_of(&mut self, pointer: Slot, element: Element) -> Result<Scalar> {
        Ok(self.scalars(pointer, element, 1)?[0])
    }

    pub fn scalar(&mut self, pointer: Slot) -> Result<Scalar> {
        self.scalar_of(pointer, self.element)
    }

    /// The place on the device for a result of one number. If the pointer mode wants it on the host, this is the
    /// handle's scratch memory, and a download is noted.
    pub fn result(&mut self, handle: &Descriptor, pointer: Slot, element: Element) -> Result<Buffer> {
        self.results(handle, pointer, element, 1)
    }

    /// The same for `count` numbers.
    pub fn results(
        &mut self,
        handle: &Descriptor,
        pointer: Slot,
        element: Element,
        count: usize,
    ) -> Result<Buffer> {
        ensure(pointer.word != 0 && count <= MOST_BYTES)?;
        let bytes = (element.bytes() * count) as u64;
        let program = match &mut self.program {
            Some(program) if !self.scalars_are_on_device => program,
            _ => return Ok(pointer.on_device(element)),
        };
        let room = handle.word_or(SCRATCH_ROOM, 0);
        let scratch = match handle.word(SCRATCH) {
            Ok(scratch) if bytes <= room && program.runtime.is_allocated(scratch) => scratch,
            _ => {
                let room = bytes.max(LEAST_SCRATCH_BYTES).next_power_of_two();
                let scratch = program.runtime.allocate(room)?;
                self.edit(handle).set(SCRATCH, scratch).set(SCRATCH_ROOM, room);
                scratch
            }
        };
        self.record.words[pointer.index] = scratch;
        self.download = Some(Download { from: scratch, to: pointer.word, bytes });
        Ok(Slot { word: scratch, ..pointer }.on_device(element))
    }
}

impl Slot {
    pub fn on_device(self, element: Element) -> Buffer {
        Buffer::new(self.name, self.word, element)
    }
}
