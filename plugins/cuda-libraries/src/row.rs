//! The macros that declare a library's functions, enumerations and attributes.
//!
//! A function is one *row*: its names, its parameters and a body. Each library's files consist mostly of those.

use rewarp_api::plugin::Role;
use rewarp_routines::Memory;

use crate::context::Cx;
use crate::error::Result;
use crate::parameters::Class;

/// Declares rows: `#[role] "name" | "name" (parameters) => body;`. Most rows have no role.
///
/// In a name, `{S,D,C,Z}` stands for each of those, and gives the type of the elements. A row also serves the names that
/// end in `_64`. A body gives nothing, a [`Value`] or [`Work`].
macro_rules! calls {
    ($cx:ident; $($(#[$role:ident])? $($name:literal)|+ ($($parameter:ident: $type:ty),*) => $body:expr;)*) => {
        pub static ROWS: &[$crate::row::Row] = &[$($crate::row::Row {
            names: &[$($name),+],
            role: rewarp_api::role!($($role)?),
            parameters: &[$((stringify!($parameter), <$type as $crate::parameters::Parameter>::CLASS)),*],
            #[allow(unused_variables)]
            run: |$cx| {
                $(let $parameter = $cx.parameter::<$type>()?;)*
                let value = $body;
                $crate::row::Returned::outcome(value)
            },
        }),*];
    };
}

/// Declares kinds of parameter that are C enumerations: `Kind: Meaning { CONSTANT = number => meaning, }`.
macro_rules! enumerations {
    ($($kind:ident: $type:ty { $($name:ident = $number:literal => $meaning:expr,)* })*) => {
        $(pub struct $kind;

        impl $kind {
            pub fn of(number: u64) -> $crate::error::Result<$type> {
                match number as i32 {
                    $($number => Ok($meaning),)*
                    other => $crate::error::unsupported(format!("with {other} for its {}", stringify!($kind))),
                }
            }
        }

        impl $crate::parameters::Parameter for $kind {
            type Value = $type;
            const CLASS: $crate::parameters::Class = $crate::parameters::Class::Int32;

            fn value(cx: &mut $crate::context::Cx<'_>, slot: $crate::context::Slot) -> $crate::error::Result<$type> {
                $(if slot.word as i32 == $number {
                    cx.show(slot, || stringify!($name).into());
                })*
                Self::of(slot.word)
            }
        })*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i64)] = &[$($((stringify!($name), $number),)*)*];
    };
}

/// Declares constants of the headers: `NAME = number,`.
macro_rules! constants {
    ($($name:ident = $number:literal,)*) => {
        $(const $name: u64 = $number;)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $number),)*];
    };
}

/// Declares the attributes of a descriptor: `module "PREFIX_" { NAME = number: type = default, }`. Each constant is
/// its own name, which is its key in an object.
macro_rules! attributes {
    ($($module:ident $prefix:literal { $($name:ident = $number:literal $(: $type:ty = $default:literal)?,)* })*) => {$(
        #[allow(dead_code)]
        pub mod $module {
            $(pub const $name: &str = stringify!($name);)*

            pub const ALL: $crate::row::Attributes = $crate::row::Attributes {
                #[cfg(test)]
                prefix: $prefix,
                all: &[$($crate::row::Attribute {
                    name: $name,
                    number: $number,
                    bytes: 0 $(+ size_of::<$type>())?,
                    default: 0 $(+ $default)?,
                }),*],
            };
        }
    )*};
}

pub struct Attribute {
    pub name: &'static str,
    pub number: i64,
    pub bytes: usize,
    pub default: i64,
}

pub struct Attributes {
    #[cfg(test)]
    pub prefix: &'static str,
    pub all: &'static [Attribute],
}

impl Attributes {
    pub fn find(&self, number: i64) -> Option<&'static Attribute> {
        self.all.iter().find(|attribute| attribute.number == number)
    }
}

pub struct Row {
    pub names: &'static [&'static str],
    pub role: Role,
    pub parameters: &'static [(&'static str, Class)],
    pub run: fn(&mut Cx<'_>) -> Result<Outcome>,
}

/// What a function returns in place of a status.
pub struct Value(pub u64);

/// What the device is to do.
pub type Work = Box<dyn Fn(&mut Memory) -> rewarp_routines::Result + Send + Sync>;

pub fn work(routine: impl Fn(&mut Memory) -> rewarp_routines::Result + Send + Sync + 'static) -> Work {
    Box::new(routine)
}

pub enum Outcome {
    Value(u64),
    Work(Work),
}

pub trait Returned {
    fn outcome(self) -> Result<Outcome>;
}

impl Returned for () {
    fn outcome(self) -> Result<Outcome> {
        Ok(Outcome::Value(0))
    }
}

impl Returned for Value {
    fn outcome(self) -> Result<Outcome> {
        Ok(Outcome::Value(self.0))
    }
}

impl Returned for Work {
    fn outcome(self) -> Result<Outcome> {
        Ok(Outcome::Work(self))
    }
}

impl<T: Returned> Returned for Option<T> {
    fn outcome(self) -> Result<Outcome> {
        self.map_or(().outcome(), T::outcome)
    }
}

impl<T: Returned> Returned for Result<T> {
    fn outcome(self) -> Result<Outcome> {
        self?.outcome()
    }
}
