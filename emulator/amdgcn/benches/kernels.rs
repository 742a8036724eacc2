//! Times gfx90a code on the software device: `cargo bench -p rewarp-amdgcn [-- ARGUMENTS]`.

#[path = "../../ptx/benches/timing/mod.rs"]
mod timing;

fn main() {
    // These stand in for the device library.
    let flags = "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib \
        -Dget_local_id(d)=(size_t)__builtin_amdgcn_workitem_id_x() \
        -Dget_group_id(d)=(size_t)__builtin_amdgcn_workgroup_id_x() \
        -Dget_local_size(d)=(size_t)__builtin_amdgcn_workgroup_size_x() \
        -Dget_global_size(d)=(size_t)__builtin_amdgcn_grid_size_x() \
        -Datomic_inc(p)=__atomic_fetch_add(p,1,__ATOMIC_RELAXED) \
        -Dbarrier(f)=__builtin_amdgcn_fence(__ATOMIC_SEQ_CST,\"workgroup\"),__builtin_amdgcn_s_barrier()";
    timing::time(&rewarp_amdgcn::Amdgcn, &timing::compile(flags, &[]));
}
