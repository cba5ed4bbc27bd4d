// For kernels whose item is one aligned 16-byte vector of a row. Its host's side is src/gpu/vector_pass.rs.
//
// The kernel defines `visit_vector`, which is given a vector once `here` says where that is. It may go through the
// cells with `for_each_cell`, which calls the kernel's `on_cell`.

@group(0) @binding(2) var<storage, read> vectors: array<vec4<u32>>;
// The same cells as `vectors`, for a buffer that ends within a vector.
@group(0) @binding(3) var<storage, read> words: array<u32>;

override PER_VECTOR: u32 = 16u / CELL_BYTES;

struct Here {
    row: vec3<u32>,
    // Of the first cell. One before the start of the row has wrapped around, so one comparison rules out both ends.
    column: u32,
    row_cells: u32,
}

var<private> here: Here;

fn load(index: u32) -> vec4<u32> {
    if index < parameters.whole_vectors {
        return vectors[index];
    }
    let last = arrayLength(&words) - 1u;
    return vec4(words[min(4u * index, last)], words[min(4u * index + 1u, last)], words[min(4u * index + 2u, last)], 0u);
}

fn for_each_in_word(word: u32, slot: u32, action: u32) {
    on_cell(narrow_cell(word, 0u), slot, action);
    if CELL_BYTES <= 2u {
        on_cell(narrow_cell(word, 1u), slot + 1u, action);
    }
    if CELL_BYTES == 1u {
        on_cell(narrow_cell(word, 2u), slot + 2u, action);
        on_cell(narrow_cell(word, 3u), slot + 3u, action);
    }
}

// Written out, since compilers do not unroll a loop that has been given a guard against running for ever.
fn for_each_cell(vector: vec4<u32>, action: u32) {
    if CELL_BYTES == 16u {
        on_cell(vector.wzyx, 0u, action);
    } else if CELL_BYTES == 8u {
        on_cell(vec4(vector.yx, 0u, 0u), 0u, action);
        on_cell(vec4(vector.wz, 0u, 0u), 1u, action);
    } else {
        let per_word = 4u / CELL_BYTES;
        for_each_in_word(vector.x, 0u, action);
        for_each_in_word(vector.y, per_word, action);
        for_each_in_word(vector.z, 2u * per_word, action);
        for_each_in_word(vector.w, 3u * per_word, action);
    }
}

// Returns how many vectors this lane has seen.
fn visit_vectors(group: u32, lane: u32) -> u32 {
    let walk = walk_of(group);
    let stride = unravel(WORKGROUP_SIZE, walk.shape);
    var position = first_position(walk, group, lane);
    var items = 0u;
    for (; items < parameters.passes && position.x < walk.shape.x; items++) {
        let row = walk.input + dot(position.xyz, walk.input_strides.xyz);
        let index = row / PER_VECTOR + position.w;
        here = Here(position.xyz, index * PER_VECTOR - row, walk.row_cells);
        visit_vector(load(index));
        position = advance(position, stride, walk.shape);
    }
    return items;
}
