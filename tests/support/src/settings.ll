; The settings that AMD's device libraries read. The processor, its waves and the code object version are filled in.
target triple = "amdgcn-amd-amdhsa"

@__oclc_ISA_version = linkonce_odr hidden addrspace(4) constant i32 $ISA
@__oclc_ABI_version = linkonce_odr hidden addrspace(4) constant i32 $ABI
@__oclc_wavefrontsize64 = linkonce_odr hidden addrspace(4) constant i8 $WIDE
@__oclc_wavefrontsize_log2 = linkonce_odr hidden addrspace(4) constant i32 $LANE_BITS
@__oclc_unsafe_math_opt = linkonce_odr hidden addrspace(4) constant i8 0
@__oclc_finite_only_opt = linkonce_odr hidden addrspace(4) constant i8 0
@__oclc_correctly_rounded_sqrt32 = linkonce_odr hidden addrspace(4) constant i8 1
