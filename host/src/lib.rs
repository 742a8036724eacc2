//! What record and replay share: process control, the translator and the syscall table.
