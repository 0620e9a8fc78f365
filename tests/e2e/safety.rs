//! A kernel without `unsafe` cannot make the device touch memory that it does not own.
