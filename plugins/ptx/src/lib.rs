//! The PTX instruction set: load, execute, disassemble, debug info.
