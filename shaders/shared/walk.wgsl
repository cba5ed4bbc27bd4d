// How workgroups share out a table of walks, which are strided boxes of up to four axes. Mirrors `Parameters` and `Walk` in src/gpu/table.rs.
//
// An invocation takes at most `parameters.passes` items, because some drivers silently end long loops.

override WORKGROUP_SIZE: u32 = 256;

struct Parameters {
    groups: u32,
    walks: u32,
    passes: u32,
    whole_vectors: u32,
    nan_mask: u32,
    nan_above: u32,
    key_flip: u32,
    key_flip_negative: u32,
    marker_count: u32,
    fill: vec4<u32>,
    markers: array<vec4<u32>, 32>,
}

// A box of items. `shape.w` counts the items of a row, and `row_cells` its cells.
struct Walk {
    shape: vec4<u32>,
    input_strides: vec4<u32>,
    output_strides: vec4<u32>,
    input: u32,
    output: u32,
    row_cells: u32,
    first_group: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> walks: array<Walk>;

// Dispatches have two dimensions, since one holds only 65,535 workgroups.
fn group_number(id: vec3<u32>, counts: vec3<u32>) -> u32 {
    return id.y * counts.x + id.x;
}

fn walk_of(group: u32) -> Walk {
    var low = 0u;
    var high = parameters.walks;
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if walks[middle].first_group <= group {
            low = middle;
        } else {
            high = middle;
        }
    }
    return walks[low];
}

fn unravel(item: u32, shape: vec4<u32>) -> vec4<u32> {
    let row = item / shape.w;
    let plane = row / shape.z;
    return vec4(plane / shape.y, plane % shape.y, row % shape.z, item % shape.w);
}

// Neighbouring invocations start at neighbouring items, so their loads and stores coalesce.
fn first_position(walk: Walk, group: u32, lane: u32) -> vec4<u32> {
    return unravel((group - walk.first_group) * parameters.passes * WORKGROUP_SIZE + lane, walk.shape);
}

// Adds with carries, which keeps division out of the loops.
fn advance(position: vec4<u32>, stride: vec4<u32>, shape: vec4<u32>) -> vec4<u32> {
    var next = vec4(position.xy, position.zw + stride.zw);
    if next.w >= shape.w {
        next.w -= shape.w;
        next.z += 1u;
    }
    // Most steps stay in their plane.
    if next.z >= shape.z || (stride.x | stride.y) != 0u {
        let carry = u32(next.z >= shape.z);
        next += vec4(stride.x, stride.y + carry, 0u - carry * shape.z, 0u);
        if next.y >= shape.y {
            next.y -= shape.y;
            next.x += 1u;
        }
    }
    return next;
}
