//! The two entropy codes of zstd (RFC 8878, section 4), decoded one symbol at a time. `None` always means malformed.

/// Up to 32 bits from bit `start` on, least significant first. Bits past the end are zero.
fn bits_at(bytes: &[u8], start: usize, count: u32) -> usize {
    let rest = bytes.get(start / 8..).unwrap_or_default();
    let word = rest.first_chunk().map_or_else(
        || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        |&word| u64::from_le_bytes(word),
    );
    (word >> (start % 8) & ((1 << count) - 1)) as usize
}

/// A stream that is read from its end, after the highest set bit of its last byte.
pub(crate) struct Backward<'a> {
    bytes: &'a [u8],
    left: usize,
}

impl<'a> Backward<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        Some(Self { bytes, left: 8 * (bytes.len().checked_sub(1)?) + bytes.last()?.checked_ilog2()? as usize })
    }

    pub fn take(&mut self, count: u32) -> Option<usize> {
        self.left = self.left.checked_sub(count as usize)?;
        Some(bits_at(self.bytes, self.left, count))
    }

    /// The next bits, with zeros in place of those before the start.
    fn peek(&self, count: u32) -> usize {
        let lacking = (count as usize).saturating_sub(self.left) as u32;
        bits_at(self.bytes, self.left.saturating_sub(count as usize), count - lacking) << lacking
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct State {
    pub symbol: u8,
    /// The next state is `base` plus this many bits of the stream.
    pub bits: u8,
    pub base: u16,
}

/// A table of finite state entropy.
pub(crate) struct Fse(Vec<State>);

impl Fse {
    pub fn constant(symbol: u8) -> Self {
        Self(vec![State { symbol, bits: 0, base: 0 }])
    }

    /// `shares` add up to a power of two. A share of -1 stands for a symbol that is rarer than one.
    pub fn from_shares(shares: &[i16]) -> Self {
        let size: usize = shares.iter().map(|share| usize::from(share.unsigned_abs())).sum();
        let (mut states, mut common, mut position) = (vec![State::default(); size], size, 0);
        for (symbol, _) in (0..=u8::MAX).zip(shares).filter(|&(_, &share)| share < 0) {
            common -= 1;
            states[common].symbol = symbol;
        }
        for (symbol, &share) in (0..=u8::MAX).zip(shares) {
            for _ in 0..share {
                states[position].symbol = symbol;
                // The step is odd, so this comes round to a free state.
                while {
                    position = (position + size / 2 + size / 8 + 3) & (size - 1);
                    position >= common
                } {}
            }
        }
        let mut next: Vec<usize> = shares.iter().map(|share| usize::from(share.unsigned_abs())).collect();
        for state in &mut states {
            let rank = &mut next[usize::from(state.symbol)];
            state.bits = (size.ilog2() - rank.ilog2()) as u8;
            state.base = ((*rank << state.bits) - size) as u16;
            *rank += 1;
        }
        Self(states)
    }

    /// Reads a table's description from the start of `bytes`, and moves them past it.
    pub fn read(bytes: &mut &[u8], most_accuracy: u32, symbols: usize) -> Option<Self> {
        let accuracy = Some(bits_at(bytes, 0, 4) as u32 + 5).filter(|&accuracy| accuracy <= most_accuracy)?;
        let (mut position, mut left, mut shares) = (4, 1usize << accuracy, Vec::with_capacity(64));
        while left > 0 && shares.len() < symbols {
            // A value up to `left + 1`, in one bit fewer if it is small.
            let width = (left + 1).ilog2() + 1;
            let (long, half, short_values) =
                (bits_at(bytes, position, width), 1 << (width - 1), (1 << width) - 2 - left);
            let is_short = long % half < short_values;
            let value = if is_short || long < half { long % half } else { long - short_values };
            position += width as usize - usize::from(is_short);
            left = left.checked_sub(value.abs_diff(1))?;
            shares.push(value as i16 - 1);
            let mut more_zeros = value == 1;
            while more_zeros && shares.len() < symbols {
                let zeros = bits_at(bytes, position, 2);
                shares.resize(shares.len() + zeros, 0);
                (position, more_zeros) = (position + 2, zeros == 3);
            }
        }
        if left > 0 {
            return None;
        }
        *bytes = bytes.get(position.div_ceil(8)..)?;
        Some(Self::from_shares(&shares))
    }

    pub fn states(&self) -> &[State] {
        &self.0
    }

    pub fn first_state(&self, stream: &mut Backward<'_>) -> Option<usize> {
        stream.take(self.0.len().ilog2())
    }

    pub fn symbol(&self, state: usize) -> u8 {
        self.0[state].symbol
    }

    pub fn next_state(&self, state: usize, stream: &mut Backward<'_>) -> Option<usize> {
        Some(usize::from(self.0[state].base) + stream.take(self.0[state].bits.into())?)
    }
}

/// The most bits in a Huffman code, which is also the highest weight.
const LONGEST: u8 = 11;

/// For each value of the longest code's bits, the symbol that it starts with and that symbol's length.
pub(crate) struct Huffman(Vec<(u8, u8)>);

impl Huffman {
    /// Reads a tree's description from the start of `bytes`, and moves them past it.
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut weights = match usize::from(*bytes.split_off_first()?) {
            length @ ..128 => coded_weights(bytes.split_off(..length)?)?,
            header => bytes
                .split_off(..(header - 127).div_ceil(2))?
                .iter()
                .flat_map(|pair| [pair >> 4, pair & 15])
                .take(header - 127)
                .collect(),
        };
        let total: usize =
            weights.iter().map(|&weight| (weight <= LONGEST).then(|| (1usize << weight) / 2)).sum::<Option<_>>()?;
        let longest = Some(total.checked_ilog2()? as u8 + 1).filter(|&longest| longest <= LONGEST)?;
        // The last weight is whatever completes the code.
        weights.push(Some((1usize << longest) - total).filter(|rest| rest.is_power_of_two())?.ilog2() as u8 + 1);
        // libzstd refuses a tree in which no code has the longest length.
        if !weights.contains(&1) {
            return None;
        }

        // The lightest symbols come first, so each weight starts where those below it end.
        let mut starts = [0; LONGEST as usize + 2];
        weights.iter().for_each(|&weight| starts[usize::from(weight) + 1] += (1usize << weight) / 2);
        (1..starts.len()).for_each(|weight| starts[weight] += starts[weight - 1]);
        let mut table = vec![(0, 0); 1 << longest];
        for (symbol, &weight) in (0..=u8::MAX).zip(&weights).filter(|&(_, &weight)| weight > 0) {
            let start = &mut starts[usize::from(weight)];
            table.get_mut(*start..*start + (1 << (weight - 1)))?.fill((symbol, (longest + 1).checked_sub(weight)?));
            *start += 1 << (weight - 1);
        }
        Some(Self(table))
    }

    pub fn entries(&self) -> &[(u8, u8)] {
        &self.0
    }

    pub fn symbol(&self, stream: &mut Backward<'_>) -> Option<u8> {
        let (symbol, length) = self.0[stream.peek(self.0.len().ilog2())];
        stream.take(length.into()).map(|_| symbol)
    }
}

/// Two states take turns until the stream runs out.
fn coded_weights(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let (table, mut stream) = (Fse::read(&mut bytes, 6, usize::from(LONGEST) + 1)?, Backward::new(bytes)?);
    let (mut states, mut weights) =
        ([table.first_state(&mut stream)?, table.first_state(&mut stream)?], Vec::with_capacity(256));
    while weights.len() < 254 {
        weights.push(table.symbol(states[0]));
        let Some(next) = table.next_state(states[0], &mut stream) else {
            weights.push(table.symbol(states[1]));
            return Some(weights);
        };
        states = [states[1], next];
    }
    None
}
