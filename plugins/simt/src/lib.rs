//! The software device: warps, barriers, the schedule and the debugger's view of them.
