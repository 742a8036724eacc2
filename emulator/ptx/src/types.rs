//! PTX's fundamental types and state spaces.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Register,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    pub fn named(name: &str) -> Option<Space> {
        Some(match name {
            "reg" => Space::Register,
            "global" => Space::Global,
            "const" => Space::Constant,
            "shared" | "shared::cta" | "shared::cluster" => Space::Shared,
            "local" => Space::Local,
            "param" | "param::entry" | "param::func" => Space::Parameter,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Bits,
    Unsigned,
    Signed,
    Float,
    Predicate,
}

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal $class:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Type { $($variant),* }

        impl Type {
            pub fn named(name: &str) -> Option<Type> {
                match name { $($name => Some(Type::$variant),)* _ => None }
            }

            pub fn bits(self) -> u32 {
                match self { $(Type::$variant => $bits),* }
            }

            pub fn class(self) -> Class {
                match self { $(Type::$variant => Class::$class),* }
            }
        }
    };
}

types! {
    Pred "pred" 1 Predicate,
    B8 "b8" 8 Bits, B16 "b16" 16 Bits, B32 "b32" 32 Bits, B64 "b64" 64 Bits, B128 "b128" 128 Bits,
    U8 "u8" 8 Unsigned, U16 "u16" 16 Unsigned, U32 "u32" 32 Unsigned, U64 "u64" 64 Unsigned,
    S8 "s8" 8 Signed, S16 "s16" 16 Signed, S32 "s32" 32 Signed, S64 "s64" 64 Signed,
    U16x2 "u16x2" 32 Unsigned, S16x2 "s16x2" 32 Signed,
    F16 "f16" 16 Float, F16x2 "f16x2" 32 Float, BF16 "bf16" 16 Float, BF16x2 "bf16x2" 32 Float,
    TF32 "tf32" 32 Float, F32 "f32" 32 Float, F64 "f64" 64 Float,
    E4M3x2 "e4m3x2" 16 Float, E5M2x2 "e5m2x2" 16 Float,
}

impl Type {
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        self.class() == Class::Signed
    }

    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }
}
