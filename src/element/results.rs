//! From the exact totals of a reduction to its cells. Only here is anything rounded: to float64, and from that to their type.

use super::bracket::{Summand, deviation};
use super::exact::{Exact, power_of_two};
use super::{Between, Bits, Class, DataType, Judge, Planes, Scalar, Scheme, Statistic, Term};

/// One array that a reduction gives.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub statistic: Statistic,
    pub form: Form,
    /// What its cells read as.
    pub data_type: DataType,
    /// The cell for a group without a valid one.
    pub missing: Bits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// The stored values times `scale` plus `offset`, both of which are finite.
    Physical { scale: f64, offset: f64 },
    /// In the input's own type and packing. That suits a mean and the extremes, which are those of the physical values.
    Stored { is_reversed: bool },
}

/// The planes of a box, with the valid cells that absent chunks stand for.
pub(crate) struct Totals<'a> {
    scheme: &'a Scheme,
    planes: &'a Planes,
    counts: Vec<u64>,
    /// Such a cell, and how many of it each group has.
    pub absent: Option<(Bits, Vec<u64>)>,
}

impl<'a> Totals<'a> {
    /// `absent` is a valid cell that absent chunks hold. `sizes` gives how many cells each group has.
    pub fn new(scheme: &'a Scheme, planes: &'a Planes, absent: Option<Bits>, sizes: impl Fn() -> Vec<u64>) -> Self {
        let plane = |term| planes.all.get(&term).map_or(&[][..], |plane| bytemuck::cast_slice::<i64, u64>(plane));
        let absent = absent.map(|cell| {
            let mut unseen = sizes();
            for (unseen, seen) in unseen.iter_mut().zip(plane(Term::Seen)) {
                *unseen -= seen;
            }
            (cell, unseen)
        });
        if !scheme.terms.contains(&Term::Count) {
            return Self { scheme, planes, counts: sizes(), absent };
        }
        let mut counts = absent.as_ref().map_or_else(|| vec![0; planes.cells], |(_, unseen)| unseen.clone());
        for (count, stored) in counts.iter_mut().zip(plane(Term::Count)) {
            *count += stored;
        }
        Self { scheme, planes, counts, absent }
    }

    fn value(&self, bits: Bits) -> Scalar {
        Scalar::from_bits(bits, self.scheme.judge.data_type)
    }

    /// The planes of the sums of a power, each with the exponent of its unit.
    fn bands(&self, power: u32) -> Vec<(&[i64], i32)> {
        let of_the_power = |(term, plane): (&Term, &'a Vec<i64>)| match *term {
            Term::Sum { power: own, band } if own == power => Some((&plane[..], self.scheme.exponent(power, band))),
            _ => None,
        };
        self.planes.all.iter().filter_map(of_the_power).collect()
    }

    fn planes_have_all_sums(&self) -> bool {
        self.absent.as_ref().is_none_or(|(bits, _)| *bits == 0)
    }

    /// Gives the exact sum of a power for each cell.
    fn sums(&self, power: u32) -> impl Fn(usize) -> Exact {
        let bands = self.bands(power);
        let absent = self.absent.as_ref().filter(|(bits, _)| *bits != 0).map(|(bits, counts)| {
            let value = Exact::of(self.value(*bits));
            (if power == 2 { value.times(&value) } else { value }, counts)
        });
        move |cell| {
            let mut sum = absent.as_ref().map_or(Exact::ZERO, |(value, counts)| value.times(&Exact::of(counts[cell])));
            for (plane, exponent) in &bands {
                sum = sum.plus(&Exact::new(plane[cell].into(), *exponent));
            }
            sum
        }
    }

    /// A value for each cell that has a valid one, from its position and its count.
    fn each(&self, value: impl Fn(usize, u64) -> f64) -> Vec<f64> {
        let of_cell = |(cell, &count): (usize, &u64)| if count == 0 { f64::NAN } else { value(cell, count) };
        self.counts.iter().enumerate().map(of_cell).collect()
    }

    /// The sum of the physical values of each cell, divided by what `divisor` makes of their count.
    fn quotients(&self, scale: f64, offset: f64, divisor: impl Fn(u64) -> u64) -> Vec<f64> {
        let sums = self.sums(1);
        if (scale, offset) != (1.0, 0.0) {
            let [scale, offset] = [scale, offset].map(Exact::of);
            let total = |cell, count| sums(cell).times(&scale).plus(&offset.times(&Exact::of(count)));
            return self.each(|cell, count| total(cell, count).over(divisor(count).into()));
        }
        let exactly = |cell, count| sums(cell).over(divisor(count).into());
        let (true, &[(plane, exponent @ -800..=800)]) = (self.planes_have_all_sums(), &self.bands(1)[..]) else {
            return self.each(exactly);
        };
        // The usual case: a float64 holds the sum, so one division rounds it.
        let unit = power_of_two(exponent);
        self.each(|cell, count| {
            let sum = plane[cell];
            let is_held = sum.unsigned_abs() >> sum.trailing_zeros().min(11) < 1 << 53 && count < 1 << 53;
            if is_held { sum as f64 / divisor(count) as i64 as f64 * unit } else { exactly(cell, count) }
        })
    }

