//! Reading input whose length is not known in advance, such as a pipe.

use std::io::{self, Read};

/// Reads `source` to its end. Returns `None` if it has more than `limit` bytes.
pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let len = source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((len as u64 <= limit).then_some(bytes))
}
