//! The first members of the C structure of a device's properties. The numbers after them come from tables of
//! attributes.

/// A C string in an array of 256 characters.
#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct Name([u8; 256]);

impl Name {
    /// As much of `text` as fits before a NUL.
    pub fn new(text: &str) -> Self {
        let mut name = Self::default();
        let len = text.len().min(name.0.len() - 1);
        name.0[..len].copy_from_slice(&text.as_bytes()[..len]);
        name
    }

    pub fn text(&self) -> String {
        std::ffi::CStr::from_bytes_until_nul(&self.0).unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Default for Name {
    fn default() -> Self {
        Self([0; _])
    }
}

structures! {
    PropertiesHead = "cudaDeviceProp" {
        name: Name,
        uuid: [u8; 16] = "uuid",
        _luid: [u32; 4] = "luid",
        bytes: u64 = "totalGlobalMem",
    }
}
