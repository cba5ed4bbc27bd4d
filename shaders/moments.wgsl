// The exact sum of the finite valid cells and of their squares. Its twin is src/cpu/moments/.
//
// An item is one cell, and each workgroup writes one record, which src/gpu/moments.rs reads. Floats whose exponents lie
// in one band of eight are whole multiples of one power of two. A lane sums those in limbs of 16 bits, which cannot
// overflow, and only touches workgroup memory when it comes to another band.

@group(0) @binding(2) var<storage, read> cells: array<u32>;
@group(0) @binding(3) var<storage, read_write> records: array<u32>;

// Zero for an integer.
override EXPONENT_BITS: u32 = 0;
// A word of the sum is worth 2^8 of the one before it, and a word of the squares 2^16.
override SUM_WORDS: u32 = 8;

// The words of a record. Those of the squares follow those of the sum, which are signed.
const SEEN = 0u;
const INFINITE = 1u;
const SUM = 2u;

var<workgroup> totals: array<atomic<u32>, 530>;

var<private> band: u32;
var<private> sum: vec4<u32>;
var<private> low_squares: vec4<u32>;
var<private> high_squares: vec4<u32>;

// A number in units of its band. Its low word comes first.
struct Whole {
    band: u32,
    magnitude: vec2<u32>,
    is_negative: bool,
}

fn shifted_right(number: vec2<u32>, count: u32) -> vec2<u32> {
    if count >= 32u {
        return vec2(number.y >> (count - 32u), 0u);
    }
    return vec2((number.x >> count) | ((number.y << 1u) << (31u - count)), number.y >> count);
}

fn whole_integer(cell: vec4<u32>) -> Whole {
    let is_negative = (cell.x & parameters.key_flip) != 0u;
    var aligned = cell.yx;
    if is_negative {
        aligned = vec2(0u - cell.y, ~cell.x + u32(cell.y == 0u));
    }
    return Whole(0u, shifted_right(aligned, 64u - 8u * min(CELL_BYTES, 8u)), is_negative);
}

fn whole_float(cell: vec4<u32>) -> Whole {
    let below_field = 31u - EXPONENT_BITS;
    let absolute = cell.x & 0x7fffffffu;
    let level = max(absolute >> below_field, 1u) - 1u;
    // What is left of the exponent's field is the leading one.
    let mantissa = shifted_right(vec2(cell.y, absolute - (level << below_field)), 64u - 8u * min(CELL_BYTES, 8u));
    let shift = level % 8u;
    let magnitude = vec2(mantissa.x << shift, (mantissa.y << shift) | ((mantissa.x >> 1u) >> (31u - shift)));
    return Whole(level / 8u, magnitude, cell.x != absolute);
}

fn carried(limbs: vec4<u32>, carry: ptr<function, u32>) -> vec4<u32> {
    let x = limbs.x + *carry;
    let y = limbs.y + (x >> 16u);
    let z = limbs.z + (y >> 16u);
    let w = limbs.w + (z >> 16u);
    *carry = w >> 16u;
    return vec4(x, y, z, w) & vec4(0xffffu);
}

// The products of one limb with all four, as five limbs that may have 17 bits.
struct Row {
    limbs: vec4<u32>,
    top: u32,
}

fn row_of(limb: u32, limbs: vec4<u32>) -> Row {
    let products = limb * limbs;
    let high = products >> vec4(16u);
    return Row((products & vec4(0xffffu)) + vec4(0u, high.xyz), high.w);
}

fn add(number: Whole) {
    let high_word = select(0u, number.magnitude.y, CELL_BYTES == 8u);
    let limbs = vec4(number.magnitude.x & 0xffffu, number.magnitude.x >> 16u, high_word & 0xffffu, high_word >> 16u);
    sum += select(limbs, vec4(0u) - limbs, number.is_negative);

    let a = row_of(limbs.x, limbs);
    let b = row_of(limbs.y, limbs);
    let c = row_of(limbs.z, limbs);
    let d = row_of(limbs.w, limbs);
    var carry = 0u;
    low_squares += carried(a.limbs + vec4(0u, b.limbs.xyz) + vec4(0u, 0u, c.limbs.xy) + vec4(0u, 0u, 0u, d.limbs.x), &carry);
    let upper = vec4(a.top + b.limbs.w, b.top, 0u, 0u) + vec4(c.limbs.zw, c.top, 0u) + vec4(d.limbs.yzw, d.top);
    high_squares += carried(upper, &carry);
}

fn share(first: u32, stride: u32, limbs: vec4<u32>) {
    if any(limbs != vec4(0u)) {
        atomicAdd(&totals[first], limbs.x);
        atomicAdd(&totals[first + stride], limbs.y);
        atomicAdd(&totals[first + 2u * stride], limbs.z);
        atomicAdd(&totals[first + 3u * stride], limbs.w);
    }
}

fn flush() {
    share(SUM + band, 2u, sum);
    share(SUM + SUM_WORDS + band, 1u, low_squares);
    share(SUM + SUM_WORDS + band + 4u, 1u, high_squares);
    sum = vec4(0u);
    low_squares = vec4(0u);
    high_squares = vec4(0u);
}

fn visit(cell: vec4<u32>) {
    if !is_valid(cell) {
        return;
    }
    if EXPONENT_BITS == 0u {
        add(whole_integer(cell));
        return;
    }
    if (cell.x & parameters.nan_mask) == parameters.nan_above {
        atomicAdd(&totals[INFINITE], 1u);
        return;
    }
    let number = whole_float(cell);
    if number.band != band && any(number.magnitude != vec2(0u)) {
        flush();
        band = number.band;
    }
    add(number);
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
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        visit(load_cell(walk.input + dot(position, walk.input_strides)));
        position = advance(position, stride, walk.shape);
    }
    flush();
    atomicAdd(&totals[SEEN], items);
    workgroupBarrier();

    let record_words = SUM + 2u * SUM_WORDS;
    for (var word = lane; word < record_words; word += WORKGROUP_SIZE) {
        records[group * record_words + word] = atomicLoad(&totals[word]);
    }
}
