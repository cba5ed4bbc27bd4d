// Decodes LZ4 blocks. Its twin is liblz4, which accepts all that this does, and src/gpu/decode.rs drives it.
//
// A workgroup decodes one stream: every lane parses the same bytes, and each copies one word.
// Some drivers silently end long loops, so this is a state machine with no inner loop. It stops after
// `job.passes` steps and goes on in the next dispatch. Only the DONE mark vouches for the output.
//
// A piece is a stream of `input_strides.x` bytes at byte `input`, which gives `row_cells` bytes at byte `output`.

@group(0) @binding(2) var<storage, read> encoded: array<u32>;
// Zero at first, so that a part of a word can be written with an OR.
@group(0) @binding(3) var<storage, read_write> decoded: array<atomic<u32>>;
@group(0) @binding(4) var<storage, read_write> states: array<State>;

const START = 0u;
const TOKEN = 1u;
const LITERAL_LENGTH = 2u;
const LITERALS = 3u;
const MATCH_LENGTH = 4u;
const MATCH = 5u;
const DONE = 6u;
const DAMAGED = 7u;

// The format's rules for the end of a block: how far before it the last match must start, and end.
const LAST_MATCH_START = 12u;
const LAST_MATCH_END = 5u;

// Mirrors `State` in src/gpu/decode.rs.
struct State {
    phase: u32,
    read: u32,
    written: u32,
    literals: u32,
    match_length: u32,
    match_offset: u32,
    match_start: u32,
}

var<workgroup> resumed: State;

fn encoded_byte(address: u32) -> u32 {
    return extractBits(encoded[address / 4u], 8u * (address % 4u), 8u);
}

fn decoded_byte(address: u32) -> u32 {
    return extractBits(atomicLoad(&decoded[address / 4u]), 8u * (address % 4u), 8u);
}

// How many of `wanted` bytes the lanes can write in one step.
fn step_bytes(written: u32, wanted: u32) -> u32 {
    return min(wanted, 4u * WORKGROUP_SIZE - written % 4u);
}

// For each byte of this lane's word, its distance from `written`. Bytes before `written` wrap around.
fn distances(written: u32, lane: u32) -> vec4<u32> {
    return vec4(4u * lane - written % 4u) + vec4(0u, 1u, 2u, 3u);
}

fn write(word: u32, bytes: vec4<u32>, wanted: vec4<bool>) {
    let placed = select(vec4(0u), bytes, wanted) << vec4(0u, 8u, 16u, 24u);
    let value = placed.x | placed.y | placed.z | placed.w;
    if all(wanted) {
        atomicStore(&decoded[word], value);
    } else {
        atomicOr(&decoded[word], value);
    }
}

fn copy_literals(state: State, count: u32, lane: u32) {
    let distance = distances(state.written, lane);
    let wanted = distance < vec4(count);
    if any(wanted) {
        let at = state.read + select(vec4(0u), distance, wanted);
        let bytes = vec4(encoded_byte(at.x), encoded_byte(at.y), encoded_byte(at.z), encoded_byte(at.w));
        write(state.written / 4u + lane, bytes, wanted);
    }
}

// A match that overlaps itself repeats the bytes before its start, so no lane waits for another.
fn copy_match(state: State, count: u32, lane: u32) {
    let distance = distances(state.written, lane);
    let wanted = distance < vec4(count);
    if any(wanted) {
        var along = state.written - state.match_start + select(vec4(0u), distance, wanted);
        if any(along >= vec4(state.match_offset)) {
            along %= state.match_offset;
        }
        let at = state.match_start - state.match_offset + along;
        let bytes = vec4(decoded_byte(at.x), decoded_byte(at.y), decoded_byte(at.z), decoded_byte(at.w));
        write(state.written / 4u + lane, bytes, wanted);
    }
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = group_number(id, counts);
    if group >= job.groups {
        return;
    }
    let piece = pieces[group];
    let read_end = piece.input + piece.input_strides.x;
    let write_end = piece.output + piece.row_cells;
    if lane == 0u {
        resumed = states[group];
    }
    var state = workgroupUniformLoad(&resumed);
    if state.phase == START {
        let plain = piece.input_strides.x == piece.row_cells;
        state = State(select(TOKEN, LITERALS, plain), piece.input, piece.output, piece.row_cells, 0u, 0u, 0u);
    }

    // The phases fall through, so a short sequence takes one step. Lengths are checked as they grow, and cannot wrap.
    for (var n = 0u; n < job.passes && state.phase < DONE; n++) {
        if state.phase == TOKEN {
            let token = encoded_byte(state.read);
            state.literals = token >> 4u;
            state.match_length = (token & 15u) + 4u;
            state.phase = select(DAMAGED, select(LITERALS, LITERAL_LENGTH, state.literals == 15u), state.read < read_end);
            state.read += 1u;
        }
        if state.phase == LITERAL_LENGTH {
            let more = encoded_byte(state.read);
            state.literals += more;
            let sound = state.read < read_end && state.literals <= piece.row_cells;
            state.phase = select(DAMAGED, select(LITERALS, LITERAL_LENGTH, more == 255u), sound);
            state.read += 1u;
        }
        if state.phase == LITERALS && state.literals > min(read_end - state.read, write_end - state.written) {
            state.phase = DAMAGED;
        }
        if state.phase == LITERALS {
            let count = step_bytes(state.written, state.literals);
            copy_literals(state, count, lane);
            state.read += count;
            state.written += count;
            state.literals -= count;
            if state.read == read_end {
                state.phase = select(DAMAGED, DONE, state.written == write_end);
            } else if state.literals == 0u {
                state.match_offset = encoded_byte(state.read) | (encoded_byte(state.read + 1u) << 8u);
                state.match_start = state.written;
                state.read += 2u;
                let has_room = state.read <= read_end && state.written + LAST_MATCH_START <= write_end;
                let sound = has_room && state.match_offset - 1u < state.written - piece.output;
                state.phase = select(DAMAGED, select(MATCH, MATCH_LENGTH, state.match_length == 19u), sound);
            }
        }
        if state.phase == MATCH_LENGTH {
            let more = encoded_byte(state.read);
            state.match_length += more;
            let sound = state.read < read_end && state.match_length <= piece.row_cells;
            state.phase = select(DAMAGED, select(MATCH, MATCH_LENGTH, more == 255u), sound);
            state.read += 1u;
        }
        if state.phase == MATCH && state.match_length + LAST_MATCH_END > write_end - state.written {
            state.phase = DAMAGED;
        }
        storageBarrier();
        if state.phase == MATCH {
            let count = step_bytes(state.written, state.match_length);
            copy_match(state, count, lane);
            state.written += count;
            state.match_length -= count;
            state.phase = select(MATCH, TOKEN, state.match_length == 0u);
        }
    }
    if lane == 0u {
        states[group] = state;
    }
}
