//! Work that has been discarded fails whoever waits for it.