    fn deviations(&self, scale: f64) -> Vec<f64> {
        let [sums, squares] = [1, 2].map(|power| self.sums(power));
        let exactly = |cell, count| {
            let sum = sums(cell);
            let spread = squares(cell).times(&Exact::of(count)).plus(&sum.times(&sum).times(&Exact::of(-1)));
            spread.root_over(u128::from(count).pow(2))
        };
        let [sum_bands, square_bands] = [1, 2].map(|power| self.bands(power));
        // With one band, the exact sums are short anyway.
        if sum_bands.len() <= 1 || !self.planes_have_all_sums() {
            return self.each(|cell, count| exactly(cell, count) * scale.abs());
        }
        self.each(|cell, count| {
            let in_cell = |&(plane, exponent): &(&[i64], i32)| Summand { multiple: plane[cell], exponent };
            let bracketed = deviation(sum_bands.iter().map(in_cell), square_bands.iter().map(in_cell), count);
            bracketed.unwrap_or_else(|| exactly(cell, count)) * scale.abs()
        })
    }

    /// The sort key of the least or the greatest stored value of each cell that has one.
    fn extreme_keys(&self, term: Term) -> Vec<u64> {
        let inversion = if term == Term::Least { self.scheme.judge.data_type.all_bits() as u64 } else { 0 };
        let mut keys = match self.planes.all.get(&term) {
            Some(plane) => plane.iter().map(|&key| key as u64 ^ 1 << 63).collect(),
            None => vec![0; self.planes.cells],
        };
        if let Some((bits, counts)) = &self.absent {
            let absent = self.scheme.judge.data_type.sort_key(*bits).unwrap_or_default() ^ inversion;
            for (key, _) in keys.iter_mut().zip(counts).filter(|&(_, &count)| count > 0) {
                *key = absent.max(*key);
            }
        }
        keys.into_iter().map(|key| key ^ inversion).collect()
    }
}

impl Outcome {
    fn is_reversed(&self) -> bool {
        match self.form {
            Form::Physical { scale, .. } => scale < 0.0,
            Form::Stored { is_reversed } => is_reversed,
        }
    }

    /// The plane that it needs besides counts and sums.
    pub fn extreme(&self) -> Option<Term> {
        match (self.statistic, self.is_reversed()) {
            (Statistic::Max, false) | (Statistic::Min, true) => Some(Term::Greatest),
            (Statistic::Min, false) | (Statistic::Max, true) => Some(Term::Least),
            _ => None,
        }
    }

    /// The highest power whose sums it needs.
    pub fn powers(&self) -> u32 {
        match self.statistic {
            Statistic::Sum | Statistic::Mean => 1,
            Statistic::Std => 2,
            _ => 0,
        }
    }

    fn packing(&self) -> [f64; 2] {
        if let Form::Physical { scale, offset } = self.form { [scale, offset] } else { [1.0, 0.0] }
    }

    fn physical(&self, key: u64, stored: DataType) -> f64 {
        let value = Scalar::from_bits(stored.bits_of_key(key), stored).as_f64();
        let [scale, offset] = self.packing();
        if [scale, offset] == [1.0, 0.0] { value } else { value * scale + offset }
    }

    /// Its cells in a box. A percentile takes [`Self::percentile`].
    pub fn cells(&self, totals: &Totals<'_>) -> Vec<u8> {
        let judge = &totals.scheme.judge;
        let [scale, offset] = self.packing();
        if let Some(term) = self.extreme() {
            let keys = totals.extreme_keys(term);
            return match self.form {
                Form::Stored { .. } => self.of_bits(totals, |cell, _| judge.data_type.bits_of_key(keys[cell]) as u64),
                Form::Physical { .. } => {
                    self.of_floats(&totals.each(|cell, _| self.physical(keys[cell], judge.data_type)))
                }
            };
        }
        match (self.statistic, self.form) {
            (Statistic::Sum, _) => self.of_floats(&totals.quotients(scale, offset, |_| 1)),
            (Statistic::Std, _) => self.of_floats(&totals.deviations(scale)),
            (Statistic::Mean, Form::Physical { .. }) => self.of_floats(&totals.quotients(scale, offset, |count| count)),
            (Statistic::Mean, Form::Stored { .. }) => self.stored_means(totals),
            _ => bytemuck::cast_slice(&totals.counts).to_vec(),
        }
    }

    fn stored_means(&self, totals: &Totals<'_>) -> Vec<u8> {
        let means = totals.quotients(1.0, 0.0, |count| count);
        let sums = totals.sums(1);
        let mut cells = match self.data_type.class() {
            Class::Float => self.of_floats(&means),
            // Within these bounds, a float64 lies half way between two integers only if the exact mean does.
            _ => self.of_bits(totals, |cell, count| match means[cell].abs() < 1e9 && count < 1 << 20 {
                true => nearest_even(means[cell]) as u64,
                false => sums(cell).rounded_over(count) as u64,
            }),
        };
        keep_valid(&mut cells, &means, &totals.scheme.judge);
        cells
    }

