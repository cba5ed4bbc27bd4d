// Parses LZ4 blocks into records. Its twin is liblz4, which accepts all that this and the expand kernel do.
//
// An invocation parses one stream. It is a state machine with no inner loop, whose phases fall through: a step
// finishes a sequence, or reads four bytes of a long length. So there is at most one step for every three bytes.

@group(0) @binding(2) var<storage, read> blocks: array<Block>;
@group(0) @binding(3) var<storage, read_write> records: array<Record>;
// Zero at first.
@group(0) @binding(4) var<storage, read_write> parsed: array<Parsed>;

const TOKEN = 1u;
const LITERAL_LENGTH = 2u;
const LITERALS = 3u;
const MATCH_LENGTH = 4u;
const MATCH = 5u;

// The format's rules for the end of a block: how far before it the last match must start, and end.
const LAST_MATCH_START = 12u;
const LAST_MATCH_END = 5u;

// Up to four bytes of a long length.
struct More {
    length: u32,
    bytes: u32,
    goes_on: bool,
}

fn more_at(address: u32) -> More {
    let bytes = four_encoded_bytes(address);
    let full = min(countTrailingZeros(~bytes) / 8u, 3u);
    let last = extractBits(bytes, 8u * full, 8u);
    return More(255u * full + last, full + 1u, last == 255u);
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
    var state = parsed[number];
    if state.phase == START {
        state = Parsed(INHERITED, TOKEN, 0u, 0u, block.start, 0u, 0u, 0u);
    }

    // The token comes with the offset before it, so a short sequence waits for one load.
    var token = encoded_byte(state.read);
    // Lengths are checked as they grow, and cannot wrap. Each phase leaves the next one a byte to read.
    for (var n = 0u; n < launch.steps && state.phase < DONE; n++) {
        if n % 16u == 0u {
            state.touched |= touch_ahead(state.read, 1);
        }
        if state.phase == TOKEN {
            state.literals = token >> 4u;
            state.matched = (token & 15u) + 4u;
            state.read += 1u;
            state.phase = select(LITERALS, LITERAL_LENGTH, state.literals == 15u);
        }
        if state.phase == LITERAL_LENGTH {
            let more = more_at(state.read);
            state.literals += more.length;
            state.read += more.bytes;
            let sound = state.read < block.end && state.literals <= block.most_bytes;
            state.phase = select(DAMAGED, select(LITERALS, LITERAL_LENGTH, more.goes_on), sound);
        }
        if state.phase == LITERALS {
            let fits = state.literals <= min(block.end - state.read, block.most_bytes - state.bytes);
            state.phase = select(DAMAGED, LITERALS, fits && state.records < block.records);
        }
        if state.phase == LITERALS {
            let after = four_encoded_bytes(state.read + state.literals);
            let record = Record(state.bytes, state.read - block.start, state.literals, after & 0xffffu);
            records[block.first_record + state.records] = record;
            state.records += 1u;
            state.read += state.literals;
            state.bytes += state.literals;
            if state.read == block.end {
                state.phase = select(DAMAGED, DONE, state.bytes == block.most_bytes);
            } else {
                state.read += 2u;
                token = extractBits(after, 16u, 8u);
                let sound = state.read < block.end && state.bytes + LAST_MATCH_START <= block.most_bytes;
                state.phase = select(DAMAGED, select(MATCH, MATCH_LENGTH, state.matched == 19u), sound);
            }
        }
        if state.phase == MATCH_LENGTH {
            let more = more_at(state.read);
            state.matched += more.length;
            state.read += more.bytes;
            token = encoded_byte(state.read);
            let sound = state.read < block.end && state.matched <= block.most_bytes;
            state.phase = select(DAMAGED, select(MATCH, MATCH_LENGTH, more.goes_on), sound);
        }
        if state.phase == MATCH {
            state.bytes += state.matched;
            state.phase = select(DAMAGED, TOKEN, state.bytes + LAST_MATCH_END <= block.most_bytes);
        }
    }
    parsed[number] = state;
}
