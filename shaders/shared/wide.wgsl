// Unsigned numbers of 64 and 128 bits, which WGSL lacks. The low word comes first.

fn wide_sum(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn wide_difference(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn is_below(a: vec2<u32>, b: vec2<u32>) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

// These two take a count below 64.
fn shifted_right(number: vec2<u32>, count: u32) -> vec2<u32> {
    if count >= 32u {
        return vec2(number.y >> (count - 32u), 0u);
    }
    return vec2((number.x >> count) | ((number.y << 1u) << (31u - count)), number.y >> count);
}

fn shifted_left(number: vec2<u32>, count: u32) -> vec2<u32> {
    if count >= 32u {
        return vec2(0u, number.x << (count - 32u));
    }
    return vec2(number.x << count, (number.y << count) | ((number.x >> 1u) >> (31u - count)));
}

fn wide_product(a: u32, b: u32) -> vec2<u32> {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let first_middle = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let second_middle = (a & 0xffffu) * (b >> 16u) + (first_middle & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (first_middle >> 16u) + (second_middle >> 16u));
}

fn long_product(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
    let low = wide_product(a.x, b.x);
    let first_middle = wide_sum(wide_product(a.y, b.x), vec2(low.y, 0u));
    let second_middle = wide_sum(wide_product(a.x, b.y), vec2(first_middle.x, 0u));
    let high = wide_sum(wide_sum(wide_product(a.y, b.y), vec2(first_middle.y, 0u)), vec2(second_middle.y, 0u));
    return vec4(low.x, second_middle.x, high);
}
