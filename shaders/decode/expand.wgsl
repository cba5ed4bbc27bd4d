// Turns records into bytes, for any LZ77 codec. A workgroup writes one stream, a tile at a step.
//
// A lane has eight bytes of the tile, and each of them finds its own record. It is then a literal, a byte of an earlier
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

fn resolve(offsets: vec4<u32>, recent: vec3<u32>) -> vec4<u32> {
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

fn literal_bytes(block: Block, numbers: vec4<u32>) -> vec4<u32> {
    let at = block.literal_start + select(numbers, vec4(0u), block.literal_source == ONE_BYTE);
    let index = at / 4u;
    if block.literal_source == IN_LITERALS {
        return bytes_in(vec4(literals[index.x], literals[index.y], literals[index.z], literals[index.w]), at);
    }
    let words = vec4(encoded_word(index.x), encoded_word(index.y), encoded_word(index.z), encoded_word(index.w));
    return bytes_in(words, at);
}

fn decoded_bytes(at: vec4<u32>) -> vec4<u32> {
    let index = at / 4u;
    let words = vec4(load_decoded(index.x), load_decoded(index.y), load_decoded(index.z), load_decoded(index.w));
    return bytes_in(words, at);
}

// The cells of four bytes. Each loads both a literal and an earlier byte, from a harmless address if it needs none:
// without branches, all those loads are in flight at once.
fn first_cells(tile: Tile, block: Block, state: Progress, at: vec4<u32>, numbers: vec4<u32>) -> vec4<u32> {
    let a = records[numbers.x];
    let b = records[numbers.y];
    let c = records[numbers.z];
    let d = records[numbers.w];
    let start = state.block_start + vec4(a.x, b.x, c.x, d.x);
    let match_start = start + vec4(a.z, b.z, c.z, d.z);
    let offset = resolve(vec4(a.w, b.w, c.w, d.w), state.recent);

    let is_literal = within(tile, at) & (at < match_start);
    let is_match = within(tile, at) & !is_literal;
    let copies = is_match & (offset - 1u < match_start - state.frame_start);
    saw_damage |= any(is_match & !copies);

    // A match that overlaps itself repeats the bytes before its start.
    var along = at - match_start;
    if any(copies & (along >= offset)) {
        along %= max(offset, vec4(1u));
    }
    let source = match_start - offset + along;
    let is_link = copies & (source >= vec4(tile.low));
    let earlier = decoded_bytes(select(vec4(tile.low), source, copies & !is_link));
    let literal = literal_bytes(block, select(vec4(0u), vec4(a.y, b.y, c.y, d.y) + at - start, is_literal));
    return select(vec4(KNOWN) | select(earlier, literal, is_literal), cell_numbers(source - tile.base), is_link);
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

fn write_word(tile: Tile, at: vec4<u32>, bytes: vec4<u32>) {
    let mask = mask_of(within(tile, at));
    if mask == 0xffffffffu {
        store_decoded(at.x / 4u, word_of(bytes));
    } else if mask != 0u {
        store_decoded(at.x / 4u, (load_decoded(at.x / 4u) & ~mask) | (word_of(bytes) & mask));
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
    let left_records = before + countOneBits(marks << (31u - left % 32u));
    let right_records = before + countOneBits(marks << (31u - right % 32u));
    var first = first_cells(tile, block, state, tile.base + left, left_records);
    var second = first_cells(tile, block, state, tile.base + right, right_records);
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
    write_word(tile, tile.base + left, first);
    write_word(tile, tile.base + right, second);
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
