// Checks a zstd frame's content checksum: the low half of XXH64 with the seed 0. Its twin is libzstd.
//
// A workgroup hashes one frame. The hash has four serial accumulators, which take 32 bytes together, a stripe. So in
// a step every lane loads and multiplies eight bytes, and four lanes fold them in while the next load is on its way.
//
// WORKGROUP_SIZE is a multiple of 4, up to 64. A 64-bit number is a pair with its low word first.

// Mirrors `ChecksumRow` in src/gpu/decode/rows.rs.
struct ChecksumRow {
    report: u32,
    expected: u32,
}

// src/gpu/decode/rows.rs knows its size.
struct Digest {
    phase: u32,
    stripes: u32,
    accumulators: array<vec2<u32>, 4>,
}

@group(0) @binding(1) var<storage, read> frames: array<ChecksumRow>;
@group(0) @binding(2) var<storage, read> progress: array<Progress>;
@group(0) @binding(3) var<storage, read> decoded: array<u32>;
// Zero at first.
@group(0) @binding(4) var<storage, read_write> digests: array<Digest>;

const PRIME_1 = vec2(0x85ebca87u, 0x9e3779b1u);
const PRIME_2 = vec2(0x27d4eb4fu, 0xc2b2ae3du);
const PRIME_3 = vec2(0x9e3779f9u, 0x165667b1u);
const PRIME_4 = vec2(0xc2b2ae63u, 0x85ebca77u);
const PRIME_5 = vec2(0x165667c5u, 0x27d4eb2fu);

var<workgroup> pairs: array<vec2<u32>, 64>;
var<workgroup> resumed: u32;

fn add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    // The high word of the low words' product, from their halves.
    let lowest = (a.x & 0xffffu) * (b.x & 0xffffu);
    let one_way = (a.x >> 16u) * (b.x & 0xffffu) + (lowest >> 16u);
    let other_way = (a.x & 0xffffu) * (b.x >> 16u) + (one_way & 0xffffu);
    let carried = (a.x >> 16u) * (b.x >> 16u) + (one_way >> 16u) + (other_way >> 16u);
    return vec2(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

// Leftwards, by fewer than 32 bits.
fn rotate(a: vec2<u32>, count: u32) -> vec2<u32> {
    return vec2(bits_below(a.x, a.y, count), bits_below(a.y, a.x, count));
}

fn fold(accumulator: vec2<u32>, product: vec2<u32>) -> vec2<u32> {
    return multiply(rotate(add(accumulator, product), 31u), PRIME_1);
}

fn scramble(a: vec2<u32>) -> vec2<u32> {
    return fold(vec2(0u), multiply(a, PRIME_2));
}

fn first_accumulator(lane: u32) -> vec2<u32> {
    let negated = add(~PRIME_1, vec2(1u, 0u));
    return select(select(negated, vec2(0u), lane == 2u), select(PRIME_2, add(PRIME_1, PRIME_2), lane == 0u), lane < 2u);
}

// Bytes past the frame's end may be anything, and are never hashed.
fn eight_bytes(address: u32) -> vec2<u32> {
    let index = min(address / 4u + vec3(0u, 1u, 2u), vec3(arrayLength(&decoded) - 1u));
    let words = vec3(decoded[index.x], decoded[index.y], decoded[index.z]);
    return vec2(bits_above(words.x, words.y, 8u * (address % 4u)), bits_above(words.y, words.z, 8u * (address % 4u)));
}

// The accumulators are the first four `pairs`.
fn finish(start: u32, end: u32) -> u32 {
    var hash = PRIME_5;
    if end - start >= 32u {
        hash = add(add(rotate(pairs[0], 1u), rotate(pairs[1], 7u)), add(rotate(pairs[2], 12u), rotate(pairs[3], 18u)));
        for (var n = 0u; n < 4u; n++) {
            hash = add(multiply(hash ^ scramble(pairs[n]), PRIME_1), PRIME_4);
        }
    }
    hash = add(hash, vec2(end - start, 0u));
    for (var at = end - (end - start) % 32u; at < end;) {
        let next = eight_bytes(at);
        if end - at >= 8u {
            hash = add(multiply(rotate(hash ^ scramble(next), 27u), PRIME_1), PRIME_4);
            at += 8u;
        } else if end - at >= 4u {
            hash = add(multiply(rotate(hash ^ multiply(vec2(next.x, 0u), PRIME_1), 23u), PRIME_2), PRIME_3);
            at += 4u;
        } else {
            hash = multiply(rotate(hash ^ multiply(vec2(next.x & 255u, 0u), PRIME_5), 11u), PRIME_1);
            at += 1u;
        }
    }
    hash = multiply(hash ^ vec2(hash.y >> 1u, 0u), PRIME_2);
    hash = multiply(hash ^ vec2(bits_above(hash.x, hash.y, 29u), hash.y >> 29u), PRIME_3);
    return hash.x ^ hash.y;
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = launch.first + group_number(id, counts);
    if number >= launch.end {
        return;
    }
    let frame = progress[frames[number].report];
    if frame.phase != DONE {
        return;
    }
    if lane == 0u {
        resumed = digests[number].stripes;
    }
    var stripes = workgroupUniformLoad(&resumed);
    var accumulator = first_accumulator(lane);
    if stripes > 0u && lane < 4u {
        accumulator = digests[number].accumulators[lane];
    }

    let all_stripes = (frame.written - frame.frame_start) / 32u;
    var next = eight_bytes(frame.frame_start + 32u * stripes + 8u * lane);
    for (var n = 0u; n < launch.steps && stripes < all_stripes; n++) {
        pairs[lane] = multiply(next, PRIME_2);
        workgroupBarrier();
        let count = min(WORKGROUP_SIZE / 4u, all_stripes - stripes);
        stripes += count;
        next = eight_bytes(frame.frame_start + 32u * stripes + 8u * lane);
        for (var pair = lane; lane < 4u && pair < 4u * count; pair += 4u) {
            accumulator = fold(accumulator, pairs[pair]);
        }
        workgroupBarrier();
    }

    if lane < 4u {
        digests[number].accumulators[lane] = accumulator;
        pairs[lane] = accumulator;
    }
    workgroupBarrier();
    if lane == 0u {
        digests[number].stripes = stripes;
        if stripes == all_stripes {
            let matches = finish(frame.frame_start, frame.written) == frames[number].expected;
            digests[number].phase = select(DAMAGED, DONE, matches);
        }
    }
}
