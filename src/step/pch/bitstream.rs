//! Hides records in LLVM's bitstream, the container of a precompiled header.

use std::ops::Range;

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;
const FIRST_ABBREVIATION: u64 = 4;

/// The block that names the others' records, and its two kinds of record that do.
const BLOCK_INFO: u64 = 0;
const SET_BLOCK: u64 = 1;
const SET_RECORD_NAME: u64 = 3;

/// How an abbreviated record stores one operand.
#[derive(Clone, Copy)]
enum Operand {
    Fixed(u64),
    Variable(u64),
    /// Of the next operand's kind.
    Array,
    Blob,
}

/// A record that is written without an abbreviation.
struct Record<'a> {
    code: u64,
    code_bits: Range<usize>,
    /// Reads the count of its operands, and then each.
    operands: Bits<'a>,
}

#[derive(Clone, Copy)]
struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Bits<'a> {
    /// A number of at most 32 bits.
    fn fixed(&mut self, width: u64) -> Option<u64> {
        let end = self.at + usize::try_from(width).ok().filter(|width| *width <= 32)?;
        let bytes = self.bytes.get(self.at / 8..end.div_ceil(8))?;
        let word = bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        let value = word >> (self.at % 8) & ((1 << width) - 1);
        self.at = end;
        Some(value)
    }

    /// A number in chunks of `width` bits, the highest of which says whether another follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        let payload = u32::try_from(width).ok().filter(|width| *width > 1)? - 1;
        let (mut value, mut shift) = (0, 0);
        loop {
            let chunk = self.fixed(width)?;
            value |= (chunk & !(1 << payload)).checked_shl(shift)?;
            if chunk >> payload == 0 {
                return Some(value);
            }
            shift += payload;
        }
    }

    fn plain_operands(&mut self) -> Option<Vec<u64>> {
        (0..self.variable(6)?).map(|_| self.variable(6)).collect()
    }

    /// Passes over `count` bytes, and to the end of a 32-bit word before and after them.
    fn skip_bytes(&mut self, count: u64) -> Option<()> {
        let count = usize::try_from(count).ok().filter(|count| *count <= self.bytes.len())?;
        self.at = (self.at.next_multiple_of(32) + 8 * count).next_multiple_of(32);
        Some(())
    }

    /// Passes over a block. Returns its id, the width of its entries' kinds, and its content.
    fn block(&mut self) -> Option<(u64, u64, Self)> {
        let (id, width) = (self.variable(8)?, self.variable(4)?);
        self.skip_bytes(0)?;
        let (words, content) = (self.fixed(32)?, *self);
        self.skip_bytes(4 * words).map(|()| (id, width, content))
    }

    fn abbreviation(&mut self) -> Option<Vec<Operand>> {
        let count = self.variable(5)?;
        let operand = |_| match self.fixed(1)? {
            // A literal, which records do not store.
            1 => self.variable(8).map(|_| Operand::Fixed(0)),
            _ => match self.fixed(3)? {
                1 => self.variable(5).map(Operand::Fixed),
                2 => self.variable(5).map(Operand::Variable),
                3 => Some(Operand::Array),
                4 => Some(Operand::Fixed(6)),
                _ => Some(Operand::Blob),
            },
        };
        (0..count).map(operand).collect()
    }

    fn skip_operands(&mut self, operands: &[Operand]) -> Option<()> {
        for (index, operand) in operands.iter().enumerate() {
            match *operand {
                Operand::Fixed(width) => drop(self.fixed(width)?),
                Operand::Variable(width) => drop(self.variable(width)?),
                Operand::Blob => self.variable(6).and_then(|count| self.skip_bytes(count))?,
                Operand::Array => {
                    let count = usize::try_from(self.variable(6)?).ok()?;
                    let item = &operands[index + 1..];
                    (count <= 8 * self.bytes.len() && item.len() == 1).then_some(())?;
                    return (0..count).try_for_each(|_| self.skip_operands(item));
                }
            }
        }
        Some(())
    }

    /// The plain records of the block whose content starts here, without those of inner blocks.
    fn records(mut self, width: u64) -> Option<Vec<Record<'a>>> {
        let (mut records, mut abbreviations) = (Vec::new(), Vec::new());
        loop {
            match self.fixed(width)? {
                END_BLOCK => return Some(records),
                ENTER_BLOCK => drop(self.block()?),
                DEFINE_ABBREVIATION => abbreviations.push(self.abbreviation()?),
                PLAIN_RECORD => {
                    let (start, code) = (self.at, self.variable(6)?);
                    records.push(Record { code, code_bits: start..self.at, operands: self });
                    self.plain_operands()?;
                }
                kind => self.skip_operands(
                    abbreviations.get(usize::try_from(kind - FIRST_ABBREVIATION).ok()?)?,
                )?,
            }
        }
    }
}

/// The plain records of the outermost block `id`.
fn records_of(file: &[u8], id: u64) -> Option<Vec<Record<'_>>> {
    let mut bits = Bits { bytes: file, at: 32 };
    while bits.fixed(2)? == ENTER_BLOCK {
        let (found, width, content) = bits.block()?;
        if found == id {
            return content.records(width);
        }
    }
    None
}

