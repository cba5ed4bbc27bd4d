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

// The word of the next bit, and the three before it.
struct Held {
    index: u32,
    words: vec4<u32>,
}

// Counted from the start of the stream's first word.
fn next_bit(stream: Backward) -> i32 {
    return i32(8u * (stream.start % 4u)) + stream.left - 1;
}

fn next_word(stream: Backward) -> u32 {
    return stream.start / 4u + bitcast<u32>(next_bit(stream) >> 5u);
}

fn hold(stream: Backward) -> Held {
    let index = next_word(stream);
    return Held(index, vec4(encoded_word(index), encoded_word(index - 1u), encoded_word(index - 2u), encoded_word(index - 3u)));
}

// Most steps move on by a word at most. What is loaded then is not needed before the next.
fn catch_up(held: Held, stream: Backward) -> Held {
    let index = next_word(stream);
    if held.index - index > 1u {
        return hold(stream);
    }
    return Held(index, select(held.words, vec4(held.words.yzw, encoded_word(index - 3u)), held.index != index));
}

// The next 96 bits, from the highest bit of `x` on.
fn bits_of(held: Held, stream: Backward) -> vec3<u32> {
    let skipped = u32(~next_bit(stream) & 31);
    let words = held.words;
    return vec3(
        bits_below(words.x, words.y, skipped),
        bits_below(words.y, words.z, skipped),
        bits_below(words.z, words.w, skipped),
    );
}

fn peek(stream: Backward) -> vec3<u32> {
    return bits_of(hold(stream), stream);
}

fn touch_backward(stream: Backward) -> u32 {
    return touch_ahead(stream.start + u32(stream.left) / 8u, -1);
}

// The highest `count` bits, which are fewer than 32.
fn highest(bits: u32, count: u32) -> u32 {
    return (bits >> 1u) >> (31u - count);
}
