// The reduction. Its twin is src/cpu/reduce.rs, and src/gpu/reduce.rs reads its records.
//
// Each workgroup writes one record. The sums of shared/moments.wgsl are taken in the same pass.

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

// What is done to each cell of a vector.
const GLANCE = 0u;
const MEASURE_VALID = 1u;
const JUDGE = 2u;

// What a glance at a vector has shown.
var<private> is_dense: bool;
var<private> is_fill: bool;

var<private> flags: u32;
var<private> valid: u32;
var<private> least = vec2(0xffffffffu);
var<private> greatest: vec2<u32>;
var<private> start = vec4(0xffffffffu);
var<private> last: vec4<u32>;

fn wide_min(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(~wide_max(~a, ~b), vec2(min(a.x, b.x), a.y), CELL_BYTES <= 4u);
}

// `cell` is valid.
fn measure(cell: vec4<u32>) {
    let key = sort_key(cell);
    least = wide_min(least, key);
    greatest = wide_max(greatest, key);
    add_to_moments(cell);
}

fn count(cells: u32, first_column: u32) {
    valid += cells;
    start.w = min(start.w, first_column);
    last.w = max(last.w, first_column + cells - 1u);
}

fn include_row() {
    start = min(start, vec4(here.row, start.w));
    last = max(last, vec4(here.row, last.w));
}

fn judge(cell: vec4<u32>, column: u32) {
    let counts = is_valid(cell);
    flags |= select(0u, HAS_DATA, counts) | select(NOT_ALL_FILL, 0u, same_bits(cell, parameters.fill)) | select(NOT_ALL_NAN, 0u, is_nan(cell));
    if MEASURE && counts {
        measure(cell);
        count(1u, column);
    }
}

fn on_cell(cell: vec4<u32>, slot: u32, action: u32) {
    if action == GLANCE {
        is_dense &= is_valid(cell);
        is_fill &= same_bits(cell, parameters.fill);
    } else if action == MEASURE_VALID {
        measure(cell);
    } else if here.column + slot < here.row_cells {
        judge(cell, here.column + slot);
    }
}

// Most vectors lie wholly in their row, and have only valid cells or only a missing fill value.
fn visit_vector(vector: vec4<u32>) {
    // With any number of markers, a second look would be too long for the drivers that count loop passes.
    let may_glance = MARKERS <= 2u && max(here.column, here.column + PER_VECTOR - 1u) < here.row_cells;
    is_dense = may_glance;
    is_fill = may_glance;
    if MARKERS <= 2u {
        for_each_cell(vector, GLANCE);
    }
    if is_dense {
        flags |= HAS_DATA | NOT_ALL_NAN | select(NOT_ALL_FILL, 0u, is_fill);
        if MEASURE {
            for_each_cell(vector, MEASURE_VALID);
            count(PER_VECTOR, here.column);
            include_row();
        }
    } else if is_fill {
        flags |= select(NOT_ALL_NAN, 0u, is_nan(parameters.fill));
    } else {
        let valid_before = valid;
        for_each_cell(vector, JUDGE);
        if valid != valid_before {
            include_row();
        }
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
    let items = visit_vectors(group, lane);

    let leads = lanes_max(lane) == lane;
    let shared_flags = lanes_or(flags);
    if leads && shared_flags != 0u {
        atomicOr(&totals[FLAGS], shared_flags);
    }
    share_sum(ITEMS, items, leads);
    if MEASURE {
        share_sum(VALID, valid, leads);
        share_max(LEAST, ~least.x, leads);
        share_max(GREATEST, greatest.x, leads);
        share_box(START, ~start, leads);
        share_box(END, select(last + 1u, vec4(0u), valid == 0u), leads);
    }
    share_moments();
    workgroupBarrier();
    write_moments(group, lane);
    if MEASURE && CELL_BYTES == 8u {
        share_low_word(LEAST, ~least, leads);
        share_low_word(GREATEST, greatest, leads);
        workgroupBarrier();
    }

    let record_words = select(1u, RECORD_WORDS, MEASURE);
    if lane < record_words {
        let seen = select(0u, atomicLoad(&totals[ITEMS]) << FLAG_BITS, lane == FLAGS);
        records[group * record_words + lane] = atomicLoad(&totals[lane]) | seen;
    }
}
