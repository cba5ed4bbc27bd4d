// The strided copy for rows that are whole 16-byte vectors on both sides. Its twin is src/cpu/copy.rs.
//
// An item is one vector.

@group(0) @binding(2) var<storage, read> input: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read_write> output: array<vec4<u32>>;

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
    for (var n = 0u; n < parameters.passes && position.x < walk.shape.x; n++) {
        output[walk.output + dot(position, walk.output_strides)] = input[walk.input + dot(position, walk.input_strides)];
        position = advance(position, stride, walk.shape);
    }
}
