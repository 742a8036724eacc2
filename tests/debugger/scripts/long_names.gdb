# program: tests/debugger/programs/templates.cu -g -lineinfo
# options: --gdb
b templates.cu:@templated
continue
#! Both<Both
bt
#> templated<\.\.\.>
#! Both<Both
bt -no-filters
#> templated<Both<Both<Both<
b templates.cu:13
#> line 13 has no code of its own, so the breakpoint is at line 16
delete
b templates.cu:@plain
continue
#> plain
#! Both<Both
p $f1 * 2 + %r1
#> = -2.9993\d+$
p $r1 = 5
#> error: GDB cannot change the register r1
b templates.cu:@templated
reverse-continue
#> templated<\.\.\.>
#! Both<Both
