"""Connects GDB to a rewarp server, as inferior 1 for the CPU and 2 for the GPU, and adds rewarp's commands."""
