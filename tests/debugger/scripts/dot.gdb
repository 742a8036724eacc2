# program: examples/dot.cu -g -G
# options: --gdb
#> in _start
break multiply if x == 421
# The host stub has no `x`.
#> warning: failed to validate
continue
#> gpu, block\(3,0,0\) thread\(37,0,0\): breakpoint
#! stopped|LaunchKernel
backtrace
#> multiply \(x=421, y=2\)
#> dot \(a=
#! #2|corrupt
delete
gpu focus block 2 thread 1
#> multiply \(x=257, y=2\)
next
info locals
#> product = 514
reverse-next
#> ^10\s
finish
#> Value returned is \$\d = 514
gpu print i > 260
#> thread\(0,0,0\)-\(4,0,0\): false
break dot.cu:58
continue
#> cpu, dot: breakpoint
#! stopped|no_kernel
print (int)getpid() > 0
#> true
print (int)getppid()
#> the syscall getppid cannot be made in a recording
#> error: .*signaled
print total
#> 1047552
info sharedlibrary
#> Yes.*/rewarp-.*/libc.so.6
reverse-next
#> ^56\s
break dot.cu:27
#> (warning: Breakpoint address adjusted)?
reverse-continue
#> gpu, block\(7,0,0\) thread\(0,0,0\): breakpoint
#> ^27\s
reverse-continue
#> \[gpu, block\(6,0,0\) thread\(0,0,0\): breakpoint
#! block\(7
goto start
#> start of the recording
