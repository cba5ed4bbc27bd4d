//! Conversions as a device does them: by looking each cell up in a table.

use std::sync::Arc;

use crate::element::Conversion;

#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    pub conversions: Vec<Arc<Conversion>>,
    /// Before and after them.
    pub cell_bytes: [usize; 2],
    pub cells: usize,
}

impl Lookup {
    /// Whether there are few enough cells to list, none is refused, and each becomes whole words.
    pub fn can_do(conversions: &[Arc<Conversion>]) -> bool {
        matches!(cell_bytes(conversions), Some([1 | 2, 4 | 8])) && !conversions.iter().any(|it| it.may_refuse())
    }

    /// `None` if there is nothing to convert.
    pub fn new(conversions: &[Arc<Conversion>], cells: usize) -> Option<Self> {
        Some(Self { cell_bytes: cell_bytes(conversions)?, conversions: conversions.to_vec(), cells })
    }

    pub fn converted_bytes(&self) -> usize {
        self.cells * self.cell_bytes[1]
    }

    pub fn table_bytes(&self) -> usize {
        self.cell_bytes[1] << (8 * self.cell_bytes[0])
    }

    /// What each possible cell becomes, in the order of their bits.
    pub fn table(&self) -> Vec<u8> {
        let entries = self.table_bytes() / self.cell_bytes[1];
        let bytes_of = |bits: usize| bits.to_le_bytes().into_iter().take(self.cell_bytes[0]);
        let mut cells: Vec<u8> = (0..entries).flat_map(bytes_of).collect();
        for conversion in &self.conversions {
            let mut converted = vec![0; entries * conversion.to.size()];
            conversion.apply(&cells, &mut converted).expect("it refuses no cell");
            cells = converted;
        }
        cells
    }
}

fn cell_bytes(conversions: &[Arc<Conversion>]) -> Option<[usize; 2]> {
    Some([conversions.first()?.from.size(), conversions.last()?.to.size()])
}
