//! The C structures that describe arrays, textures and what those read.

/// The values of `cudaResourceType`.
pub mod resource_type {
    pub const ARRAY: u32 = 0;
    pub const MIPMAPPED_ARRAY: u32 = 1;
    pub const LINEAR: u32 = 2;
    pub const PITCH_2D: u32 = 3;
}

structures! {
    ChannelFormatDesc = "cudaChannelFormatDesc" {
        bits: [u32; 4] = "x",
        kind: u32 = "f",
    }

    ArrayFormat {
        format: u32 = "Format",
        channels: u32 = "NumChannels",
    }

    ArrayDescriptor = "CUDA_ARRAY_DESCRIPTOR" {
        width: u64 = "Width",
        height: u64 = "Height",
        format: ArrayFormat = "",
    }

    Array3DDescriptor = "CUDA_ARRAY3D_DESCRIPTOR" {
        extent: [u64; 3] = "Width",
        format: ArrayFormat = "",
        flags: u32 = "Flags",
        _padding: u32,
    }

    /// The largest member of a union. An array's handle is in `start`, and linear memory's bytes are in `width`.
    ResourceDesc = "cudaResourceDesc" {
        resource_type: u32 = "resType",
        _padding: u32,
        start: u64 = "res.pitch2D.devPtr",
        format: ChannelFormatDesc = "res.pitch2D.desc.",
        _format_padding: u32,
        width: u64 = "res.linear.sizeInBytes",
        height: u64 = "res.pitch2D.height",
        pitch: u64 = "res.pitch2D.pitchInBytes",
    }

    DriverResourceDesc = "CUDA_RESOURCE_DESC" {
        resource_type: u32 = "resType",
        _padding: u32,
        start: u64 = "res.pitch2D.devPtr",
        format: u32 = "res.pitch2D.format",
        channels: u32 = "res.pitch2D.numChannels",
        width: u64 = "res.linear.sizeInBytes",
        height: u64 = "res.pitch2D.height",
        pitch: u64 = "res.pitch2D.pitchInBytes",
    }

    TextureDesc = "cudaTextureDesc" {
        address_modes: [u32; 3] = "addressMode",
        filter_mode: u32 = "filterMode",
        read_mode: u32 = "readMode",
        srgb: u32 = "sRGB",
        border: [u32; 4] = "borderColor",
        normalized_coordinates: u32 = "normalizedCoords",
    }

    /// HIP's structure ends before the last member.
    WholeTextureDesc = "cudaTextureDesc" {
        start: TextureDesc = "",
        _mipmaps: [u32; 6],
        seamless_cubemap: u32 = "seamlessCubemap",
    }

    DriverTextureDesc = "CUDA_TEXTURE_DESC" {
        address_modes: [u32; 3] = "addressMode",
        filter_mode: u32 = "filterMode",
        flags: u32 = "flags",
        _mipmaps: [u32; 5],
        border: [u32; 4] = "borderColor",
    }
}
