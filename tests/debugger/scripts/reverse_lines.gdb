# program: tests/debugger/programs/bodies.cu -g -G --extended-lambda -std=c++17
# also as hip: -g -O0 -std=c++17
# options: --gdb
break bodies.cu:@store
continue
delete
reverse-next
#> ^@stage\s
reverse-step
#> ^8\s.*square\(\)
reverse-next 2
#> \[gpu, .*reverse step
#> ^10\s.*me = bodies
reverse-next 9
#> the thread starts here
#! \[cpu
