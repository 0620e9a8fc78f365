//! The files of `--input`, `--routing` and `--output`, in whose paths `{rank}` stands for the rank.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::{Output, Written, read_at_most, same_file};
use crate::workload::{MAX_IDS, Workload};

const RANK: &str = "{rank}";

pub fn path_for(pattern: &Path, rank: u32) -> PathBuf {
    pattern.to_str().map_or(pattern.into(), |text| text.replace(RANK, &rank.to_string()).into())
}

/// Reads each rank's input, and sets the workload's size from it. A rank without one gets no bytes.
pub fn read_inputs(pattern: &Path, work: &mut Workload) -> Result<Vec<Vec<u8>>> {
    let mut inputs = vec![Vec::new(); work.ranks as usize];
    let (mut first, unit) = (None, work.unit());
    for rank in Vec::from_iter((0..work.ranks).filter(|&rank| work.has_input(rank))) {
        let path = path_for(pattern, rank);
        let name = path.display().to_string();
        let bytes = read(&path, work.max_bytes(), &work.too_large("it"))?;
        let len = bytes.len() as u64;
        let (first_name, first_len) = first.get_or_insert((name.clone(), len));
        ensure!(len == *first_len, "{name} has {len} bytes, but {first_name} has {first_len}");
        let what = format!("this {} of {}", work.operation, work.data_type);
        let whole = len.is_multiple_of(unit);
        ensure!(whole, "{name} has {len} bytes, and {what} needs a multiple of {unit}");
        (work.bytes, inputs[rank as usize]) = (len, bytes);
    }
    Ok(inputs)
}

/// Reads each rank's rows for a `dispatch` or a `combine`, whose routing has decided their number.
pub fn read_rows(pattern: &Path, work: &Workload) -> Result<Vec<Vec<u8>>> {
    let read_own = |rank| {
        let (path, needed) = (path_for(pattern, rank), work.input_bytes(rank));
        let row = work.layer.as_ref().map_or(1, |layer| work.row_bytes(layer));
        let need = format!("the routing needs {} rows of {row} bytes on rank {rank}", needed / row);
        let bytes = read(&path, needed, &format!("it has more than {needed} bytes, and {need}"))?;
        ensure!(
            bytes.len() as u64 == needed,
            "{} has {} bytes, and {need}",
            path.display(),
            bytes.len()
        );
        Ok(bytes)
    };
    (0..work.ranks).map(read_own).collect()
}

/// Reads each rank's expert ids.
pub fn read_routings(pattern: &Path, ranks: u32, top_k: u32) -> Result<Vec<Vec<i32>>> {
    let (mut left, per_token) = (4 * MAX_IDS, 4 * u64::from(top_k));
    let too_many = format!("all ranks together may have at most {MAX_IDS} expert ids");
    let read_own = |rank| {
        let path = path_for(pattern, rank);
        let bytes = read(&path, left, &too_many)?;
        let (name, len) = (path.display(), bytes.len() as u64);
        ensure!(
            len.is_multiple_of(per_token),
            "{name} has {len} bytes, and --top-k {top_k} needs {per_token} for each token"
        );
        left -= len;
        Ok(bytes.as_chunks().0.iter().map(|&id| i32::from_le_bytes(id)).collect())
    };
    (0..ranks).map(read_own).collect()
}

/// Reads a file, or fails with `too_large` if it has more than `limit` bytes.
fn read(path: &Path, limit: u64, too_large: &str) -> Result<Vec<u8>> {
    let contents = || {
        let file = File::open(path)?;
        // This refuses a large file without reading it. A pipe's length shows only while it is read.
        ensure!(file.metadata()?.len() <= limit, "{too_large}");
        read_at_most(file, limit)?.with_context(|| too_large.to_owned())
    };
    contents().with_context(|| path.display().to_string())
}

/// Whether `path` is the file that `pattern` names for a rank with an input.
pub fn is_input(path: &Path, pattern: &Path, work: &Workload) -> bool {
    let Ok(file) = fs::metadata(path) else { return false };
    let ranks = (0..work.ranks).filter(|&rank| work.has_input(rank));
    ranks.flat_map(|rank| fs::metadata(path_for(pattern, rank))).any(|old| same_file(&old, &file))
}

/// Checks that the output file of each rank that has a result can be written.
pub fn outputs(pattern: &Path, work: &Workload) -> Result<Vec<(u32, Output)>> {
    let ranks = Vec::from_iter((0..work.ranks).filter(|&rank| work.has_result(rank)));
    let (count, distinct) = (ranks.len(), path_for(pattern, 0) != path_for(pattern, 1));
    ensure!(count < 2 || distinct, "{count} ranks have a result, so --output needs {RANK} in it");
    ranks.into_iter().map(|rank| Ok((rank, Output::new(&path_for(pattern, rank))?))).collect()
}

/// Writes the ranks' results. No old file is replaced until all the new ones have been written.
pub fn write_all(outputs: Vec<(u32, Output)>, results: &[Vec<u8>]) -> Result<()> {
    let written = outputs
        .into_iter()
        .map(|(rank, output)| output.write(|file| file.write_all(&results[rank as usize])));
    written.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Written::commit)
}
