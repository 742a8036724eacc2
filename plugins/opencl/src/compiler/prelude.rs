//! The text that every program is compiled after. Its slow parts are left out until a program needs them.

use super::ir;

/// How kernels' signatures name the types that `images.cl` serves.
const IMAGE_TYPES: [&str; 4] = ["!\"image1d", "!\"image2d", "!\"image3d", "!\"sampler_t"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Prelude {
    images: bool,
    log: bool,
    sinpi: bool,
}

impl Prelude {
    /// With the parts that `ir` shows to be missing.
    pub fn extended_for(self, ir: &str) -> Self {
        Self {
            images: self.images || IMAGE_TYPES.iter().any(|name| ir.contains(name)),
            log: self.log || ir::lacks(ir, "__nv_log"),
            sinpi: self.sinpi || ir::lacks(ir, "__nv_sinpi"),
        }
    }

    pub fn text(self) -> String {
        let mut text = String::new();
        if self.log {
            text += "#define __REWARP_NEEDS_LOG\n";
        }
        if self.sinpi {
            text += "#define __REWARP_NEEDS_SINPI\n";
        }
        text += include_str!("prelude.cl");
        if self.images {
            text += include_str!("images.cl");
        }
        text
    }
}
