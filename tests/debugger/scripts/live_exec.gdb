# program: tests/debugger/programs/numbers.cu -g -G
# options: --gdb
# live mode
# through: env
break quarters if threadIdx.x == 2
continue
#> thread\(2,0,0\)
delete 1
break numbers.cu:@store if threadIdx.x == 3
continue
#> thread\(3,0,0\)
print half
#> = 0.75
info registers
#> %f\d+ +0x3f400000
delete 2
break numbers.cu:@print
continue
#> main \(\) at .*numbers.cu:@print
print both[5]
#> = 2.5
