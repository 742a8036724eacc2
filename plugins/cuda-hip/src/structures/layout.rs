//! Turns a declared structure into claims that a C compiler can check against a header.

/// A member of a C type, or the whole of it.
pub struct Place<'a> {
    c_type: &'a str,
    /// Which of a declaration's C types this is.
    variant: usize,
    name: String,
    offset: usize,
}

impl<'a> Place<'a> {
    pub fn member(&self, names: &[&str], offset: usize) -> Place<'a> {
        let name = names[self.variant.min(names.len() - 1)];
        Place { name: format!("{}{name}", self.name), offset: self.offset + offset, ..*self }
    }

    fn claim_offset(&self) -> String {
        format!("offsetof({}, {}) == {}", self.c_type, self.name, self.offset)
    }
}

pub trait Declared {
    fn list(place: Place<'_>, into: &mut Vec<String>);
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Declared for $type {
            fn list(place: Place<'_>, into: &mut Vec<String>) {
                into.push(place.claim_offset());
                into.push(format!("sizeof((({} *)0)->{}) == {}", place.c_type, place.name, size_of::<Self>()));
            }
        }
    )*};
}
scalars!(u32, i32, u64, super::properties::Name);

/// An array may stand for a structure, or for several members of which the first is named.
impl<T, const N: usize> Declared for [T; N] {
    fn list(place: Place<'_>, into: &mut Vec<String>) {
        into.push(place.claim_offset());
    }
}

/// Adds the claims that `T` is laid out as each of `c_types`. A declaration may leave out members at the end.
pub fn claim<T: Declared>(c_types: &[&str], into: &mut Vec<String>) {
    for (variant, c_type) in c_types.iter().enumerate() {
        into.push(format!("sizeof({c_type}) >= {}", size_of::<T>()));
        T::list(Place { c_type, variant, name: String::new(), offset: 0 }, into);
    }
}
