// Undoes the byte shuffle and the bit shuffle. Its twin is c-blosc.
//
// An invocation writes four words of a chunk at each of `launch.steps`. In a usual block they are four words of the
// planes, transposed. In any other it works out each byte's place, so blocks may start anywhere, and a word still has
// one owner.

// Mirrors `ShuffleRow` in src/gpu/decode/rows.rs. `input` and `output` are multiples of 4.
struct ShuffleRow {
    first_group: u32,
    input: u32,
    output: u32,
    bytes: u32,
    block_bytes: u32,
    width: u32,
    of_bits: u32,
    // The usual blocks end here: they shuffle 2, 4, 8 or 16 bytes, and hold whole steps.
    usual_bytes: u32,
}

@group(0) @binding(1) var<storage, read> rows: array<ShuffleRow>;
@group(0) @binding(2) var<storage, read> planes: array<u32>;
@group(0) @binding(3) var<storage, read_write> cells: array<u32>;

// A byte of the output. Positions count from the chunk's start.
struct Place {
    position: u32,
    block_start: u32,
    block_end: u32,
    // How many of the block's elements were shuffled. The bytes after them stayed where they were.
    elements: u32,
    element: u32,
    plane: u32,
}

fn place_of(chunk: ShuffleRow, position: u32) -> Place {
    let along = position % chunk.block_bytes;
    let start = position - along;
    let end = min(start + chunk.block_bytes, chunk.bytes);
    let whole = (end - start) / chunk.width;
    // Blosc leaves a block alone if its rows of bits would not be whole bytes.
    let elements = select(whole, 0u, chunk.of_bits != 0u && whole % 8u != 0u);
    return Place(position, start, end, elements, along / chunk.width, along % chunk.width);
}

// Adds with carries, which keeps division out of most steps. It stops at the chunk's last byte.
fn next_place(chunk: ShuffleRow, place: Place) -> Place {
    if place.position + 1u == place.block_end {
        return place_of(chunk, min(place.block_end, chunk.bytes - 1u));
    }
    var next = place;
    next.position += 1u;
    next.plane += 1u;
    if next.plane == chunk.width {
        next.plane = 0u;
        next.element += 1u;
    }
    return next;
}

fn plane_bytes(at: vec4<u32>) -> vec4<u32> {
    return bytes_in(vec4(planes[at.x / 4u], planes[at.y / 4u], planes[at.z / 4u], planes[at.w / 4u]), at);
}

fn byte_at(chunk: ShuffleRow, place: Place) -> u32 {
    let plane_start = chunk.input + place.block_start + place.plane * place.elements;
    let moved = place.element < place.elements;
    if moved && chunk.of_bits != 0u {
        // The plane is eight rows, each with one bit of every element.
        let row_bytes = place.elements / 8u;
        let at = plane_start + place.element / 8u + row_bytes * vec4(0u, 1u, 2u, 3u);
        let shift = vec4(place.element % 8u);
        let low = (plane_bytes(at) >> shift) & vec4(1u);
        let high = (plane_bytes(at + 4u * row_bytes) >> shift) & vec4(1u);
        let bits = (low | (high << vec4(4u))) << vec4(0u, 1u, 2u, 3u);
        return bits.x | bits.y | bits.z | bits.w;
    }
    let at = select(chunk.input + place.position, plane_start + place.element, moved);
    return planes[at / 4u] >> (8u * (at % 4u));
}

fn write_any_word(chunk: ShuffleRow, position: u32) {
    let a = place_of(chunk, position);
    let b = next_place(chunk, a);
    let c = next_place(chunk, b);
    let d = next_place(chunk, c);
    var word = word_of(vec4(byte_at(chunk, a), byte_at(chunk, b), byte_at(chunk, c), byte_at(chunk, d)));
    let index = (chunk.output + position) / 4u;
    if chunk.bytes - position < 4u {
        word = insertBits(cells[index], word, 0u, 8u * (chunk.bytes - position));
    }
    cells[index] = word;
}

// The even bytes of two words in turn, and then their odd ones.
fn zip_bytes(a: u32, b: u32) -> vec2<u32> {
    return (vec2(a, a >> 8u) & vec2(0x00ff00ffu)) | (vec2(b << 8u, b) & vec2(0xff00ff00u));
}

// The low halves of two words, and then their high ones.
fn zip_halves(a: u32, b: u32) -> vec2<u32> {
    return vec2((a & 0xffffu) | (b << 16u), (a >> 16u) | (b & 0xffff0000u));
}

// Takes four planes of four elements, or two planes of eight.
fn write_usual_words(chunk: ShuffleRow, position: u32) {
    let along = position % chunk.block_bytes;
    let start = position - along;
    let width_bits = firstLeadingBit(chunk.width);
    let plane_words = min(chunk.block_bytes, chunk.bytes - start) >> (width_bits + 2u);
    let is_narrow = chunk.width == 2u;
    let element_words = max(chunk.width / 4u, 1u);
    let word_of_element = (along / 16u) & (element_words - 1u);

    let first = (chunk.input + start) / 4u + 4u * word_of_element * plane_words + (along >> (width_bits + 2u));
    let second = first + select(2u * plane_words, 1u, is_narrow);
    let low = zip_bytes(planes[first], planes[first + plane_words]);
    let high = zip_bytes(planes[second], planes[second + plane_words]);
    let even = zip_halves(low.x, select(high.x, low.y, is_narrow));
    let odd = zip_halves(select(low.y, high.x, is_narrow), high.y);

    let index = (chunk.output + position) / 4u - 3u * word_of_element;
    cells[index] = even.x;
    cells[index + element_words] = select(odd.x, even.y, is_narrow);
    cells[index + 2u * element_words] = select(even.y, odd.x, is_narrow);
    cells[index + 3u * element_words] = odd.y;
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = group_number(id, counts);
    if group >= launch.groups {
        return;
    }
    let chunk = rows[row_of(group)];
    let first = 16u * (group - chunk.first_group) * launch.steps * WORKGROUP_SIZE;
    let end = min(first + 16u * launch.steps * WORKGROUP_SIZE, chunk.bytes);
    for (var position = first + 16u * lane; position < min(end, chunk.usual_bytes); position += 16u * WORKGROUP_SIZE) {
        write_usual_words(chunk, position);
    }
    for (var position = max(first, chunk.usual_bytes) + 4u * lane; position < end; position += 4u * WORKGROUP_SIZE) {
        write_any_word(chunk, position);
    }
}
