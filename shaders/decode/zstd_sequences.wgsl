// Parses zstd's sequences (RFC 8878, section 3.1.1.3.2) into records. Its twin is libzstd.
//
// An invocation parses one block, a sequence at a step. A block has at most 43,690, so one dispatch will do, as long
// as there is no other loop. Stored bytes come here too, as a block without sequences.
//
// Vectors hold the literal length, the offset and the match length, in that order.

@group(0) @binding(2) var<storage, read> blocks: array<Block>;
// A table starts with the log of its size.
// From its low end, an entry has 5 bits for the count of extra bits, 4 for the count of state bits, 9 for the next
// state's base, and then the value's base. From 7 extra bits on, that base lacks its power of two.
@group(0) @binding(3) var<storage, read> tables: array<u32>;
@group(0) @binding(4) var<storage, read_write> records: array<Record>;
// As the tables kernel left it.
@group(0) @binding(5) var<storage, read_write> parsed: array<Parsed>;

// Three numbers in a row at the top of `bits`, with fewer than 32 bits in all.
fn three_numbers(bits: u32, widths: vec3<u32>) -> vec3<u32> {
    let after_first = bits << widths.x;
    return vec3(highest(bits, widths.x), highest(after_first, widths.y), highest(after_first << widths.y, widths.z));
}

// The recent offsets after a sequence. The first is the sequence's own.
fn with_offset(recent: vec3<u32>, value: u32, literals: u32) -> vec3<u32> {
    let choice = select(value - 1u + u32(literals == 0u), 4u, value > 3u);
    // No output is as long as this bound, so the expand kernel refuses what reaches it.
    let fresh = select(recent.x - 1u, min(value - 3u, LEAST_INHERITED - 1u), choice == 4u);
    let offset = select(select(fresh, recent.z, choice == 2u), select(recent.y, recent.x, choice == 0u), choice < 2u);
    return vec3(offset, select(recent.x, recent.y, choice == 0u), select(recent.y, recent.z, choice < 2u));
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = launch.first + group_number(id, counts) * WORKGROUP_SIZE + lane;
    if number >= launch.end {
        return;
    }
    let block = blocks[number];
    let sequences = block.records - 1u;
    let start = parsed[number].read;
    if parsed[number].phase != HAS_TABLES || (sequences > 0u && start >= block.end) {
        return;
    }
    let table = vec3(block.tables[0], block.tables[1], block.tables[2]) + 1u;
    var stream = Backward(block.start, 0);
    var states = vec3(0u);
    if sequences > 0u {
        let widths = vec3(tables[table.x - 1u], tables[table.y - 1u], tables[table.z - 1u]) % 16u;
        stream = open_backward(start, block.end);
        states = three_numbers(peek(stream).x, widths);
        stream.left -= i32(widths.x + widths.y + widths.z);
    }

    var held = hold(stream);
    var recent = INHERITED;
    var literals = 0u;
    var matched = 0u;
    var touched = 0u;
    var count = 0u;
    // Lengths are checked as they grow, and cannot wrap.
    for (; count < sequences && stream.left >= 0 && literals + matched <= block.most_bytes; count++) {
        if count % 32u == 0u {
            touched |= touch_backward(stream);
        }
        // A sequence has at most 89 bits.
        held = catch_up(held, stream);
        let bits = bits_of(held, stream);
        let entries = vec3(tables[table.x + states.x], tables[table.y + states.y], tables[table.z + states.z]);
        let extra = entries & vec3(31u);
        let widths = select((entries >> vec3(5u)) & vec3(15u), vec3(0u), count + 1u == sequences);
        stream.left -= i32(extra.x + extra.y + extra.z + widths.x + widths.y + widths.z);

        let at_match = vec2(bits_below(bits.x, bits.y, extra.y), bits_below(bits.y, bits.z, extra.y));
        let at_literals = vec2(bits_below(at_match.x, at_match.y, extra.z), at_match.y << extra.z);
        let at_states = bits_below(at_literals.x, at_literals.y, extra.x);
        states = ((entries >> vec3(9u)) & vec3(511u)) + three_numbers(at_states, widths.xzy).xzy;

        let bases = (entries >> vec3(18u)) + select(vec3(0u), vec3(1u) << extra, extra >= vec3(7u));
        let more = vec3(highest(at_literals.x, extra.x), highest(bits.x, extra.y), highest(at_match.x, extra.z));
        let values = bases + more;
        recent = with_offset(recent, values.y, values.x);
        records[block.first_record + count] = Record(literals + matched, literals, values.x, recent.x);
        literals += values.x;
        matched += values.z;
    }
    records[block.first_record + sequences] = Record(literals + matched, literals, block.literal_count - literals, 0u);

    let bytes = block.literal_count + matched;
    let sound = count == sequences && stream.left == 0 && literals <= block.literal_count && bytes <= block.most_bytes;
    parsed[number] = Parsed(recent, select(DAMAGED, DONE, sound), block.records, bytes, 0u, 0u, 0u, touched);
}
