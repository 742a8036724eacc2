# program: tests/debugger/programs/bodies.cu -g -G --extended-lambda -std=c++17
# also as hip: -g -O0 -std=c++17
# options: --gdb
b bodies.cu:@stage if x > 3
break count
continue
#> gpu, block\(0,0,0\) thread\(0,0,0\): breakpoint
#> ^@stage\s
reverse-next
#> ^@square\s
reverse-finish
#> ^@measure\s
continue
#> ^@stage\s
finish
#> measure \(
continue
#> gpu, .*: breakpoint
break bodies.cu:@print
continue
#> ^@print\s
print rounds
#> = 4$
