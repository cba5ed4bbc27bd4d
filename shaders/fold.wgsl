// Adding one term of each cell to a plane of a reduction. Its twin is src/cpu/fold.rs, and src/element/planes.rs has the words.
//
// An item is one cell, and a walk's output is the cell's place in the plane, which has a low and a high word for each.

// Mirrors `Request` in src/gpu/fold.rs.
struct Request {
    kind: u32,
    // Zero for integers.
    exponent_bits: u32,
    power: u32,
    // The words of the magnitude that a limb is the product of. 2 stands for a factor of one.
    first: u32,
    second: u32,
    half: u32,
    bias: u32,
    span: u32,
}

const COUNT = 0u;
const SEEN = 1u;
const SUM = 2u;
// The rest keep a maximum. For keys that takes two dispatches, since there is no atomic of 64 bits.
const LEVELS = 3u;
const HIGH_KEYS = 4u;
const LOW_KEYS = 5u;

@group(0) @binding(2) var<storage, read> cells: array<u32>;
@group(0) @binding(3) var<storage, read_write> plane: array<atomic<u32>>;
@group(0) @binding(4) var<storage, read_write> seen: array<atomic<u32>>;
@group(0) @binding(5) var<uniform> request: Request;

var<workgroup> seen_here: atomic<u32>;

fn plus(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn negated(a: vec2<u32>) -> vec2<u32> {
    return plus(~a, vec2(1u, 0u));
}

fn product(a: u32, b: u32) -> vec2<u32> {
    let crossed = vec2(a & 0xffffu, a >> 16u) * vec2(b >> 16u, b & 0xffffu);
    let straight = vec2((a & 0xffffu) * (b & 0xffffu), (a >> 16u) * (b >> 16u));
    return plus(plus(straight, vec2(crossed.x << 16u, crossed.x >> 16u)), vec2(crossed.y << 16u, crossed.y >> 16u));
}

fn shifted(limb: u32, by: u32) -> vec2<u32> {
    if by >= 32u {
        return vec2(0u, limb << (by - 32u));
    }
    return vec2(limb << by, (limb >> 1u) >> (31u - by));
}

struct Value {
    // The low word and the high one.
    magnitude: vec2<u32>,
    level: u32,
    is_negative: bool,
    is_finite: bool,
}

fn taken_apart(cell: vec4<u32>) -> Value {
    let unused = 32u - 8u * min(CELL_BYTES, 4u);
    let is_negative = (cell.x & parameters.key_flip) != 0u;
    if request.exponent_bits == 0u {
        if CELL_BYTES == 8u {
            return Value(select(cell.yx, negated(cell.yx), is_negative), 0u, is_negative, true);
        }
        return Value(vec2(select(cell.x, 0u - cell.x, is_negative) >> unused, 0u), 0u, is_negative, true);
    }
    let field = (cell.x << 1u) >> (32u - request.exponent_bits);
    let leading_one = 1u << (31u - request.exponent_bits);
    let top = (cell.x & (leading_one - 1u)) | select(0u, leading_one, field != 0u);
    let magnitude = select(vec2(top >> unused, 0u), vec2(cell.y, top), CELL_BYTES == 8u);
    return Value(magnitude, max(field, 1u) - 1u, is_negative, field != (1u << request.exponent_bits) - 1u);
}

fn summand(value: Value) -> vec2<u32> {
    let factors = vec3(value.magnitude, 1u);
    let limb = product(factors[request.first], factors[request.second])[request.half];
    let shift = request.power * value.level + request.bias;
    let magnitude = shifted(select(0u, limb, shift < request.span), shift & 63u);
    return select(magnitude, negated(magnitude), value.is_negative && request.power == 1u);
}

// Zero changes no place, whatever the kind.
fn term(cell: vec4<u32>, place: u32) -> vec2<u32> {
    if request.kind == SEEN {
        return vec2(1u, 0u);
    }
    let value = taken_apart(cell);
    if !value.is_finite || !is_valid(cell) {
        return vec2(0u);
    }
    // For the least key, `bias` has all bits set.
    let key = sort_key(cell) ^ vec2(request.bias);
    switch request.kind {
        case COUNT: { return vec2(1u, 0u); }
        case SUM: { return summand(value); }
        case LEVELS: { return select(vec2(0u), vec2(value.level + 1u, ~value.level), any(value.magnitude != vec2(0u))); }
        case HIGH_KEYS: { return vec2(0u, key.x); }
        default: { return vec2(select(0u, key.y, key.x == atomicLoad(&plane[2u * place + 1u])), 0u); }
    }
}

fn hand_in(place: u32, total: vec2<u32>) {
    var high = total.y;
    if request.kind >= LEVELS {
        if total.x != 0u {
            atomicMax(&plane[2u * place], total.x);
        }
        if high != 0u {
            atomicMax(&plane[2u * place + 1u], high);
        }
        return;
    }
    if total.x != 0u {
        high += u32(atomicAdd(&plane[2u * place], total.x) > ~total.x);
    }
    if high != 0u {
        atomicAdd(&plane[2u * place + 1u], high);
    }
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
    // An invocation keeps its own total for as long as its cells go to one place.
    var place = walk.output;
    var total = vec2(0u);
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        let next = walk.output + dot(position, walk.output_strides);
        if next != place {
            hand_in(place, total);
            place = next;
            total = vec2(0u);
        }
        let own = term(load_cell(walk.input + dot(position, walk.input_strides)), place);
        total = select(plus(total, own), max(total, own), request.kind >= LEVELS);
        position = advance(position, stride, walk.shape);
    }
    hand_in(place, total);

    atomicAdd(&seen_here, items);
    workgroupBarrier();
    if lane == 0u {
        atomicAdd(&seen[0], atomicLoad(&seen_here));
    }
}
