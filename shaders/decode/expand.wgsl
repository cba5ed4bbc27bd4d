// Turns records into bytes, for any LZ77 codec. A workgroup writes one stream, a tile at a step.
//
// A lane has two words of the tile, and each lies in at most two records. A byte is then a literal, a byte of an earlier
// tile, or a link to an earlier byte of this tile. Links are followed in workgroup memory, so no byte waits for a match
// to be copied. A step takes at most 16 loop passes where lanes run in order, as they do on the drivers that count.
//
// WORKGROUP_SIZE is a multiple of 4, from 16 to 256. No two streams of a dispatch share a word of `decoded`.

// Mirrors `StreamRow` in src/gpu/decode/rows.rs.
struct StreamRow {
    first_block: u32,
    end_block: u32,
    start: u32,
    end: u32,
}

@group(0) @binding(2) var<storage, read> streams: array<StreamRow>;
@group(0) @binding(3) var<storage, read> blocks: array<Block>;
@group(0) @binding(4) var<storage, read> parsed: array<Parsed>;
@group(0) @binding(5) var<storage, read> records: array<Record>;
@group(0) @binding(6) var<storage, read> literals: array<u32>;
// Binding 7 is `decoded`, from shared/coherent.wgsl.
// Zero at first. A row for each stream, and then the reports.
@group(0) @binding(8) var<storage, read_write> progress: array<Progress>;

const EXPANDING = 1u;
const FIRST_OFFSETS = vec3(1u, 4u, 8u);
// Marks a cell that holds a byte. Any other holds the number of the cell to ask.
const KNOWN = 0x80000000u;

// Where records start in a tile, which is cut into runs of 32 bytes.
struct Starts {
    bytes: array<atomic<u32>, 64>,
    runs: array<atomic<u32>, 2>,
}

// Tiles take turns, so that one side can be cleared without a barrier of its own.
var<workgroup> starts: array<Starts, 2>;
// The last record that starts in each run. Their numbers only rise, so no tile needs to clear this.
var<workgroup> last_records: array<atomic<u32>, 64>;
var<workgroup> cells: array<atomic<u32>, 2048>;
var<workgroup> resumed: Progress;
var<workgroup> any_damage: atomic<u32>;

var<private> side: u32;
// The record of the last byte before the tile, or else the block's first.
var<private> cursor: u32;
var<private> saw_damage: bool;

// A tile lies at `base`, the start of a word. The block's bytes in it are `low` to before `high`.
struct Tile {
    base: u32,
    low: u32,
    high: u32,
}

// What four records each have for a word, as if their literals and their matches went right through it.
struct Offers {
    start: vec4<u32>,
    match_start: vec4<u32>,
    // NO_MATCH where there is none to copy.
    offset: vec4<u32>,
    literals: vec4<u32>,
    earlier: vec4<u32>,
}

const NO_MATCH = 0xffffffffu;

fn resolve(offsets: vec4<u32>, recent: vec3<u32>) -> vec4<u32> {
    // Only the first few records of a block have such offsets.
    if (offsets.x | offsets.y | offsets.z | offsets.w) < LEAST_INHERITED {
        return offsets;
    }
    let which = (offsets >> vec4(28u)) & vec4(3u);
    let base = select(select(vec4(recent.z), vec4(recent.y), which == vec4(1u)), vec4(recent.x), which == vec4(0u));
    return select(offsets, base - (~offsets & vec4(0x0fffffffu)), offsets >= vec4(LEAST_INHERITED));
}

fn clear_starts(which: u32, lane: u32) {
    if lane < WORKGROUP_SIZE / 4u {
        atomicStore(&starts[which].bytes[lane], 0u);
        atomicStore(&starts[which].runs[lane % 2u], 0u);
    }
}

// Matches have at least 3 bytes, so a lane marks at most 3 records.
fn mark_starts(tile: Tile, block_start: u32, end_record: u32, lane: u32) {
    for (var record = cursor + 1u + lane; record < end_record; record += WORKGROUP_SIZE) {
        let start = block_start + records[record].x;
        if start >= tile.high {
            break;
        }
        let run = (start - tile.base) / 32u;
        if atomicOr(&starts[side].bytes[run], 1u << ((start - tile.base) % 32u)) == 0u {
            atomicOr(&starts[side].runs[run / 32u], 1u << (run % 32u));
        }
        atomicMax(&last_records[run], record);
    }
}

fn record_before(run: u32) -> u32 {
    let low = extractBits(atomicLoad(&starts[side].runs[0]), 0u, min(run, 32u));
    let high = extractBits(atomicLoad(&starts[side].runs[1]), 0u, max(run, 32u) - 32u);
    if (low | high) == 0u {
        return cursor;
    }
    return atomicLoad(&last_records[select(firstLeadingBit(low), 32u + firstLeadingBit(high), high != 0u)]);
}

