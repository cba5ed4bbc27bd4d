// The reduction. Its twin is src/cpu/reduce.rs, and src/gpu/reduce.rs reads its records.
//
// An item is one aligned 16-byte vector of a row. Each workgroup writes one record.

@group(0) @binding(2) var<storage, read> vectors: array<vec4<u32>>;
// The same cells as `vectors`, for a buffer that ends within a vector.
@group(0) @binding(3) var<storage, read> words: array<u32>;
@group(0) @binding(4) var<storage, read_write> records: array<u32>;

// Whether to find the count, the extremes and the box, beyond the flags.
override MEASURE: bool = false;

const HAS_DATA = 1u;
const NOT_ALL_FILL = 2u;
const NOT_ALL_NAN = 4u;
const FLAG_BITS = 3u;

// The words of a record. Minima are kept inverted, so that everything is a maximum that starts at zero.
const FLAGS = 0u; // and above them the number of items seen, which proves that no loop was cut short
const ITEMS = 1u;
const VALID = 2u;
const LEAST = 4u;
const GREATEST = 6u;
const START = 8u;
const END = 12u;
const RECORD_WORDS = 16u;

var<workgroup> totals: array<atomic<u32>, RECORD_WORDS>;

var<private> flags: u32;
var<private> valid: u32;
var<private> least: vec2<u32>;
var<private> greatest: vec2<u32>;
var<private> start: vec4<u32>;
var<private> end: vec4<u32>;

fn load(index: u32) -> vec4<u32> {
    if index < parameters.whole_vectors {
        return vectors[index];
    }
    let last = arrayLength(&words) - 1u;
    return vec4(words[min(4u * index, last)], words[min(4u * index + 1u, last)], words[min(4u * index + 2u, last)], 0u);
}

// A column before the start of the row has wrapped around, so one comparison rules out both ends.
fn visit(cell: vec4<u32>, column: u32, row_cells: u32) {
    if column >= row_cells {
        return;
    }
    let counts = is_valid(cell);
    flags |= select(0u, HAS_DATA, counts) | select(NOT_ALL_FILL, 0u, same_bits(cell, parameters.fill)) | select(NOT_ALL_NAN, 0u, is_nan(cell));
    if MEASURE && counts {
        let key = sort_key(cell);
        valid += 1u;
        least = wide_max(least, ~key);
        greatest = wide_max(greatest, key);
        start.w = max(start.w, ~column);
        end.w = max(end.w, column + 1u);
    }
}

fn visit_word(word: u32, column: u32, row_cells: u32) {
    visit(narrow_cell(word, 0u), column, row_cells);
    if CELL_BYTES <= 2u {
        visit(narrow_cell(word, 1u), column + 1u, row_cells);
    }
    if CELL_BYTES == 1u {
        visit(narrow_cell(word, 2u), column + 2u, row_cells);
        visit(narrow_cell(word, 3u), column + 3u, row_cells);
    }
}

fn visit_vector(vector: vec4<u32>, column: u32, row_cells: u32) {
    if CELL_BYTES == 16u {
        visit(vector.wzyx, column, row_cells);
    } else if CELL_BYTES == 8u {
        visit(vec4(vector.yx, 0u, 0u), column, row_cells);
        visit(vec4(vector.wz, 0u, 0u), column + 1u, row_cells);
    } else {
        let per_word = 4u / CELL_BYTES;
        visit_word(vector.x, column, row_cells);
        visit_word(vector.y, column + per_word, row_cells);
        visit_word(vector.z, column + 2u * per_word, row_cells);
        visit_word(vector.w, column + 3u * per_word, row_cells);
    }
}

fn share_max(word: u32, value: u32, leads: bool) {
    let combined = lanes_max(value);
    if leads && combined != 0u {
        atomicMax(&totals[word], combined);
    }
}

fn share_sum(word: u32, value: u32, leads: bool) {
    let combined = lanes_sum(value);
    if leads && combined != 0u {
        atomicAdd(&totals[word], combined);
    }
}

fn share_box(word: u32, corner: vec4<u32>, leads: bool) {
    share_max(word, corner.x, leads);
    share_max(word + 1u, corner.y, leads);
    share_max(word + 2u, corner.z, leads);
    share_max(word + 3u, corner.w, leads);
}

// There are no 64-bit atomics: once the high words are settled, only their holders offer a low word.
fn share_low_word(word: u32, key: vec2<u32>, leads: bool) {
    share_max(word + 1u, select(0u, key.y, key.x == atomicLoad(&totals[word])), leads);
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
    let per_vector = 16u / CELL_BYTES;
    let stride = unravel(WORKGROUP_SIZE, walk.shape);
    var position = first_position(walk, group, lane);
    var items = 0u;
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        let row = walk.input + dot(position.xyz, walk.input_strides.xyz);
        let index = row / per_vector + position.w;
        let valid_before = valid;
        visit_vector(load(index), index * per_vector - row, walk.row_cells);
        if MEASURE && valid != valid_before {
            start = max(start, vec4(~position.xyz, 0u));
            end = max(end, vec4(position.xyz + 1u, 0u));
        }
        position = advance(position, stride, walk.shape);
    }

    let leads = lanes_max(lane) == lane;
    let shared_flags = lanes_or(flags);
    if leads && shared_flags != 0u {
        atomicOr(&totals[FLAGS], shared_flags);
    }
    share_sum(ITEMS, items, leads);
    if MEASURE {
        share_sum(VALID, valid, leads);
        share_max(LEAST, least.x, leads);
        share_max(GREATEST, greatest.x, leads);
        share_box(START, start, leads);
        share_box(END, end, leads);
    }
    workgroupBarrier();
    if MEASURE && CELL_BYTES == 8u {
        share_low_word(LEAST, least, leads);
        share_low_word(GREATEST, greatest, leads);
        workgroupBarrier();
    }

    let record_words = select(1u, RECORD_WORDS, MEASURE);
    if lane < record_words {
        let seen = select(0u, atomicLoad(&totals[ITEMS]) << FLAG_BITS, lane == FLAGS);
        records[group * record_words + lane] = atomicLoad(&totals[lane]) | seen;
    }
}
