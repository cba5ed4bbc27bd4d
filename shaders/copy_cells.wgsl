// The strided copy for any cells and strides. Its twin is src/cpu/copy.rs.
//
// An item is one word of a row of the output. Two rows of narrow cells can share a word,
// so each sets only its own bytes of it, atomically.

@group(0) @binding(2) var<storage, read> input: array<u32>;
@group(0) @binding(3) var<storage, read_write> output: array<atomic<u32>>;

// Whether missing cells leave the output as it is.
override OVERLAY: bool = false;

fn wide_cell(first: u32) -> vec4<u32> {
    if CELL_BYTES == 16u {
        return vec4(input[first + 3u], input[first + 2u], input[first + 1u], input[first]);
    }
    if CELL_BYTES == 8u {
        return vec4(input[first + 1u], input[first], 0u, 0u);
    }
    return vec4(input[first], 0u, 0u, 0u);
}

fn copy_wide(walk: Walk, input_row: u32, output_row: u32, item: u32) {
    let per_cell = max(CELL_BYTES / 4u, 1u);
    let first = (input_row + item / per_cell * walk.input_strides.w) * per_cell;
    if !OVERLAY || is_valid(wide_cell(first)) {
        atomicStore(&output[output_row * per_cell + item], input[first + item % per_cell]);
    }
}

// The bits of one cell at their place in the output word, and the mask of that place.
fn gather(walk: Walk, input_row: u32, column: u32, slot: u32) -> vec2<u32> {
    if column + slot >= walk.row_cells {
        return vec2(0u);
    }
    let per_word = max(4u / CELL_BYTES, 1u);
    let index = input_row + (column + slot) * walk.input_strides.w;
    let cell = narrow_cell(input[index / per_word], index % per_word);
    if OVERLAY && !is_valid(cell) {
        return vec2(0u);
    }
    let unused = 32u - 8u * min(CELL_BYTES, 4u);
    return (vec2(cell.x, ~0u) >> vec2(unused)) << vec2(8u * CELL_BYTES * slot);
}

fn copy_narrow(walk: Walk, input_row: u32, output_row: u32, item: u32) {
    let per_word = max(4u / CELL_BYTES, 1u);
    let word = output_row / per_word + item;
    let column = word * per_word - output_row;
    var bits = gather(walk, input_row, column, 0u) | gather(walk, input_row, column, 1u);
    if CELL_BYTES == 1u {
        bits |= gather(walk, input_row, column, 2u) | gather(walk, input_row, column, 3u);
    }
    if bits.y == ~0u {
        atomicStore(&output[word], bits.x);
    } else if bits.y != 0u {
        atomicAnd(&output[word], ~bits.y);
        atomicOr(&output[word], bits.x);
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
    for (var n = 0u; n < parameters.passes && position.x < walk.shape.x; n++) {
        let input_row = walk.input + dot(position.xyz, walk.input_strides.xyz);
        let output_row = walk.output + dot(position.xyz, walk.output_strides.xyz);
        if CELL_BYTES >= 4u {
            copy_wide(walk, input_row, output_row, position.w);
        } else {
            copy_narrow(walk, input_row, output_row, position.w);
        }
        position = advance(position, stride, walk.shape);
    }
}