// Neighbouring lanes have neighbouring cells, which keeps them out of each other's memory banks.
fn cell_numbers(in_tile: vec4<u32>) -> vec4<u32> {
    return in_tile % 8u * WORKGROUP_SIZE + in_tile / 8u;
}

fn within(tile: Tile, at: vec4<u32>) -> vec4<bool> {
    return (at >= vec4(tile.low)) & (at < vec4(tile.high));
}

fn literal_words(block: Block, index: vec4<u32>) -> vec4<u32> {
    if block.literal_source == IN_LITERALS {
        return vec4(literals[index.x], literals[index.y], literals[index.z], literals[index.w]);
    }
    return vec4(encoded[index.x], encoded[index.y], encoded[index.z], encoded[index.w]);
}

fn decoded_words(index: vec4<u32>) -> vec4<u32> {
    return vec4(load_decoded(index.x), load_decoded(index.y), load_decoded(index.z), load_decoded(index.w));
}

// The four bytes from each address on, given the words of the first and of the last. One may lie just before zero.
fn unaligned(first: vec4<u32>, last: vec4<u32>, at: vec4<u32>) -> vec4<u32> {
    return (first >> (8u * at % 32u)) | (last << ((0u - 8u * at) % 32u));
}

// Each loads both literals and earlier bytes, from a harmless address if it needs none: without branches, all those
// loads are in flight at once.
fn offers_of(numbers: vec4<u32>, end_record: u32, block: Block, state: Progress, words: vec4<u32>) -> Offers {
    let a = records[numbers.x];
    let b = records[numbers.y];
    let c = records[numbers.z];
    let d = records[numbers.w];
    let start = state.block_start + vec4(a.x, b.x, c.x, d.x);
    let match_start = start + vec4(a.z, b.z, c.z, d.z);
    let offset = resolve(vec4(a.w, b.w, c.w, d.w), state.recent);
    let has_match = numbers < vec4(end_record - 1u);
    let copies = has_match & (offset - 1u < match_start - state.frame_start);
    saw_damage |= any(has_match & !copies);

    let source = words - select(vec4(0u), offset, copies);
    let earlier = unaligned(decoded_words(source / 4u), decoded_words((source + 3u) / 4u), source);
    let at = block.literal_start + vec4(a.y, b.y, c.y, d.y) + min(words, match_start) - start;
    var literals: vec4<u32>;
    if block.literal_source == ONE_BYTE {
        literals = vec4(encoded_byte(block.literal_start) * 0x01010101u);
    } else {
        literals = unaligned(literal_words(block, at / 4u), literal_words(block, (at + 3u) / 4u), at);
    }
    return Offers(start, match_start, select(vec4(NO_MATCH), offset, copies), literals, earlier);
}

// For each byte of a word, the first or the second of its two records' values.
fn by_byte(values: vec4<u32>, is_right: bool, is_second: vec4<bool>) -> vec4<u32> {
    let pair = select(values.xy, values.zw, is_right);
    return select(pair.xxxx, pair.yyyy, is_second);
}

