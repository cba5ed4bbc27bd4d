// Reading the encoded bytes, forwards and as zstd's backward bit streams.
//
// Reads are wider than what is consumed, so they may see a neighbour's bytes. Callers check what they consume.

@group(0) @binding(1) var<storage, read> encoded: array<u32>;

fn encoded_word(index: u32) -> u32 {
    return encoded[min(index, arrayLength(&encoded) - 1u)];
}

fn encoded_byte(address: u32) -> u32 {
    return extractBits(encoded_word(address / 4u), 8u * (address % 4u), 8u);
}

fn four_encoded_bytes(address: u32) -> u32 {
    return bits_above(encoded_word(address / 4u), encoded_word(address / 4u + 1u), 8u * (address % 4u));
}

// Brings the next four cache sectors in at once, so that neighbouring lanes wait for memory together and seldom,
// instead of one of them at every step. The caller stores the result somewhere, or the loads would be dropped.
fn touch_ahead(address: u32, direction: i32) -> u32 {
    let at = bitcast<vec4<u32>>(i32(address / 4u) + direction * vec4(8, 16, 24, 32));
    return encoded_word(at.x) | encoded_word(at.y) | encoded_word(at.z) | encoded_word(at.w);
}

// A stream that is read from its end. `left` counts its unread bits, and is negative after an overrun.
struct Backward {
    start: u32,
    left: i32,
}

// The stream is not empty. Its bits lie below the highest set bit of its last byte, which must have one.
fn open_backward(start: u32, end: u32) -> Backward {
    let last = encoded_byte(end - 1u);
    return Backward(start, select(i32(8u * (end - 1u - start) + firstLeadingBit(last)), -1, last == 0u));
}

// The next 96 bits, from the highest bit of `x` on.
fn peek(stream: Backward) -> vec3<u32> {
    let next = i32(8u * (stream.start % 4u)) + stream.left - 1;
    let index = stream.start / 4u + bitcast<u32>(next >> 5u);
    let skipped = u32(~next & 31);
    let words = vec4(encoded_word(index), encoded_word(index - 1u), encoded_word(index - 2u), encoded_word(index - 3u));
    return vec3(
        bits_below(words.x, words.y, skipped),
        bits_below(words.y, words.z, skipped),
        bits_below(words.z, words.w, skipped),
    );
}

fn touch_backward(stream: Backward) -> u32 {
    return touch_ahead(stream.start + u32(stream.left) / 8u, -1);
}

// The highest `count` bits, which are fewer than 32.
fn highest(bits: u32, count: u32) -> u32 {
    return (bits >> 1u) >> (31u - count);
}
