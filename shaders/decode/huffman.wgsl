// Decodes zstd's literals (RFC 8878, section 4.2). Its twin is `Huffman` in src/decode_plan/entropy.rs.
//
// An invocation decodes one stream, a word at a step. A stream has at most 32,768 symbols, so one dispatch will do.

// Mirrors `HuffmanRow` in src/gpu/decode/rows.rs.
struct HuffmanRow {
    start: u32,
    end: u32,
    output: u32,
    count: u32,
    // The table's first word.
    table: u32,
}

@group(0) @binding(2) var<storage, read> streams: array<HuffmanRow>;
// After the log of a table's size come two entries to a word, each a symbol plus 256 times the length of its code.
@group(0) @binding(3) var<storage, read> tables: array<u32>;
// Atomic, since streams share the words at their ends.
@group(0) @binding(4) var<storage, read_write> literals: array<atomic<u32>>;
// Zero at first. Each stream's phase, and a word that means nothing.
@group(0) @binding(5) var<storage, read_write> marks: array<vec2<u32>>;

// Looks up the code at the top of `bits`, and shifts it out.
fn take_symbol(bits: ptr<function, vec2<u32>>, table: u32, log: u32) -> u32 {
    let index = (*bits).x >> (32u - log);
    let entry = extractBits(tables[table + 1u + index / 2u], 16u * (index % 2u), 16u);
    *bits = vec2(bits_below((*bits).x, (*bits).y, entry >> 8u), (*bits).y << (entry >> 8u));
    return entry;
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
    let row = streams[number];
    let log = tables[row.table];
    let end = row.output + row.count;
    var stream = open_backward(row.start, row.end);
    var written = row.output;
    var touched = 0u;
    for (var n = 0u; written < end && stream.left >= 0; n++) {
        if n % 32u == 0u {
            touched |= touch_backward(stream);
        }
        // Four codes have at most 44 bits.
        var bits = peek(stream).xy;
        var entries: vec4<u32>;
        entries.x = take_symbol(&bits, row.table, log);
        entries.y = take_symbol(&bits, row.table, log);
        entries.z = take_symbol(&bits, row.table, log);
        entries.w = take_symbol(&bits, row.table, log);

        let count = min(4u - written % 4u, end - written);
        let wanted = vec4(0u, 1u, 2u, 3u) < vec4(count);
        let lengths = select(vec4(0u), entries >> vec4(8u), wanted);
        stream.left -= i32(lengths.x + lengths.y + lengths.z + lengths.w);
        if count == 4u {
            atomicStore(&literals[written / 4u], word_of(entries));
        } else {
            let shift = 8u * (written % 4u);
            atomicAnd(&literals[written / 4u], ~(mask_of(wanted) << shift));
            atomicOr(&literals[written / 4u], (word_of(entries) & mask_of(wanted)) << shift);
        }
        written += count;
    }
    marks[number] = vec2(select(DAMAGED, DONE, written == end && stream.left == 0), touched);
}
