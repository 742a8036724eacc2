# program: tests/debugger/programs/origin.cu -g -O2 -lineinfo
# options: --gdb
break origin.cu:@print
continue
origin totals[7]
#> origin.cu:@ratio .*makes the NaN from inf and inf
#> origin.cu:@overflow .*makes the infinity
continue
origin
#> origin.cu:@wrap .*wraps: 5 \* 500000000 \+ 3 = 2500000003
