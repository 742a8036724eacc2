# program: tests/debugger/programs/shadows.cu -g -G
# options: --gdb
# live mode
break shadows.cu:@upload
continue
watch counter
continue
#> Old value = 0\nNew value = 4$
#> gpu, .*thread\(0,0,0\)
