// Undoes Blosc's byte shuffle. Its twin is src/blosc/shuffle.rs.
//
// A piece is one block of `row_cells` bytes at byte `input`, which is a multiple of 4, in both buffers.
// Its strides hold the width of the shuffle and the number of whole elements. An item is one output word.

@group(0) @binding(2) var<storage, read> planes: array<u32>;
@group(0) @binding(3) var<storage, read_write> cells: array<u32>;

var<private> element: u32;
var<private> plane: u32;

// Bytes after the last whole element were not shuffled.
fn next_byte(piece: Piece) -> u32 {
    let width = piece.input_strides.x;
    let elements = piece.input_strides.y;
    let address = piece.input + select(element * width + plane, plane * elements + element, element < elements);
    plane += 1u;
    if plane == width {
        plane = 0u;
        element += 1u;
    }
    return extractBits(planes[address / 4u], 8u * (address % 4u), 8u);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = group_number(id, counts);
    if group >= job.groups {
        return;
    }
    let piece = piece_of(group);
    var item = (group - piece.first_group) * job.passes * WORKGROUP_SIZE + lane;
    for (var n = 0u; n < job.passes && item < piece.shape.w; n++) {
        element = 4u * item / piece.input_strides.x;
        plane = 4u * item - element * piece.input_strides.x;
        var word = next_byte(piece);
        word |= next_byte(piece) << 8u;
        word |= next_byte(piece) << 16u;
        word |= next_byte(piece) << 24u;
        cells[piece.input / 4u + item] = word;
        item += WORKGROUP_SIZE;
    }
}
