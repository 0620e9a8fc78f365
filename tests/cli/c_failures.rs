//! How failures reach a C program that waits through the runtime's own calls.
