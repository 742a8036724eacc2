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
