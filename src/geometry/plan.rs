//! Choosing chunk, shard and block shapes.

/// How a shard meets an axis that is shorter than the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShardFit {
    /// Round the axis down to whole chunks: length 341 with chunks of 64 gives 320.
    #[default]
    Inside,
    /// Round the axis up to whole chunks: length 341 with chunks of 64 gives 384.
    Cover,
}

impl std::str::FromStr for ShardFit {
    type Err = crate::error::Error;

    fn from_str(text: &str) -> crate::error::Result<Self> {
        match text {
            "inside" => Ok(Self::Inside),
            "cover" => Ok(Self::Cover),
            _ => crate::error::bail!(InvalidArgument, "expected inside or cover"),
        }
    }
}

/// libSplash's rule: double the edges in turn, shortest axis first, up to a size that follows the array's.
///
/// The edges that are `fixed` stay, and the others grow up to `size` if there is one.
pub(crate) fn chunk_shape_for(shape: &[u64], cell_bytes: usize, fixed: &[Option<u64>], size: Option<u64>) -> Vec<u64> {
    const SMALLEST: u64 = 64 << 10;
    const LARGEST: u64 = 4096 << 10;
    let halved = shape.iter().map(|length| (length / 2).max(1)).fold(cell_bytes as u64, u64::saturating_mul);
    let target = 1 << halved.clamp(SMALLEST, LARGEST).ilog2();
    doubled(shape, fixed, cell_bytes as u64, size.unwrap_or(target))
}

/// A request for shards of about 256 MiB before compression, grown from the chunk by the same rule.
pub(crate) fn automatic_shard_request(
    shape: &[u64],
    chunk_shape: &[u64],
    chunk_bytes: u64,
    fixed: &[Option<u64>],
) -> Vec<u64> {
    // Twice the count, so that an edge can reach the end of its axis. Fitting the shard cuts it back.
    let reach: Vec<u64> =
        shape.iter().zip(chunk_shape).map(|(length, &edge)| (2 * length.div_ceil(edge)).saturating_sub(1)).collect();
    let fixed_counts = itertools::izip!(fixed, shape, chunk_shape)
        .map(|(edge, &length, &chunk)| edge.map(|edge| edge.min(length).div_ceil(chunk).max(1)));
    let counts = doubled(&reach, &fixed_counts.collect::<Vec<_>>(), chunk_bytes.max(4096), 256 << 20);
    itertools::izip!(fixed, counts, chunk_shape).map(|(fixed, count, edge)| fixed.unwrap_or(count * edge)).collect()
}

fn doubled(shape: &[u64], fixed: &[Option<u64>], unit_bytes: u64, target: u64) -> Vec<u64> {
    let mut bytes = fixed.iter().flatten().copied().fold(unit_bytes, u64::saturating_mul);
    let mut axes: Vec<usize> = (0..shape.len()).filter(|&axis| fixed[axis].is_none()).collect();
    axes.sort_by_key(|&axis| shape[axis]);
    let mut edges: Vec<u64> = fixed.iter().map(|edge| edge.unwrap_or(1)).collect();
    while !axes.is_empty() {
        axes.retain(|&axis| {
            let doubles = edges[axis] * 2 <= shape[axis] && bytes <= target / 2;
            if doubles {
                edges[axis] *= 2;
                bytes *= 2;
            }
            doubles
        });
    }
    edges
}

/// The shard shape nearest to `request` that is a multiple of the chunk shape.
pub(crate) fn shard_shape_for(shape: &[u64], chunk_shape: &[u64], request: &[u64], fit: ShardFit) -> Vec<u64> {
    let edge = |(&length, &chunk, &request): (&u64, &u64, &u64)| {
        let along_axis = match fit {
            ShardFit::Inside => length / chunk,
            ShardFit::Cover => length.div_ceil(chunk),
        };
        along_axis.min(request / chunk).max(1) * chunk
    };
    itertools::izip!(shape, chunk_shape, request).map(edge).collect()
}

/// A block that fits a core's second-level cache, found by halving the longest edge so that little is padding.
pub(crate) fn cache_sized_block(chunk_shape: &[u64], cell_bytes: usize) -> Vec<u64> {
    const BLOCK_BYTES: u64 = 256 << 10;
    let mut edges = chunk_shape.to_vec();
    while edges.iter().copied().fold(cell_bytes as u64, u64::saturating_mul) > BLOCK_BYTES {
        if let Some(longest) = edges.iter_mut().rev().max() {
            *longest = longest.div_ceil(2);
        }
    }
    edges
}
