//! The files of `--input` and `--output`, in whose paths `{rank}` stands for the rank.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::{Output, Written, read_at_most, same_file};
use crate::workload::Workload;

const RANK: &str = "{rank}";

fn path_for(pattern: &Path, rank: u32) -> PathBuf {
    pattern.to_str().map_or(pattern.into(), |text| text.replace(RANK, &rank.to_string()).into())
}

/// Reads each rank's input, and sets the workload's size from it. A rank without one gets no bytes.
pub fn read_inputs(pattern: &Path, work: &mut Workload) -> Result<Vec<Vec<u8>>> {
    let mut inputs = vec![Vec::new(); work.ranks as usize];
    let (mut first, unit) = (None, work.unit());
    for rank in Vec::from_iter((0..work.ranks).filter(|&rank| work.has_input(rank))) {
        let path = path_for(pattern, rank);
        let name = path.display().to_string();
        let bytes = read(&path, work).context(name.clone())?;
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

fn read(path: &Path, work: &Workload) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    // This refuses a large file without reading it. A pipe's length shows only while it is read.
    ensure!(file.metadata()?.len() <= work.max_bytes(), work.too_large("it"));
    read_at_most(file, work.max_bytes())?.context(work.too_large("it"))
}

/// Whether `path` is one of the files that [`read_inputs`] reads.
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
