// Comparing physical values within a tolerance. Its twin is src/cpu/nearness.rs.
//
// Each side has its own type. The cells of shared/moments.wgsl are the errors, which are float64.

// Mirrors `SideRow` in src/gpu/nearness.rs.
struct Side {
    cell_bytes: u32,
    // Zero for an integer, which has at most four bytes.
    exponent_bits: u32,
    is_signed: u32,
    is_packed: u32,
    scale: vec2<u32>,
    offset: vec2<u32>,
    marker_count: u32,
    markers: array<vec2<u32>, 32>,
}

struct Tolerance {
    absolute: vec2<u32>,
    relative: vec2<u32>,
    sides: array<Side, 2>,
}

@group(0) @binding(6) var<storage, read> tolerance: Tolerance;
@group(0) @binding(7) var<storage, read_write> error_records: array<u32>;

// The words of a record.
const ONE_SIDED = 0u;
const VALID_ON_BOTH = 1u;
const GREATEST = 2u;
const ERROR_WORDS = 4u;
const MISSING = vec2(0xffffffffu);

var<workgroup> error_totals: array<atomic<u32>, ERROR_WORDS>;
var<private> one_sided: u32;
var<private> valid_on_both: u32;
var<private> greatest: vec2<u32>;

// A cell of up to four bytes as float64.
fn widened(bits: u32, side: u32) -> vec2<u32> {
    let aligned = bits << (32u - 8u * tolerance.sides[side].cell_bytes);
    let sign = select(0u, aligned & SIGN_BIT, tolerance.sides[side].is_signed != 0u);
    let exponent_bits = tolerance.sides[side].exponent_bits;
    if exponent_bits == 0u {
        let exponent = 8 * i32(tolerance.sides[side].cell_bytes) - 32;
        return rounded(sign, Scaled(vec2(select(aligned, 0u - aligned, sign != 0u), 0u), exponent));
    }
    let below_field = 31u - exponent_bits;
    let absolute = aligned & ~SIGN_BIT;
    let infinity = ((1u << exponent_bits) - 1u) << below_field;
    if absolute >= infinity {
        return select(MISSING, INFINITY | vec2(0u, sign), absolute == infinity);
    }
    let level = max(absolute >> below_field, 1u) - 1u;
    let exponent = i32(level) + 2 - (1 << (exponent_bits - 1u)) - i32(below_field);
    return rounded(sign, Scaled(vec2(absolute - (level << below_field), 0u), exponent));
}

// `words` start with that of cell number `index`.
fn physical(index: u32, words: vec2<u32>, side: u32) -> vec2<u32> {
    let cell_bytes = tolerance.sides[side].cell_bytes;
    var bits = words;
    var value = words;
    if cell_bytes < 8u {
        bits = vec2(extractBits(words.x, 8u * (index * cell_bytes % 4u), 8u * cell_bytes), 0u);
        value = widened(bits.x, side);
    }
    var is_missing = is_below(INFINITY, magnitude_of(value));
    for (var n = 0u; n < tolerance.sides[side].marker_count; n++) {
        is_missing |= all(bits == tolerance.sides[side].markers[n]);
    }
    if is_missing {
        return MISSING;
    }
    if tolerance.sides[side].is_packed != 0u {
        return float_sum(float_product(value, tolerance.sides[side].scale), tolerance.sides[side].offset);
    }
    return value;
}

// The numbers of a cell's first and last word.
fn words_on(side: u32, index: u32) -> vec2<u32> {
    let cell_bytes = tolerance.sides[side].cell_bytes;
    return vec2(index * cell_bytes / 4u) + vec2(0u, cell_bytes / 8u);
}

fn differs(index: u32, other_index: u32) -> bool {
    let ours = words_on(0u, index);
    let theirs = words_on(1u, other_index);
    let first = physical(index, vec2(cells[ours.x], cells[ours.y]), 0u);
    let second = physical(other_index, vec2(others[theirs.x], others[theirs.y]), 1u);
    let is_missing = vec2(all(first == MISSING), all(second == MISSING));
    if any(is_missing) {
        one_sided += u32(!all(is_missing));
        return !all(is_missing);
    }
    valid_on_both += 1u;
    if all(first == second) {
        return false;
    }
    let error = magnitude_of(float_sum(first, second ^ vec2(0u, SIGN_BIT)));
    greatest = select(greatest, error, is_below(greatest, error));
    add_to_moments(vec4(error.yx, 0u, 0u));
    let most = float_sum(tolerance.absolute, float_product(tolerance.relative, magnitude_of(second)));
    return is_below(most, error) || is_infinite_float(error);
}

fn share_errors() {
    atomicAdd(&error_totals[ONE_SIDED], one_sided);
    atomicAdd(&error_totals[VALID_ON_BOTH], valid_on_both);
    atomicMax(&error_totals[GREATEST + 1u], greatest.y);
    share_moments();
}

// The low word of the greatest error is chosen among the lanes that have its high word.
fn write_errors(group: u32, lane: u32) {
    if greatest.y == atomicLoad(&error_totals[GREATEST + 1u]) {
        atomicMax(&error_totals[GREATEST], greatest.x);
    }
    workgroupBarrier();
    if lane < ERROR_WORDS {
        error_records[group * ERROR_WORDS + lane] = atomicLoad(&error_totals[lane]);
    }
    write_moments(group, lane);
}
