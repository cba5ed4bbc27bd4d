// Reading single cells from the words bound as `cells`.

// The words of cell number `index`, from those that start at its first.
fn cell_from(index: u32, words: vec4<u32>) -> vec4<u32> {
    if CELL_BYTES == 16u {
        return words.wzyx;
    }
    if CELL_BYTES == 8u {
        return vec4(words.yx, 0u, 0u);
    }
    return narrow_cell(words.x, index % max(4u / CELL_BYTES, 1u));
}

// The numbers of the words of a cell. A narrow one has its last word again, so that no read leaves it.
fn words_of(index: u32) -> vec4<u32> {
    return vec4(index * CELL_BYTES / 4u) + min(vec4(0u, 1u, 2u, 3u), vec4((CELL_BYTES - 1u) / 4u));
}

fn load_cell(index: u32) -> vec4<u32> {
    let at = words_of(index);
    return cell_from(index, vec4(cells[at.x], cells[at.y], cells[at.z], cells[at.w]));
}