fn bytes_of(words: vec4<u32>) -> vec4<u32> {
    return (words >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
}

// The cells of a word. Links only point back, even for a byte outside the tile.
fn first_cells(tile: Tile, word: u32, offers: Offers, is_right: bool) -> vec4<u32> {
    let at = word + vec4(0u, 1u, 2u, 3u);
    let is_second = at >= vec4(select(offers.start.y, offers.start.w, is_right));
    let match_start = by_byte(offers.match_start, is_right, is_second);
    let is_match = at >= match_start;
    let literals = by_byte(offers.literals, is_right, is_second);
    var bytes = bytes_of(select(literals, by_byte(offers.earlier, is_right, is_second), is_match));
    var distance = by_byte(offers.offset, is_right, is_second);

    // A match that overlaps itself repeats the bytes before its start.
    let repeats = is_match & (at - match_start >= distance);
    if any(repeats) {
        distance = select(distance, at - match_start + distance - (at - match_start) % distance, repeats);
        let source = select(at, at - distance, repeats);
        bytes = select(bytes, bytes_in(decoded_words(source / 4u), source), repeats);
    }
    let is_link = is_match & (at - tile.low >= distance);
    return select(vec4(KNOWN) | bytes, cell_numbers(at - tile.base - distance), is_link);
}

fn publish(numbers: vec4<u32>, values: vec4<u32>) {
    atomicStore(&cells[numbers.x], values.x);
    atomicStore(&cells[numbers.y], values.y);
    atomicStore(&cells[numbers.z], values.z);
    atomicStore(&cells[numbers.w], values.w);
}

fn follow(cell: u32) -> u32 {
    if cell >= KNOWN {
        return cell;
    }
    return atomicLoad(&cells[cell]);
}

fn write_word(tile: Tile, word: u32, bytes: vec4<u32>) {
    if word >= tile.low && word + 4u <= tile.high {
        store_decoded(word / 4u, word_of(bytes));
    } else if word < tile.high {
        let mask = mask_of(within(tile, word + vec4(0u, 1u, 2u, 3u)));
        store_decoded(word / 4u, (load_decoded(word / 4u) & ~mask) | (word_of(bytes) & mask));
    }
}

fn write_tile(tile: Tile, block: Block, end_record: u32, state: Progress, lane: u32) {
    mark_starts(tile, state.block_start, end_record, lane);
    storageBarrier();
    workgroupBarrier();

    let left = 8u * lane + vec4(0u, 1u, 2u, 3u);
    let right = left + 4u;
    let before = record_before(lane / 4u);
    let marks = vec4(atomicLoad(&starts[side].bytes[lane / 4u]));
    // The records of the first and the last byte of each word.
    let numbers = before + countOneBits(marks << (31u - vec4(left.xw, right.xw) % 32u));
    let words = tile.base + vec2(left.x, right.x);
    let offers = offers_of(numbers, end_record, block, state, words.xxyy);
    var first = first_cells(tile, words.x, offers, false);
    var second = first_cells(tile, words.y, offers, true);
    publish(cell_numbers(left), first);
    publish(cell_numbers(right), second);
    cursor = record_before(WORKGROUP_SIZE / 4u);
    workgroupBarrier();

    clear_starts(side, lane);
    side ^= 1u;
    // Links only point back, so this ends whatever the other lanes do. What they publish shortens the way.
    while any((first & second) < vec4(KNOWN)) {
        first = vec4(follow(first.x), follow(first.y), follow(first.z), follow(first.w));
        second = vec4(follow(second.x), follow(second.y), follow(second.z), follow(second.w));
        publish(cell_numbers(left), first);
        publish(cell_numbers(right), second);
    }
    write_word(tile, words.x, first);
    write_word(tile, words.y, second);
}

fn after_block(finished: Progress, stream: StreamRow, block: Block, found: Parsed, lane: u32) -> Progress {
    var state = finished;
    state.recent = resolve(found.recent.xyzz, state.recent).xyz;
    state.block += 1u;
    state.block_start = state.written;
    if state.block == stream.end_block {
        state.phase = select(DAMAGED, DONE, state.written == stream.end);
    }
    if block.frame_bytes != GOES_ON {
        if block.frame_bytes != ANY_LENGTH && block.frame_bytes != state.written - state.frame_start {
            state.phase = DAMAGED;
        }
        if block.report != NO_REPORT && lane == 0u {
            progress[block.report] = Progress(DONE, 0u, state.frame_start, 0u, state.written, 0u, vec3(0u));
        }
        state.frame_start = state.written;
        state.recent = FIRST_OFFSETS;
    }
    return state;
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = launch.first + group_number(id, counts);
    if number >= launch.end {
        return;
    }
    let stream = streams[number];
    // Not every implementation clears workgroup memory.
    clear_starts(0u, lane);
    clear_starts(1u, lane);
    atomicStore(&last_records[lane / 4u], 0u);
    if lane == 0u {
        atomicStore(&any_damage, 0u);
        resumed = progress[number];
    }
    var state = workgroupUniformLoad(&resumed);
    if state.phase == START {
        state = Progress(EXPANDING, stream.first_block, stream.start, stream.start, stream.start, 0u, FIRST_OFFSETS);
    }
    cursor = state.record;

    var block: Block;
    var found: Parsed;
    for (var n = 0u; n < launch.steps && state.phase == EXPANDING; n++) {
        let is_new = state.written == state.block_start;
        if is_new || n == 0u {
            block = blocks[state.block];
            found = parsed[state.block];
            cursor = select(cursor, block.first_record, is_new);
        }
        if found.phase != DONE || found.bytes > stream.end - state.block_start {
            state.phase = DAMAGED;
            break;
        }
        let block_end = state.block_start + found.bytes;
        if state.written < block_end {
            let base = state.written & ~3u;
            let tile = Tile(base, state.written, min(base + 8u * WORKGROUP_SIZE, block_end));
            write_tile(tile, block, block.first_record + found.records, state, lane);
            state.written = tile.high;
        }
        if state.written == block_end {
            state = after_block(state, stream, block, found, lane);
        }
    }

    if saw_damage {
        atomicStore(&any_damage, 1u);
    }
    workgroupBarrier();
    if lane == 0u {
        var saved = state;
        saved.phase = select(state.phase, DAMAGED, atomicLoad(&any_damage) != 0u);
        saved.record = cursor;
        progress[number] = saved;
    }
}
