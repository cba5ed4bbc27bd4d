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

/// libSplash's rule: double the edges in turn, shortest axis first, up to a size that follows the array's.
pub(crate) fn chunk_shape_for(shape: &[u64], cell_bytes: usize) -> Vec<u64> {
    const SMALLEST: u64 = 64 << 10;
    const LARGEST: u64 = 4096 << 10;
    let halved = shape.iter().map(|length| (length / 2).max(1)).fold(cell_bytes as u64, u64::saturating_mul);
    let target = 1 << halved.clamp(SMALLEST, LARGEST).ilog2();
    doubled(shape, cell_bytes as u64, target)
}

/// A request for shards of about 256 MiB before compression, grown from the chunk by the same rule.
pub(crate) fn automatic_shard_request(shape: &[u64], chunk_shape: &[u64], chunk_bytes: u64) -> Vec<u64> {
    // Twice the count, so that an edge can reach the end of its axis. Fitting the shard cuts it back.
    let reach: Vec<u64> =
        shape.iter().zip(chunk_shape).map(|(length, &edge)| (2 * length.div_ceil(edge)).saturating_sub(1)).collect();
    let counts = doubled(&reach, chunk_bytes.max(4096), 256 << 20);
    counts.iter().zip(chunk_shape).map(|(count, edge)| count * edge).collect()
}

fn doubled(shape: &[u64], mut bytes: u64, target: u64) -> Vec<u64> {
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    axes.sort_by_key(|&axis| shape[axis]);
    let mut edges = vec![1; shape.len()];
    while !axes.is_empty() {
        axes.retain(|&axis| {
            let doubles = edges[axis] * 2 <= shape[axis] && bytes * 2 <= target;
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
