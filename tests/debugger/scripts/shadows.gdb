# program: tests/debugger/programs/shadows.cu -g -G
# also as hip: -g -O0
# options: --gdb
break shadows.cu:@done
run
#> ^@done\s
delete
bookmark done
print counter
#> = 4$
print gain
#> = \{1, 2\}$
p rounds + 1
#> = 5$
x/4fw d
#> 1\s+2\s+1\s+2$
origin d[1]
#> shadows.cu:@store .*thread\(1,0,0\)
last d[1]
#> thread\(1,0,0\): last write
#> ^@store\s
display $r1
#! managed|_register_
undisplay 1
goto done
watch -l d[1]
reverse-continue
#> Old value = 2\nNew value = 7$
#> gpu, .*thread\(1,0,0\)
#> ^@store\s
goto done
reverse-continue
#> Old value = 2\nNew value = 7$
reverse-continue
#> Old value = 7\nNew value = 0$
delete
goto done
display rounds + 1
display
#> \+ 1 = 5$
watch rounds
reverse-continue
#> Old value = 4\nNew value = 3$
