//! The kernel's `defmt` frames, read from the device and decoded.

use std::collections::VecDeque;

use aicpu_shared::control::layout;
use aicpu_shared::status::{LOG_RECORDS, LogCursor, LogRecord};
use defmt_decoder::Table;
use object::elf::SHN_ABS;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::device::Region;
use crate::{Kernel, KernelLog, Result};

/// The most frames kept for [`Communicator::take_logs`](crate::Communicator::take_logs).
const KEPT: usize = 1024;

#[derive(Default)]
pub struct LogReader {
    /// How many of the kernel's records have been copied or skipped.
    read: u64,
    defmt_start: u64,
    /// Frames are decoded only on request, since parsing the string table costs more than creating
    /// a communicator.
    frames: VecDeque<LogRecord>,
    lost: u64,
}

impl LogReader {
    /// Reads from the start again, as the kernel restarts its log whenever it is initialised.
    pub fn rewind(&mut self) {
        self.read = 0;
    }

    /// Copies the new frames out of a communicator's `memory`.
    pub fn collect(&mut self, memory: &Region) -> Result {
        let cursor: LogCursor = memory.load(layout::LOG)?;
        if cursor.written <= self.read {
            return Ok(());
        }
        let oldest_intact = |written: u64| {
            (written + 1).saturating_sub(LOG_RECORDS as u64).clamp(self.read, cursor.written)
        };
        let place = |number: u64| {
            layout::LOG
                + (size_of::<LogCursor>() + number as usize % LOG_RECORDS * size_of::<LogRecord>())
                    as u64
        };
        let numbers = oldest_intact(cursor.written)..cursor.written;
        let records = numbers
            .clone()
            .map(|number| memory.load(place(number)))
            .collect::<Result<Vec<LogRecord>>>()?;
        // The kernel may have gone on writing over the oldest records during the copy.
        let first = oldest_intact(memory.load::<LogCursor>(layout::LOG)?.written);
        self.frames.extend(&records[first.saturating_sub(numbers.start) as usize..]);
        let excess = self.frames.len().saturating_sub(KEPT);
        self.frames.drain(..excess);
        self.lost += first.saturating_sub(self.read) + excess as u64;
        (self.read, self.defmt_start) = (cursor.written, cursor.defmt_start);
        Ok(())
    }

    /// Decodes and removes the frames collected so far.
    pub fn take(&mut self, kernel: &Kernel) -> Vec<KernelLog> {
        let Some(first) = self.frames.front() else { return Vec::new() };
        let mut lines = Vec::new();
        if self.lost > 0 {
            let message = format!("{} earlier lines were lost", std::mem::take(&mut self.lost));
            lines.push(KernelLog::new(first.time, "warn", message));
        }
        let table = table_as_loaded(kernel.bytes(), self.defmt_start);
        lines.extend(self.frames.drain(..).map(|record| {
            let bytes = record.frame.get(..record.len.into()).unwrap_or_default();
            let (level, message) = match table.as_ref().and_then(|table| table.decode(bytes).ok()) {
                Some((frame, _)) => (
                    frame.level().map_or("info", |level| level.as_str()),
                    frame.display_message().to_string(),
                ),
                None => ("warn", format!("undecodable frame {bytes:02x?}")),
            };
            KernelLog::new(record.time, level, message)
        }));
        lines
    }
}

/// Parses the library's string table as if it were at the address where the device loaded it.
///
/// A string's id is the low 16 bits of its address. Moving the symbols, instead of translating ids,
/// also covers the ids of nested formats inside a frame.
fn table_as_loaded(library: &[u8], loaded_start: u64) -> Option<Table> {
    const SYMBOL_BYTES: usize = 24;
    const SECTION_OFFSET: usize = 6;
    const VALUE_OFFSET: usize = 8;
    let elf = object::File::parse(library).ok()?;
    let strings = elf.section_by_name(".defmt")?;
    let (symbols, _) = elf.section_by_name(".symtab")?.file_range()?;
    let mut moved = library.to_vec();
    for symbol in elf.symbols().filter(|symbol| symbol.section_index() == Some(strings.index())) {
        let start = symbols as usize + symbol.index().0 * SYMBOL_BYTES;
        let entry = moved.get_mut(start..start + SYMBOL_BYTES)?;
        match symbol.size() {
            // The bounds of an empty section next to the strings, which the decoder would refuse.
            0 => entry[SECTION_OFFSET..][..2].copy_from_slice(&SHN_ABS.to_le_bytes()),
            1 => {
                let id = (symbol.address() - strings.address()).wrapping_add(loaded_start) & 0xFFFF;
                entry[VALUE_OFFSET..][..8].copy_from_slice(&id.to_le_bytes());
            }
            // Larger symbols are bitflags values, which the decoder reads by address.
            _ => {}
        }
    }
    Table::parse(&moved).ok()?
}
