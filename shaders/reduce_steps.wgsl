// The reduction of each step along an axis. Its twin is src/cpu/reduce.rs, and src/gpu/steps.rs reads its records.
//
// An item is one cell, and a walk's output is the number of its step's record. An invocation keeps its own totals
// for as long as it stays in one step, and the host lays walks out so that it mostly does.

@group(0) @binding(2) var<storage, read> cells: array<u32>;
@group(0) @binding(3) var<storage, read_write> records: array<atomic<u32>>;

// There are no 64-bit atomics: in a second dispatch, the holders of the settled high words offer their low words.
override LOW_WORDS: bool = false;

// The words of a record. The least key is kept inverted, so that everything is a maximum that starts at zero.
const SEEN = 0u;
const VALID = 1u;
const LEAST = 2u;
const GREATEST = 4u;
const RECORD_WORDS = 6u;

var<private> seen: u32;
var<private> valid: u32;
var<private> least: vec2<u32>;
var<private> greatest: vec2<u32>;

fn offer(word: u32, key: vec2<u32>) {
    if !LOW_WORDS {
        // Most offers lose, and a load is cheaper than a contended write.
        if key.x > atomicLoad(&records[word]) {
            atomicMax(&records[word], key.x);
        }
    } else if key.x == atomicLoad(&records[word]) {
        atomicMax(&records[word + 1u], key.y);
    }
}

fn flush(record: u32) {
    let base = record * RECORD_WORDS;
    if seen > 0u {
        atomicAdd(&records[base + SEEN], seen);
    }
    if valid > 0u {
        if !LOW_WORDS {
            atomicAdd(&records[base + VALID], valid);
        }
        offer(base + LEAST, least);
        offer(base + GREATEST, greatest);
    }
    seen = 0u;
    valid = 0u;
    least = vec2(0u);
    greatest = vec2(0u);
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
    var record = 0u;
    for (var items = 0u; items < parameters.passes && position.x < walk.shape.x; items++) {
        let own = walk.output + dot(position, walk.output_strides);
        if own != record {
            flush(record);
            record = own;
        }
        let cell = load_cell(walk.input + dot(position, walk.input_strides));
        seen += 1u;
        if is_valid(cell) {
            valid += 1u;
            least = wide_max(least, ~sort_key(cell));
            greatest = wide_max(greatest, sort_key(cell));
        }
        position = advance(position, stride, walk.shape);
    }
    flush(record);
}
