# program: tests/debugger/programs/waves.hip -g -O0
# hip: 7
# options: --gdb
tbreak waves.hip:@added
continue
p $v1 = 5
#> error: 
finish
#> Value returned is \S+ = 3484.5
tbreak half_of
continue
finish
#> Value returned is .*value = 1.5,
finish
#> Value returned is .*x = 1.5, y = -1.5
