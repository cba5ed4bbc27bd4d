//! The two entropy codes of zstd (RFC 8878, section 4), decoded one symbol at a time for a probe.
//!
//! The device's twin is `shaders/decode/zstd_tables.wgsl`. `None` always means malformed.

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

#[derive(Clone, Copy)]
pub(crate) struct State {
    pub symbol: u8,
    /// The next state is `base` plus this many bits of the stream.
    pub bits: u8,
    pub base: u16,
}

impl State {
    fn next(self, stream: &mut Backward<'_>) -> Option<usize> {
        Some(usize::from(self.base) + stream.take(self.bits.into())?)
    }
}

/// A table of finite state entropy. A probe visits few of its states, so only their symbols are worked out ahead.
pub(crate) struct Fse {
    symbols: Vec<u8>,
    shares: Vec<i16>,
}

impl Fse {
    pub fn constant(symbol: u8) -> Self {
        Self { symbols: vec![symbol], shares: (0..=symbol).map(|other| i16::from(other == symbol)).collect() }
    }

    /// `shares` add up to a power of two. A share of -1 stands for a symbol that is rarer than one.
    pub fn from_shares(shares: Vec<i16>) -> Self {
        let size: usize = shares.iter().map(|share| usize::from(share.unsigned_abs())).sum();
        let mut in_order = Vec::with_capacity(size + 1);
        for (symbol, &share) in (0..=u8::MAX).zip(&shares) {
            in_order.resize(in_order.len() + share.max(0) as usize, symbol);
        }
        let common = in_order.len();
        in_order.push(0);

        // The step is odd, so it comes to every state once. Those of the rare symbols take a turn without using one up.
        let mut symbols = vec![0; size];
        let mut taken = 0;
        let step = size / 2 + size / 8 + 3;
        for position in (0..size).map(|turn| (turn * step) & (size - 1)) {
            symbols[position] = in_order[taken];
            taken += usize::from(position < common);
        }
        let rare = (0..=u8::MAX).zip(&shares).filter(|&(_, &share)| share < 0);
        for (state, (symbol, _)) in symbols.iter_mut().rev().zip(rare) {
            *state = symbol;
        }
        Self { symbols, shares }
    }

    /// Reads a table's description from the start of `bytes`, and moves them past it.
    pub fn read(bytes: &mut &[u8], most_accuracy: u32, symbols: usize) -> Option<Self> {
        let accuracy = Some(bits_at(bytes, 0, 4) as u32 + 5).filter(|&accuracy| accuracy <= most_accuracy)?;
        let mut position = 4;
        let mut left = 1usize << accuracy;
        let mut shares = Vec::with_capacity(64);
        while left > 0 && shares.len() < symbols {
            // A value up to `left + 1`, in one bit fewer if it is small.
            let width = (left + 1).ilog2() + 1;
            let long = bits_at(bytes, position, width);
            let half = 1 << (width - 1);
            let short_values = (1 << width) - 2 - left;
            let is_short = long % half < short_values;
            let value = if is_short || long < half { long % half } else { long - short_values };
            position += width as usize - usize::from(is_short);
            left = left.checked_sub(value.abs_diff(1))?;
            shares.push(value as i16 - 1);
            let mut more_zeros = value == 1;
            while more_zeros && shares.len() < symbols {
                let zeros = bits_at(bytes, position, 2);
                shares.resize(shares.len() + zeros, 0);
                position += 2;
                more_zeros = zeros == 3;
            }
        }
        if left > 0 {
            return None;
        }
        *bytes = bytes.get(position.div_ceil(8)..)?;
        Some(Self::from_shares(shares))
    }

    /// The state of a symbol that has so many others before it.
    fn state(&self, symbol: u8, before: u16) -> State {
        let size = self.symbols.len();
        let rank = usize::from(self.shares[usize::from(symbol)].unsigned_abs() + before);
        let bits = (size.ilog2() - rank.ilog2()) as u8;
        State { symbol, bits, base: ((rank << bits) - size) as u16 }
    }

    pub fn states(&self) -> Vec<State> {
        let mut seen = vec![0; self.shares.len()];
        let state = |&symbol: &u8| {
            seen[usize::from(symbol)] += 1;
            self.state(symbol, seen[usize::from(symbol)] - 1)
        };
        self.symbols.iter().map(state).collect()
    }

    pub fn first_state(&self, stream: &mut Backward<'_>) -> Option<usize> {
        stream.take(self.symbols.len().ilog2())
    }

    pub fn symbol(&self, state: usize) -> u8 {
        self.symbols[state]
    }

    pub fn next_state(&self, state: usize, stream: &mut Backward<'_>) -> Option<usize> {
        let symbol = self.symbols[state];
        self.state(symbol, self.symbols[..state].iter().map(|&other| u16::from(other == symbol)).sum()).next(stream)
    }
}

/// The most bits in a Huffman code, which is also the highest weight.
const LONGEST: u8 = 11;

/// A code in which the lightest symbols come first. A probe wants few symbols, so no table is filled for it.
pub(crate) struct Huffman {
    longest: u8,
    /// By weight, and then by value.
    symbols: Vec<u8>,
    /// For each weight, where its symbols start.
    firsts: [usize; LONGEST as usize + 2],
}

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

        let mut symbols = vec![0; weights.len()];
        let mut firsts = [0; LONGEST as usize + 2];
        for &weight in weights.iter() {
            firsts[usize::from(weight) + 1] += 1;
        }
        for weight in 1..firsts.len() {
            firsts[weight] += firsts[weight - 1];
        }
        let mut next = firsts;
        for (symbol, &weight) in (0..=u8::MAX).zip(&weights) {
            symbols[next[usize::from(weight)]] = symbol;
            next[usize::from(weight)] += 1;
        }
        Some(Self { longest, symbols, firsts })
    }

    /// For each weight: its symbols, the length of their codes, and how many more bits the longest code has.
    fn classes(&self) -> impl Iterator<Item = (&[u8], u8, u8)> {
        (1..=self.longest).map(|weight| {
            let symbols = &self.symbols[self.firsts[usize::from(weight)]..self.firsts[usize::from(weight) + 1]];
            (symbols, self.longest + 1 - weight, weight - 1)
        })
    }

    pub fn symbol(&self, stream: &mut Backward<'_>) -> Option<u8> {
        let mut value = stream.peek(self.longest.into());
        for (symbols, length, spare) in self.classes() {
            match symbols.get(value >> spare) {
                Some(&symbol) => return stream.take(length.into()).map(|_| symbol),
                None => value -= symbols.len() << spare,
            }
        }
        None
    }
}

/// Two states take turns until the stream runs out.
fn coded_weights(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let table = Fse::read(&mut bytes, 6, usize::from(LONGEST) + 1)?;
    let mut stream = Backward::new(bytes)?;
    let mut turns = [table.first_state(&mut stream)?, table.first_state(&mut stream)?];
    let mut weights = Vec::with_capacity(256);
    let states = table.states();
    while weights.len() < 254 {
        weights.push(states[turns[0]].symbol);
        let Some(next) = states[turns[0]].next(&mut stream) else {
            weights.push(states[turns[1]].symbol);
            return Some(weights);
        };
        turns = [turns[1], next];
    }
    None
}
