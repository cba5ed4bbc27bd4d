// Parses deflate streams (RFC 1951) into records and literals. Its twins are zlib and libdeflate.
//
// A workgroup parses one stream, a window at a step. Each lane starts at a guessed bit of the window. Huffman codes
// fall into step after a few symbols, so most lanes end where they should even if they began wrong. Those that began
// wrong go again from their neighbour's end, until all agree. A prefix sum then tells each lane where to write.
//
// WORKGROUP_SIZE is from 16 to 256.

// Mirrors `Inflating` in src/gpu/decode/rows.rs. Positions count bits from the start of the stream.
struct Inflating {
    totals: Totals,
    phase: u32,
    // Where the current block starts.
    header: u32,
    position: u32,
    stored_bytes_left: u32,
    // The loop passes so far that had to follow one another, and the symbols that they parsed.
    chain: u32,
    symbols: u32,
}

// What some symbols add up to.
struct Totals {
    matches: u32,
    literals: u32,
    bytes: u32,
    // The literals since the last match.
    trailing: u32,
}

@group(0) @binding(2) var<storage, read> blocks: array<Block>;
@group(0) @binding(3) var<storage, read_write> records: array<Record>;
// Atomic, since lanes share the words at their ends.
@group(0) @binding(4) var<storage, read_write> literals: array<atomic<u32>>;
// Both are zero at first. `states` counts from `launch.first`.
@group(0) @binding(5) var<storage, read_write> parsed: array<Parsed>;
@group(0) @binding(6) var<storage, read_write> states: array<Inflating>;

// Phases, besides START, which is at a block's header.
const CODED = 1u;
const STORED = 2u;

const LANE_BITS = 512u;
// Then the lanes that agree go ahead without the others. This bounds a step's loop passes.
const MOST_ROUNDS = 32u;
// The most loop passes for a block's header: one for each length, and those that build three codes.
const HEADER_PASSES = 320u + 96u;

// Why a lane stopped short of its limit. They lie above any position.
const END_OF_BLOCK = 0x40000000u;
const NO_SYMBOL = 0x80000000u;

// What a lane parsed.
struct Run {
    totals: Totals,
    // A position, with the reason if it stopped.
    end: u32,
}

struct Round {
    // Twice the number of lanes that agree, plus 1 if the next lane must go again.
    agreed: u32,
    passes: u32,
}

var<workgroup> ends: array<u32, 256>;
var<workgroup> sums: array<Totals, 256>;
var<workgroup> first_doubt: atomic<u32>;
var<workgroup> longest_run: atomic<u32>;
var<workgroup> last_round: Round;
var<workgroup> window: Run;
var<workgroup> resumed: Inflating;

var<private> block: Block;
// The literals of a word that is not yet written: its number, its bytes and their mask.
var<private> unwritten: vec3<u32>;

fn flush_literals() {
    if unwritten.z == 0xffffffffu {
        atomicStore(&literals[unwritten.x], unwritten.y);
    } else if unwritten.z != 0u {
        atomicAnd(&literals[unwritten.x], ~unwritten.z);
        atomicOr(&literals[unwritten.x], unwritten.y);
    }
    unwritten = vec3(0u);
}

fn put_literal(number: u32, value: u32) {
    let address = block.literal_start + number;
    let shift = 8u * (address % 4u);
    unwritten = vec3(address / 4u, unwritten.y | (value << shift), unwritten.z | (255u << shift));
    if address % 4u == 3u {
        flush_literals();
    }
}

fn put_record(before: Totals, distance: u32) {
    let record = Record(before.bytes - before.trailing, before.literals - before.trailing, before.trailing, distance);
    records[block.first_record + before.matches] = record;
}

fn joined(first: Totals, second: Totals) -> Totals {
    let trailing = second.trailing + select(first.trailing, 0u, second.matches > 0u);
    return Totals(first.matches + second.matches, first.literals + second.literals, first.bytes + second.bytes, trailing);
}

struct Match {
    length: u32,
    distance: u32,
    // Those of both codes and their extra bits, at most 48.
    bits: u32,
    is_sound: bool,
}

