// A digest of cells and their places. Its twin is src/cpu/digest.rs, and src/gpu/digest.rs reads its records.
//
// An item is one cell, and a walk's output is the cell's place in its step. Each workgroup writes one record.

@group(0) @binding(2) var<storage, read> cells: array<u32>;
@group(0) @binding(3) var<storage, read_write> records: array<u32>;

const SEEDS = vec2(0x243f6a88u, 0xb7e15162u);
// The cells seen, and the two sums.
const RECORD_WORDS = 3u;

var<workgroup> totals: array<atomic<u32>, RECORD_WORDS>;

fn mixed(start: vec2<u32>) -> vec2<u32> {
    let first = (start ^ (start >> vec2(16u))) * 0x85ebca6bu;
    let second = (first ^ (first >> vec2(13u))) * 0xc2b2ae35u;
    return second ^ (second >> vec2(16u));
}

fn hash(place: vec2<u32>, cell: vec4<u32>) -> vec2<u32> {
    var state = mixed(place ^ cell.xx);
    if CELL_BYTES >= 8u {
        state = mixed(state ^ cell.yy);
    }
    if CELL_BYTES == 16u {
        state = mixed(mixed(state ^ cell.zz) ^ cell.ww);
    }
    return select(place, state, is_valid(cell));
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
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        let place = mixed(SEEDS + walk.output + dot(position, walk.output_strides));
        digest += hash(place, load_cell(walk.input + dot(position, walk.input_strides))) - hash(place, parameters.fill);
        position = advance(position, stride, walk.shape);
    }
    atomicAdd(&totals[0], items);
    atomicAdd(&totals[1], digest.x);
    atomicAdd(&totals[2], digest.y);
    workgroupBarrier();
    if lane < RECORD_WORDS {
        records[group * RECORD_WORDS + lane] = atomicLoad(&totals[lane]);
    }
}
