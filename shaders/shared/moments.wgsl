// The exact sum of the finite valid cells and of their squares. Its twin is src/cpu/moments/.
//
// It is a part of reduce.wgsl and of compare/values.wgsl. Each workgroup writes one record, which src/gpu/moments.rs reads. Floats whose exponents
// lie in one band of eight are whole multiples of one power of two. A lane sums those in limbs of 16 bits, and only
// touches workgroup memory when it comes to another band. Nothing overflows, since a workgroup has at most 2^15 cells.

@group(0) @binding(5) var<storage, read_write> moment_records: array<u32>;

// Zero for an integer.
override EXPONENT_BITS: u32 = 0;
// A word of the sum is worth 2^8 of the one before it, and a word of the squares 2^16.
override SUM_WORDS: u32 = 9;

// The words of a record. Those of the squares follow those of the sum, which are signed.
const INFINITE = 0u;
const SUM = 1u;

var<workgroup> moments: array<atomic<u32>, 531>;

// Sums of products of limbs, by their weight. The low halves are what `wrapped` has beyond the high ones.
struct Products {
    wrapped: vec4<u32>,
    high_halves: vec4<u32>,
}

var<private> band: u32;
var<private> sum: vec4<u32>;
var<private> low_squares: Products;
var<private> high_squares: Products;

// A number in units of its band. Its low word comes first.
struct Whole {
    band: u32,
    magnitude: vec2<u32>,
    is_negative: bool,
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
    let high_word = (mantissa.y << shift) | ((mantissa.x >> 1u) >> (31u - shift));
    return Whole(level / 8u, vec2(mantissa.x << shift, select(0u, high_word, CELL_BYTES == 8u)), cell.x != absolute);
}

fn carried(limbs: vec4<u32>, carry: ptr<function, u32>) -> vec4<u32> {
    let x = limbs.x + *carry;
    let y = limbs.y + (x >> 16u);
    let z = limbs.z + (y >> 16u);
    let w = limbs.w + (z >> 16u);
    *carry = w >> 16u;
    return vec4(x, y, z, w) & vec4(0xffffu);
}

fn add_products(sums: ptr<private, Products>, products: vec4<u32>, times: vec4<u32>) {
    (*sums).wrapped += times * products;
    (*sums).high_halves += times * (products >> vec4(16u));
}

fn add(number: Whole) {
    let high_word = select(0u, number.magnitude.y, CELL_BYTES == 8u);
    let limbs = vec4(number.magnitude.x & 0xffffu, number.magnitude.x >> 16u, high_word & 0xffffu, high_word >> 16u);
    sum += limbs * select(1u, 0xffffffffu, number.is_negative);

    // A product of two different limbs counts twice.
    add_products(&low_squares, limbs.xxyy * limbs.xyyz, vec4(1u, 2u, 1u, 2u));
    if CELL_BYTES == 8u {
        add_products(&low_squares, limbs.xxxx * limbs.xxzw, vec4(0u, 0u, 2u, 2u));
        add_products(&high_squares, limbs.zzwy * limbs.zwww, vec4(1u, 2u, 1u, 0u));
        add_products(&high_squares, limbs.yyyy * limbs.wwww, vec4(2u, 0u, 0u, 0u));
    }
}

// Four limbs of the squares. `below` is the high half of the weight before them.
fn limbs_of(sums: Products, below: u32, carry: ptr<function, u32>) -> vec4<u32> {
    return carried(sums.wrapped - (sums.high_halves << vec4(16u)) + vec4(below, sums.high_halves.xyz), carry);
}

fn share_limbs(first: u32, stride: u32, limbs: vec4<u32>) {
    if any(limbs != vec4(0u)) {
        atomicAdd(&moments[first], limbs.x);
        atomicAdd(&moments[first + stride], limbs.y);
        atomicAdd(&moments[first + 2u * stride], limbs.z);
        atomicAdd(&moments[first + 3u * stride], limbs.w);
    }
}

fn share_moments() {
    let squares = SUM + SUM_WORDS + band;
    var carry = 0u;
    share_limbs(SUM + band, 2u, sum);
    share_limbs(squares, 1u, limbs_of(low_squares, 0u, &carry));
    share_limbs(squares + 4u, 1u, limbs_of(high_squares, low_squares.high_halves.w, &carry));
    if CELL_BYTES == 8u && carry != 0u {
        atomicAdd(&moments[squares + 8u], carry);
    }
    sum = vec4(0u);
    low_squares = Products();
    high_squares = Products();
}

// `cell` is valid.
fn add_to_moments(cell: vec4<u32>) {
    if EXPONENT_BITS == 0u {
        add(whole_integer(cell));
        return;
    }
    var number = whole_float(cell);
    let is_infinite = (cell.x & parameters.nan_mask) == parameters.nan_above;
    if is_infinite | ((number.band != band) & any(number.magnitude != vec2(0u))) {
        if is_infinite {
            atomicAdd(&moments[INFINITE], 1u);
            number.magnitude = vec2(0u);
        } else {
            share_moments();
            band = number.band;
        }
    }
    add(number);
}

fn write_moments(group: u32, lane: u32) {
    let record_words = SUM + 2u * SUM_WORDS;
    for (var word = lane; word < record_words; word += WORKGROUP_SIZE) {
        moment_records[group * record_words + word] = atomicLoad(&moments[word]);
    }
}
