//! Runs a program and routes its runtime calls to plugins.
