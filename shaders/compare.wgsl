// Finding the cells in which two boxes differ. A file in compare/ says when they do, and src/gpu/compare.rs reads the records.
//
// An item is one cell on either side: a walk's input is in `cells`, and its output in `others`.
// Each workgroup writes one record.

@group(0) @binding(2) var<storage, read> cells: array<u32>;
@group(0) @binding(3) var<storage, read> others: array<u32>;
@group(0) @binding(4) var<storage, read_write> records: array<u32>;

// The words of a record. The start of the box is kept inverted, so that it too is a maximum that starts at zero.
const SEEN = 0u;
const DIFFERING = 1u;
const START = 2u;
const END = 6u;
const RECORD_WORDS = 10u;

var<workgroup> totals: array<atomic<u32>, RECORD_WORDS>;

fn share_corner(word: u32, corner: vec4<u32>) {
    atomicMax(&totals[word], corner.x);
    atomicMax(&totals[word + 1u], corner.y);
    atomicMax(&totals[word + 2u], corner.z);
    atomicMax(&totals[word + 3u], corner.w);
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
    var differing = 0u;
    var start = vec4(0u);
    var end = vec4(0u);
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        if differs(walk.input + dot(position, walk.input_strides), walk.output + dot(position, walk.output_strides)) {
            differing += 1u;
            start = max(start, ~position);
            end = max(end, position + 1u);
        }
        position = advance(position, stride, walk.shape);
    }

    atomicAdd(&totals[SEEN], items);
    if differing > 0u {
        atomicAdd(&totals[DIFFERING], differing);
        share_corner(START, start);
        share_corner(END, end);
    }
    share_errors();
    workgroupBarrier();
    write_errors(group, lane);
    if lane < RECORD_WORDS {
        records[group * RECORD_WORDS + lane] = atomicLoad(&totals[lane]);
    }
}
