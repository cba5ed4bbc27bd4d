// The emptiness rule. Its twin is `Judge` in src/element/rule.rs.
//
// A cell is four words, most significant first and aligned to the left. Floats are only ever bits:
// drivers may assume that NaN does not exist, and 16- and 64-bit types are optional.

override CELL_BYTES: u32 = 4;
override COMPLEX: bool = false;
// 0 for none, 2 for one or two, and 3 for any number.
override MARKERS: u32 = 0;

fn part_is_nan(high: u32, low: u32) -> bool {
    return ((high & parameters.nan_mask) | min(low, 1u)) > parameters.nan_above;
}

fn is_nan(cell: vec4<u32>) -> bool {
    if CELL_BYTES == 16u {
        return part_is_nan(cell.x, cell.y) | part_is_nan(cell.z, cell.w);
    }
    if COMPLEX {
        return part_is_nan(cell.x, 0u) | part_is_nan(cell.y, 0u);
    }
    return part_is_nan(cell.x, cell.y);
}

fn same_bits(a: vec4<u32>, b: vec4<u32>) -> bool {
    if CELL_BYTES <= 4u {
        return a.x == b.x;
    }
    if CELL_BYTES == 8u {
        return all(a.xy == b.xy);
    }
    return all(a == b);
}

fn is_valid(cell: vec4<u32>) -> bool {
    var missing = is_nan(cell);
    if MARKERS == 2u {
        missing |= same_bits(cell, parameters.markers[0]) | same_bits(cell, parameters.markers[1]);
    } else if MARKERS > 2u {
        for (var n = 0u; n < parameters.marker_count; n++) {
            missing |= same_bits(cell, parameters.markers[n]);
        }
    }
    return !missing;
}

// Cell number `slot` of a word that holds two or four.
fn narrow_cell(word: u32, slot: u32) -> vec4<u32> {
    let unused = 32u - 8u * min(CELL_BYTES, 4u);
    return vec4((word >> (8u * CELL_BYTES * slot)) << unused, 0u, 0u, 0u);
}

// An unsigned number that sorts as the cell's value does.
fn sort_key(cell: vec4<u32>) -> vec2<u32> {
    let negative = u32(i32(cell.x) >> 31u) & parameters.key_flip_negative;
    return cell.xy ^ vec2(negative | parameters.key_flip, negative);
}

fn wide_max(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if CELL_BYTES <= 4u {
        return vec2(max(a.x, b.x), 0u);
    }
    return select(a, b, (b.x > a.x) | ((b.x == a.x) & (b.y > a.y)));
}
