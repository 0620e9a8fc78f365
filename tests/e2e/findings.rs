//! What findings, traces and the critical path say.
