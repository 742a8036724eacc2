# program: tests/debugger/programs/fault.cu -g -G
# options: --gdb
# live mode
continue
#> block\(1,0,0\) thread\(13,0,0\): the 4-byte write
#> put \(to=0x.*, value=77\)
continue
#> SIGSEGV|signal 11
