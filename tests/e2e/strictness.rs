//! The virtual NPU refuses what CANN refuses, and the host keeps within those rules.