    /// That of one group, from the keys of its stored cells, which it reorders. `absent` is a key and how often it occurs besides.
    pub fn percentile(&self, keys: &mut [u64], absent: (u64, u64), stored: DataType) -> f64 {
        let (absent_key, absent_cells) = absent;
        let count = keys.len() as u64 + absent_cells;
        if count == 0 {
            return f64::NAN;
        }
        let Some(level) = self.statistic.level() else { return f64::NAN };
        let between = Between::new(level, count);
        let below =
            if absent_cells > 0 { keys.iter().filter(|&&key| key < absent_key).count() } else { keys.len() } as u64;
        let mut last_selected = None;
        let mut key_at = |rank: u64| {
            let rank = if self.is_reversed() { count - 1 - rank } else { rank };
            if (below..below + absent_cells).contains(&rank) {
                return absent_key;
            }
            let position = if rank < below { rank } else { rank - absent_cells } as usize;
            // The keys are split at the rank before, so the next is the least of those above it.
            let next = match last_selected.replace(position) {
                Some(last) if last == position => Some(keys[last]),
                Some(last) if last + 1 == position => keys[position..].iter().copied().min(),
                _ => None,
            };
            next.unwrap_or_else(|| *keys.select_nth_unstable(position).1)
        };
        between.value(between.ranks.map(|rank| self.physical(key_at(rank), stored)))
    }

    /// Its cell for a group of so many equal ones, or with `None` of missing ones.
    pub fn of_repeated(&self, judge: &Judge, cell: Option<Bits>, count: u64) -> Bits {
        let stored = judge.data_type;
        let cells = if self.statistic.level().is_some() {
            let absent = cell.and_then(|bits| stored.sort_key(bits)).map_or((0, 0), |key| (key, count));
            self.of_floats(&[self.percentile(&mut [], absent, stored)])
        } else {
            let scheme = Scheme::new(judge.clone(), vec![Term::Count], 0, 1);
            self.cells(&Totals::new(&scheme, &Planes::new(1), cell, || vec![count]))
        };
        DataType::bits_in(&cells)
    }

    /// For a type of floats. NaN stands for a missing cell.
    pub fn of_floats(&self, values: &[f64]) -> Vec<u8> {
        let missing = self.missing as u64;
        let cell = |value: f64, bits: u64| if value.is_nan() { missing } else { bits };
        let size = self.data_type.size();
        let values = values.iter().copied();
        match self.data_type {
            DataType::Float32 => bytes_of(size, values.map(|value| cell(value, (value as f32).to_bits().into()))),
            DataType::Float64 => bytes_of(size, values.map(|value| cell(value, value.to_bits()))),
            narrow => {
                let bits = |value: f64| Scalar::Float(value).to_nearest_bits(narrow).unwrap_or_default() as u64;
                bytes_of(size, values.map(|value| cell(value, bits(value))))
            }
        }
    }

    fn of_bits(&self, totals: &Totals<'_>, bits: impl Fn(usize, u64) -> u64) -> Vec<u8> {
        let cell = |(cell, &count): (usize, &u64)| if count == 0 { self.missing as u64 } else { bits(cell, count) };
        bytes_of(self.data_type.size(), totals.counts.iter().enumerate().map(cell))
    }
}

/// For a small number. The sum has no bit left for a fraction, and that is quicker than a call where the processor cannot round.
fn nearest_even(value: f64) -> i64 {
    const SHIFT: f64 = 1.5 * (1u64 << 52) as f64;
    (value + SHIFT).to_bits() as i64 - SHIFT.to_bits() as i64
}

/// The low `size` bytes of each.
fn bytes_of(size: usize, cells: impl Iterator<Item = u64>) -> Vec<u8> {
    fn of_size<const N: usize>(cells: impl Iterator<Item = u64>) -> Vec<u8> {
        let low_bytes = |bits: u64| std::array::from_fn::<u8, N, _>(|byte| bits.to_le_bytes()[byte]);
        cells.map(low_bytes).collect::<Vec<_>>().into_flattened()
    }
    match size {
        1 => of_size::<1>(cells),
        2 => of_size::<2>(cells),
        4 => of_size::<4>(cells),
        _ => of_size::<8>(cells),
    }
}

/// A mean that lands on a marker would read as missing, so it takes the next value on its own side.
fn keep_valid(cells: &mut [u8], means: &[f64], judge: &Judge) {
    let data_type = judge.data_type;
    for &marker in &judge.markers {
        let value = Scalar::from_bits(marker, data_type).as_f64();
        let reach = value.abs() / 64.0 + 1.0;
        for (position, &mean) in means.iter().enumerate().filter(|&(_, &mean)| (mean - value).abs() <= reach) {
            let cell = &mut cells[position * data_type.size()..][..data_type.size()];
            let mut bits = DataType::bits_in(cell);
            // There is a valid cell on either side of the mean, so this ends.
            while judge.markers.contains(&bits) {
                let key = data_type.sort_key(bits).unwrap_or_default();
                bits = data_type.bits_of_key(if mean < value { key - 1 } else { key + 1 });
            }
            cell.copy_from_slice(&data_type.bytes_of(bits));
        }
    }
}
