//! A unit's line table.

use gimli::UnitRef;

use super::section::Reader;
use crate::process::demangle::text;

/// One row takes as little as a byte in the file.
const MOST_ROWS: usize = 1 << 24;

#[derive(Clone, Copy)]
pub struct Row {
    address: u64,
    pub file: u32,
    /// Zero for code that belongs to no line.
    pub line: u32,
}

/// The rows of adjacent instructions.
struct Sequence {
    rows: Vec<Row>,
    end: u64,
}

#[derive(Default)]
pub struct LineTable {
    /// In order of address. None is empty.
    sequences: Vec<Sequence>,
}

impl LineTable {
    pub fn read(unit: UnitRef<Reader>) -> Self {
        let Some(program) = unit.line_program.clone() else { return Self::default() };
        let (mut program, mut sequences, mut rows) = (program.rows(), Vec::new(), Vec::new());
        for _ in 0..MOST_ROWS {
            let Ok(Some((_, row))) = program.next_row() else { break };
            let address = row.address();
            if !row.end_sequence() {
                rows.pop_if(|last: &mut Row| last.address == address);
                let line = row.line().map_or(0, |line| line.get() as u32);
                rows.push(Row { address, file: row.file_index() as u32, line });
                continue;
            }
            // The linker gives address 0 to what it discards.
            let rows = std::mem::take(&mut rows);
            if rows.first().is_some_and(|first| first.address != 0) {
                sequences.push(Sequence { rows, end: address });
            }
        }
        sequences.sort_by_key(|sequence| sequence.rows[0].address);
        Self { sequences }
    }

    pub fn row_at(&self, address: u64) -> Option<Row> {
        let below = self.sequences.partition_point(|sequence| sequence.rows[0].address <= address);
        let Sequence { rows, .. } = self.sequences[..below].last().filter(|it| address < it.end)?;
        rows[..rows.partition_point(|row| row.address <= address)].last().copied()
    }
}

/// The whole path of the unit's source file with this number.
pub fn source_path(unit: UnitRef<Reader>, number: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(number)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir.clone(), folder, Some(unit.attr_string(file.path_name()).ok()?)];
    let mut path = std::path::PathBuf::new();
    for part in parts.into_iter().flatten() {
        path.push(text(&gimli::Reader::to_slice(&part).ok()?));
    }
    path.into_os_string().into_string().ok()
}
