// Comparing cells by their bits. Its twin is src/cpu/compare.rs.

fn load_other(index: u32) -> vec4<u32> {
    let at = words_of(index);
    return cell_from(index, vec4(others[at.x], others[at.y], others[at.z], others[at.w]));
}

// Unless NaNs are to match, the host passes a type that has none. Its markers are those of only one side.
fn differs(index: u32, other_index: u32) -> bool {
    let cell = load_cell(index);
    let other = load_other(other_index);
    let are_both_nan = is_nan(cell) && is_nan(other);
    return !are_both_nan && !(same_bits(cell, other) && is_valid(cell));
}

fn share_errors() {}

fn write_errors(group: u32, lane: u32) {}
