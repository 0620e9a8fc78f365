//! How a schedule names bytes. It uses offsets, so the host can follow it without memory.

/// One of the three buffers that a schedule works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The collective's input.
    Input,
    /// The collective's output, which may overlap the input.
    Output,
    /// The staging buffer. In op-base mode it is the only one that peers can reach.
    Staging,
}

/// Some rows of bytes in one of a rank's buffers. Most spans have a single row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The buffer.
    pub memory: Memory,
    /// Where the first row starts in the buffer.
    pub offset: u64,
    /// The length of each row.
    pub len: u64,
    /// The number of rows.
    pub rows: u32,
    /// The distance from one row's start to the next.
    pub stride: u64,
}

// Offsets wrap, because they come from a launch's arguments. The kernel checks each range it uses.
impl Span {
    /// `len` bytes at `offset`.
    pub const fn new(memory: Memory, offset: u64, len: u64) -> Self {
        Self { memory, offset, len, rows: 1, stride: len }
    }

    /// The bytes in all rows together.
    pub const fn bytes(self) -> u64 {
        self.len.wrapping_mul(self.rows as u64)
    }

    /// This row, and more like it at distances of `stride`.
    pub const fn repeated(self, rows: u32, stride: u64) -> Self {
        Self { rows, stride, ..self }
    }

    /// A single row.
    pub const fn row(self, index: u32) -> Self {
        let offset = self.offset.wrapping_add(self.stride.wrapping_mul(index as u64));
        Self::new(self.memory, offset, self.len)
    }

    /// At most `limit` bytes of a single row, from `offset` on. It is empty past the row's end.
    pub fn chunk(self, offset: u64, limit: u64) -> Self {
        let len = limit.min(self.len.saturating_sub(offset));
        Self::new(self.memory, self.offset.wrapping_add(offset), len)
    }

    /// Block `index` of a single row that is cut into blocks of `bytes`.
    pub fn block(self, bytes: u64, index: u32) -> Self {
        self.chunk(bytes.wrapping_mul(index.into()), bytes)
    }

    /// Slot `index`, if spans with the rows of `like` lie without gaps from this span's start on.
    pub const fn slot(self, like: Self, index: u32) -> Self {
        let offset = self.offset.wrapping_add(like.bytes().wrapping_mul(index as u64));
        Self { memory: self.memory, offset, stride: like.len, ..like }
    }

    /// The same bytes as a single row. The rows must have no gaps.
    pub const fn joined(self) -> Self {
        Self::new(self.memory, self.offset, self.bytes())
    }
}

/// A copy between two spans that have the same rows.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The destination.
    pub to: Span,
    /// The source.
    pub from: Span,
}

impl Transfer {
    /// No bytes, so that an exchange makes only its handshake.
    pub const SIGNAL: Self = {
        let nothing = Span::new(Memory::Staging, 0, 0);
        Self { to: nothing, from: nothing }
    };

    /// A transfer, unless it would be empty. If neither side has gaps, it has a single row.
    #[inline(always)]
    pub const fn new(to: Span, from: Span) -> Option<Self> {
        if from.len == 0 {
            None
        } else if from.rows > 1 && to.stride == to.len && from.stride == from.len {
            Some(Self { to: to.joined(), from: from.joined() })
        } else {
            Some(Self { to, from })
        }
    }
}
