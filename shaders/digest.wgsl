// The digest of cells and their places. Its twin is src/cpu/digest.rs, and src/gpu/digest.rs reads its records.
//
// An item is one cell. A walk's output strides say where the keys of each of its axes start.
// Each workgroup writes one record. A residue modulo 2^64 - 2^32 + 1 is any number of 64 bits here.

@group(0) @binding(2) var<storage, read> cells: array<u32>;
// Those of a cell's words come first.
@group(0) @binding(3) var<storage, read> keys: array<vec2<u32>>;
@group(0) @binding(4) var<storage, read_write> records: array<u32>;

// The cells seen, and the sums of each quarter of the lanes' digests.
const RECORD_WORDS = 5u;
// What 2^64 is worth. 2^96 is worth -1.
const WRAP = vec2(0xffffffffu, 0u);

var<workgroup> totals: array<atomic<u32>, RECORD_WORDS>;

// `small` is below the prime, so one wrap is all that there can be.
fn plus_small(a: vec2<u32>, small: vec2<u32>) -> vec2<u32> {
    let sum = wide_sum(a, small);
    return select(sum, wide_sum(sum, WRAP), is_below(sum, a));
}

fn plus(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let is_large = b.y == 0xffffffffu && b.x != 0u;
    return plus_small(a, select(b, vec2(b.x - 1u, 0u), is_large));
}

fn times(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let product = long_product(a, b);
    let top = vec2(product.w, 0u);
    let difference = wide_difference(product.xy, top);
    let low = select(difference, wide_difference(difference, WRAP), is_below(product.xy, top));
    return plus_small(low, wide_difference(vec2(0u, product.z), vec2(product.z, 0u)));
}

fn plus_one(word: u32) -> vec2<u32> {
    return vec2(word + 1u, u32(word == 0xffffffffu));
}

// The host multiplies by the key of a word that is alone.
fn term_of(cell: vec4<u32>) -> vec2<u32> {
    if CELL_BYTES <= 4u {
        return plus_one(cell.x >> (32u - 8u * min(CELL_BYTES, 4u)));
    }
    let lowest = select(cell.yx, cell.wz, CELL_BYTES == 16u);
    var term = plus(times(plus_one(lowest.x), keys[0]), times(plus_one(lowest.y), keys[1]));
    if CELL_BYTES == 16u {
        term = plus(term, plus(times(plus_one(cell.y), keys[2]), times(plus_one(cell.x), keys[3])));
    }
    return term;
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = group_number(id, counts);
    if group >= parameters.groups {
        return;
    }
    let walk = walk_of(group);
    let stride = unravel(WORKGROUP_SIZE, walk.shape);
    var position = first_position(walk, group, lane);
    var items = 0u;
    var digest = vec2(0u);
    // Of the cells since the lane came to this plane, which share its keys.
    var in_plane = vec2(0u);
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        let cell = load_cell(walk.input + dot(position, walk.input_strides));
        let own = walk.output_strides + position;
        if is_valid(cell) {
            in_plane = plus(in_plane, times(times(term_of(cell), keys[own.w]), keys[own.z]));
        }
        let next = advance(position, stride, walk.shape);
        if any(next.xy != position.xy) || items + 1u == parameters.passes {
            digest = plus(digest, times(times(in_plane, keys[own.y]), keys[own.x]));
            in_plane = vec2(0u);
        }
        position = next;
    }
    atomicAdd(&totals[0], items);
    atomicAdd(&totals[1], digest.x & 0xffffu);
    atomicAdd(&totals[2], digest.x >> 16u);
    atomicAdd(&totals[3], digest.y & 0xffffu);
    atomicAdd(&totals[4], digest.y >> 16u);
    workgroupBarrier();
    if lane < RECORD_WORDS {
        records[group * RECORD_WORDS + lane] = atomicLoad(&totals[lane]);
    }
}
