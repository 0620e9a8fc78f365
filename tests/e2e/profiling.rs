//! What the host reports to the profiler.
