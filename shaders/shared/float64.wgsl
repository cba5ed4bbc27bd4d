// float64 as its bits, since WGSL lacks it. Results are rounded to the nearest and to even, as the host's are.
//
// The low word comes first. No operand is NaN, and the sign of a zero is not kept.

const SIGN_BIT = 0x80000000u;
const INFINITY = vec2(0u, 0x7ff00000u);

// A mantissa times two to an exponent.
struct Scaled {
    mantissa: vec2<u32>,
    exponent: i32,
}

fn magnitude_of(number: vec2<u32>) -> vec2<u32> {
    return vec2(number.x, number.y & ~SIGN_BIT);
}

fn is_infinite_float(number: vec2<u32>) -> bool {
    return magnitude_of(number).y == INFINITY.y;
}

fn parts_of(number: vec2<u32>) -> Scaled {
    let absolute = magnitude_of(number);
    let level = max(absolute.y >> 20u, 1u) - 1u;
    return Scaled(vec2(absolute.x, absolute.y - (level << 20u)), i32(level) - 1074);
}

// With the highest bit set. It is not zero.
fn normalised(number: Scaled) -> Scaled {
    let words = countLeadingZeros(number.mantissa);
    let zeros = select(words.y, 32u + words.x, words.y == 32u);
    return Scaled(shifted_left(number.mantissa, zeros), number.exponent - i32(zeros));
}

// The lowest bit is set if any that is lost was, which is all that rounding needs of them.
fn shifted_sticky(number: vec2<u32>, count: u32) -> vec2<u32> {
    let kept = shifted_right(number, min(count, 63u));
    return kept | vec2(u32(any(shifted_left(kept, min(count, 63u)) != number)), 0u);
}

fn rounded(sign: u32, number: Scaled) -> vec2<u32> {
    if all(number.mantissa == vec2(0u)) {
        return vec2(0u);
    }
    let normal = normalised(number);
    let level = normal.exponent + 1085;
    if level >= 2046 {
        return INFINITY | vec2(0u, sign);
    }
    let mantissa = shifted_sticky(normal.mantissa, u32(max(-level, 0)));
    let kept = shifted_right(mantissa, 11u);
    let rounds_up = (mantissa.x & 0x7ffu) + (kept.x & 1u) > 0x400u;
    return wide_sum(kept, vec2(u32(rounds_up), u32(max(level, 0)) << 20u)) | vec2(0u, sign);
}

// They are not opposite infinities.
fn float_sum(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let is_second_larger = is_below(magnitude_of(a), magnitude_of(b));
    let larger = select(a, b, is_second_larger);
    let smaller = select(b, a, is_second_larger);
    if is_infinite_float(larger) {
        return larger;
    }
    let large = parts_of(larger);
    let small = parts_of(smaller);
    let first = shifted_left(large.mantissa, 10u);
    let second = shifted_sticky(shifted_left(small.mantissa, 10u), u32(large.exponent - small.exponent));
    let mantissa = select(wide_sum(first, second), wide_difference(first, second), ((a.y ^ b.y) & SIGN_BIT) != 0u);
    return rounded(larger.y & SIGN_BIT, Scaled(mantissa, large.exponent - 10));
}

// Zero times infinity is zero.
fn float_product(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let sign = (a.y ^ b.y) & SIGN_BIT;
    if all(magnitude_of(a) == vec2(0u)) || all(magnitude_of(b) == vec2(0u)) {
        return vec2(0u);
    }
    if is_infinite_float(a) || is_infinite_float(b) {
        return INFINITY | vec2(0u, sign);
    }
    let first = normalised(parts_of(a));
    let second = normalised(parts_of(b));
    let product = long_product(first.mantissa, second.mantissa);
    let mantissa = product.zw | vec2(u32(any(product.xy != vec2(0u))), 0u);
    return rounded(sign, Scaled(mantissa, first.exponent + second.exponent + 64));
}
