# No frame of the host has lines, as in Python.
# program: tests/debugger/programs/causes.cu
# options: --gdb
gpu launch 1
reverse-finish
#> cpu, .*: reverse
bt
#> in main
gpu launch 1
finish
bt
#> in main
