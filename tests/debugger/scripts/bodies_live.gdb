# program: tests/debugger/programs/bodies.cu -g -G --extended-lambda -std=c++17
# also as hip: -g -O0 -std=c++17
# options: --gdb --chaos=1
# live mode
break bodies.cu:@stage
break each
break bodies.cu:@counted
continue
#> gpu, .*: breakpoint
#> bodies.h:25
continue
#> ^@stage\s
# Each launch runs within the wait, long after its own call.
gpu launches --backtraces
#> geo::each.*\n    from main at bodies.cu:@each\n
#> energy<float, 8>.*\n    from measure at bodies.cu:@measure\n    from main at bodies.cu:@call\n
gpu launch 0
#> from main at bodies.cu:@each\nThe position stays
continue
#> ^@counted\s
continue
#> 6.5 13 4
#> exited with status 0
continue
#> error: the program has ended
