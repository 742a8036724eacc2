//! Serves a trace to debuggers as CPU and GPU targets on one timeline.