// The match whose length has the entry `first`.
fn read_match(bits: vec2<u32>, first: u32) -> Match {
    let size = first / 16u - 257u;
    let length_bits = select(size / 4u - 1u, 0u, size < 8u || size >= 28u);
    let least_length = select(select(3u + ((4u + size % 4u) << length_bits), 3u + size, size < 8u), 258u, size == 28u);
    let length = least_length + extractBits(bits.x, first % 16u, length_bits);

    let used = first % 16u + length_bits;
    let rest = bits_above(bits.x, bits.y, used);
    let second = entry_of(DISTANCE_CODE, rest);
    let reach = min(second / 16u, 30u);
    let distance_bits = select(reach / 2u - 1u, 0u, reach < 4u);
    let least_distance = 1u + select((2u + reach % 2u) << distance_bits, reach, reach < 4u);
    let distance = least_distance + extractBits(rest, second % 16u, distance_bits);
    return Match(length, distance, used + second % 16u + distance_bits, size <= 28u && reach < 30u);
}

// Parses the symbols that start before `limit`, and adds them to `before`.
fn parse(start: u32, limit: u32, before: Totals, writes: bool) -> Run {
    var totals = before;
    var position = start;
    var stop = 0u;
    while position < limit && position < stream_bits && stop == 0u {
        let bits = bits_at(position);
        let entry = entry_of(LITERAL_CODE, bits.x);
        if entry / 16u < 256u {
            if writes {
                put_literal(totals.literals, entry / 16u);
            }
            totals = joined(totals, Totals(0u, 1u, 1u, 1u));
            position += entry % 16u;
        } else if entry / 16u == 256u {
            stop = END_OF_BLOCK;
            position += entry % 16u;
        } else {
            let found = read_match(bits, entry);
            if writes {
                put_record(totals, found.distance);
            }
            totals = joined(totals, Totals(1u, 0u, found.length, 0u));
            position += found.bits;
            stop = select(NO_SYMBOL, 0u, found.is_sound);
        }
    }
    let is_cut_short = position > stream_bits || (position == stream_bits && stop == 0u);
    return Run(totals, position | select(stop, NO_SYMBOL, is_cut_short));
}

// Leaves in `sums` what each lane and those before it add up to.
fn sum_lanes(own: Totals, lane: u32) {
    var total = own;
    for (var reach = 1u; reach < WORKGROUP_SIZE; reach *= 2u) {
        sums[lane] = total;
        workgroupBarrier();
        if lane >= reach {
            total = joined(sums[lane - reach], total);
        }
        workgroupBarrier();
    }
    sums[lane] = total;
}

fn has_room(totals: Totals) -> bool {
    return totals.bytes <= block.most_bytes && totals.matches < block.records;
}

fn end_block(finished: Inflating, lane: u32) -> Inflating {
    var state = finished;
    let is_last = (bits_at(state.header).x & 1u) == 1u;
    state.header = state.position;
    state.phase = START;
    if is_last {
        let ends_exactly = stream_bits - state.position < 8u && state.totals.bytes == block.most_bytes;
        state.phase = select(DAMAGED, DONE, ends_exactly);
        if lane == 0u {
            put_record(state.totals, 0u);
        }
    }
    return state;
}

