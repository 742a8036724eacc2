# program: tests/debugger/programs/gather.cu -g -lineinfo
# options: --gdb
b gather.cu:@done
continue
origin y[3] --operand 2
#> in argument 4
origin y[3] --address
#> gather.cu:@index .*thread\(3,0,0\)
