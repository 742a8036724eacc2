# program: tests/debugger/programs/lines.cu -g -G -std=c++20
# options: --gdb
break lines.cu:@first
continue
bookmark first
delete
next 2
#> ^@calling\s
goto first
next
next
next
#> ^@inlined\s
print sum
#> = 45000$
goto first
until @calling
#> ^@calling\s
print sum
#> = 15000$
