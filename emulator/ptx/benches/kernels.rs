//! Times PTX on the software device: `cargo bench -p rewarp-ptx [-- ARGUMENTS]`.

mod timing;

fn main() {
    let flags = "-target nvptx64-nvidia-nvcl -march=sm_75 -Xclang -target-feature -Xclang +ptx78 \
        -Xclang -mlink-builtin-bitcode -Xclang /usr/lib/clc/nvptx64--nvidiacl.bc";
    timing::time(&rewarp_ptx::Ptx, &timing::compile(flags, &["-S"]));
}