fn parse_window(before: Inflating, lane: u32) -> Inflating {
    var state = before;
    var start = state.position + lane * LANE_BITS;
    let limit = start + LANE_BITS;
    var run: Run;
    var goes_again = true;
    var agreed = 1u;
    var longest = 0u;
    for (var n = 0u; n < MOST_ROUNDS && agreed % 2u == 1u; n++) {
        if goes_again {
            run = parse(start, limit, Totals(), false);
            atomicMax(&longest_run, run.totals.matches + run.totals.literals + 1u);
            ends[lane] = run.end;
        }
        workgroupBarrier();
        let should_start = select(ends[max(lane, 1u) - 1u], start, lane == 0u);
        goes_again = should_start != start && should_start < END_OF_BLOCK;
        if should_start != start {
            atomicMin(&first_doubt, 2u * lane + u32(goes_again));
        }
        start = select(start, should_start, goes_again);
        workgroupBarrier();
        if lane == 0u {
            last_round = Round(atomicExchange(&first_doubt, 2u * WORKGROUP_SIZE), atomicExchange(&longest_run, 0u));
        }
        let outcome = workgroupUniformLoad(&last_round);
        agreed = outcome.agreed;
        longest = max(longest, outcome.passes);
        state.chain += outcome.passes + 1u;
    }

    let lanes = agreed / 2u;
    sum_lanes(run.totals, lane);
    if lane == lanes - 1u {
        window = Run(sums[lane], run.end);
    }
    let whole = workgroupUniformLoad(&window);
    state.totals = joined(before.totals, whole.totals);
    state.position = whole.end % END_OF_BLOCK;
    state.symbols += whole.totals.matches + whole.totals.literals;
    state.chain += longest + 8u;
    if whole.end >= NO_SYMBOL || !has_room(state.totals) {
        state.phase = DAMAGED;
        return state;
    }
    if lane < lanes {
        var earlier = before.totals;
        if lane > 0u {
            earlier = joined(earlier, sums[lane - 1u]);
        }
        parse(start, limit, earlier, true);
        flush_literals();
    }
    if whole.end >= END_OF_BLOCK {
        return end_block(state, lane);
    }
    return state;
}

fn copy_stored(before: Inflating, lane: u32) -> Inflating {
    const LANE_BYTES = LANE_BITS / 8u;
    let count = min(before.stored_bytes_left, LANE_BYTES * WORKGROUP_SIZE);
    var state = before;
    state.totals = joined(before.totals, Totals(0u, count, count, count));
    state.position += 8u * count;
    state.stored_bytes_left -= count;
    state.chain += LANE_BYTES + 1u;
    if !has_room(state.totals) {
        state.phase = DAMAGED;
        return state;
    }
    for (var along = lane * LANE_BYTES; along < min(count, (lane + 1u) * LANE_BYTES); along++) {
        put_literal(before.totals.literals + along, encoded_byte(stream_start + before.position / 8u + along));
    }
    flush_literals();
    if state.stored_bytes_left == 0u {
        return end_block(state, lane);
    }
    return state;
}

fn open_stored(before: Inflating) -> Inflating {
    var state = before;
    let after_padding = (state.header + 3u + 7u) / 8u * 8u;
    let sizes = bits_at(after_padding).x;
    state.stored_bytes_left = sizes & 0xffffu;
    state.position = after_padding + 32u;
    state.chain += 1u;
    let fits = state.position + 8u * state.stored_bytes_left <= stream_bits;
    state.phase = select(DAMAGED, STORED, fits && state.stored_bytes_left == ~sizes >> 16u);
    return state;
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let row = group_number(id, counts);
    if launch.first + row >= launch.end {
        return;
    }
    if lane == 0u {
        resumed = states[row];
        atomicStore(&first_doubt, 2u * WORKGROUP_SIZE);
        atomicStore(&longest_run, 0u);
    }
    var state = workgroupUniformLoad(&resumed);
    block = blocks[launch.first + row];
    stream_start = block.start;
    stream_bits = 8u * (block.end - block.start);

    // Codes last no longer than a dispatch, so a block that is resumed has them built again.
    var has_codes = false;
    let chain_before = state.chain;
    while state.phase < DONE && state.chain - chain_before < launch.steps {
        let kind = extractBits(bits_at(state.header).x, 1u, 2u);
        if state.phase == STORED {
            state = copy_stored(state, lane);
        } else if kind == 0u {
            state = open_stored(state);
        } else if kind == 3u {
            state.phase = DAMAGED;
        } else if state.phase == CODED && has_codes {
            state = parse_window(state, lane);
        } else {
            let first_symbol = build_codes(state.header, lane);
            has_codes = true;
            if state.phase == START {
                state.position = first_symbol;
                state.phase = select(CODED, DAMAGED, first_symbol == MALFORMED);
                // Fewer lanes take more passes for each table.
                state.chain += HEADER_PASSES + 6000u / WORKGROUP_SIZE;
            }
        }
    }

    if lane == 0u {
        states[row] = state;
        parsed[launch.first + row] = Parsed(INHERITED, state.phase, state.totals.matches + 1u, state.totals.bytes, 0u, 0u, 0u, 0u);
    }
}