/// Where the codes lie of the records that the file itself calls by one of `names`.
fn find_codes(file: &[u8], names: &[&str]) -> Option<Vec<Range<usize>>> {
    let mut wanted: Vec<(u64, Vec<u64>)> = Vec::new();
    for mut record in records_of(file, BLOCK_INFO)? {
        let operands = record.operands.plain_operands()?;
        let (&id, text) = operands.split_first()?;
        let is_called = |name: &&str| name.bytes().map(u64::from).eq(text.iter().copied());
        match record.code {
            SET_BLOCK => wanted.push((id, Vec::new())),
            SET_RECORD_NAME if names.iter().any(is_called) => wanted.last_mut()?.1.push(id),
            _ => {}
        }
    }
    let mut found = Vec::new();
    for (block, codes) in wanted.iter().filter(|(_, codes)| !codes.is_empty()) {
        let records = records_of(file, *block)?.into_iter();
        found
            .extend(records.filter(|record| codes.contains(&record.code)).map(|one| one.code_bits));
    }
    Some(found)
}

/// Gives the records called `names` the code 0, which readers pass over. Nothing moves, and a file
/// in another form stays as it is.
pub fn hide_records(file: &mut [u8], names: &[&str]) {
    for bits in find_codes(file, names).into_iter().flatten() {
        let payload = bits.enumerate().filter(|(place, _)| place % 6 != 5);
        payload.for_each(|(_, bit)| file[bit / 8] &= !(1 << (bit % 8)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    type Stream = Vec<bool>;
    const BLOCK: u64 = 8;
    const WIDTH: u64 = 5;

    fn fixed(value: u64, width: u64) -> Stream {
        (0..width).map(|place| value >> place & 1 == 1).collect()
    }

    fn variable(value: u64, width: u64) -> Stream {
        let rest = value >> (width - 1);
        let more = if rest == 0 { Vec::new() } else { variable(rest, width) };
        [fixed(value, width - 1), vec![rest != 0], more].concat()
    }

    fn aligned(mut stream: Stream) -> Stream {
        stream.resize(stream.len().next_multiple_of(32), false);
        stream
    }

    fn record(code: u64, operands: &[u64]) -> Stream {
        let numbers = [&[code, operands.len() as u64], operands].concat();
        let numbers = numbers.into_iter().flat_map(|number| variable(number, 6));
        fixed(PLAIN_RECORD, WIDTH).into_iter().chain(numbers).collect()
    }

    fn with_block(before: Stream, outer_width: u64, id: u64, content: Stream) -> Stream {
        let start = [before, fixed(ENTER_BLOCK, outer_width), variable(id, 8), variable(WIDTH, 4)];
        let content = aligned([content, fixed(END_BLOCK, WIDTH)].concat());
        [aligned(start.concat()), fixed(content.len() as u64 / 32, 32), content].concat()
    }

    /// A file that calls the record `named` "A", and has it after every other kind of entry.
    fn file(named: u64, operands: &[u64]) -> Vec<u8> {
        let info = [record(SET_BLOCK, &[BLOCK]), record(SET_RECORD_NAME, &[named, 65])].concat();
        let kind = |kind| [vec![false], fixed(kind, 3)].concat();
        let count = variable(operands.len() as u64, 6);
        let entries = [
            // A literal and an array of numbers; a blob.
            [fixed(DEFINE_ABBREVIATION, WIDTH), variable(3, 5), vec![true], variable(named, 8)],
            [kind(3), kind(2), variable(7, 5), fixed(DEFINE_ABBREVIATION, WIDTH)],
            [variable(1, 5), kind(5), fixed(4, WIDTH), count.clone()],
            [
                operands.iter().flat_map(|n| variable(*n, 7)).collect(),
                fixed(5, WIDTH),
                count,
                vec![],
            ],
        ];
        let blob = aligned(vec![true; 8 * operands.len()]);
        let start = [aligned(entries.concat().concat()), blob, record(named + 1, operands)];
        let inner = with_block(start.concat(), WIDTH, BLOCK + 1, record(named, operands));
        let content = [inner, record(named, operands)].concat();
        let stream = with_block(with_block(fixed(0, 32), 2, BLOCK_INFO, info), 2, BLOCK, content);
        let byte = |bits: &[bool]| bits.iter().rfold(0, |byte, bit| byte << 1 | u8::from(*bit));
        stream.chunks(8).map(byte).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn hides_the_named_record_alone(code in 1..2000u64, operands in vec(any::<u64>(), 0..9)) {
            let original = file(code, &operands);
            let mut hidden = original.clone();
            hide_records(&mut hidden, &["B"]);
            prop_assert_eq!(&hidden, &original);

            hide_records(&mut hidden, &["B", "A"]);
            let read = |mut one: Record| (one.code, one.operands.plain_operands().unwrap());
            let records: Vec<_> = records_of(&hidden, BLOCK).unwrap().into_iter().map(read).collect();
            prop_assert_eq!(records, [(code + 1, operands.clone()), (0, operands)]);
            let changed = hidden.iter().zip(&original).map(|(a, b)| (a ^ b).count_ones());
            prop_assert_eq!(changed.sum::<u32>(), code.count_ones());
        }

        #[test]
        fn reads_a_damaged_file_without_a_panic(at in 0..999usize, byte: u8, cut in 0..9usize) {
            let mut damaged = file(64, &[1, 900, 70_000]);
            let at = at % damaged.len();
            damaged[at] = byte;
            damaged.truncate(damaged.len() - cut);
            let codes = find_codes(&damaged, &["A"]).unwrap_or_default();
            prop_assert!(codes.iter().all(|bits| bits.end <= 8 * damaged.len()));
        }
    }
}
