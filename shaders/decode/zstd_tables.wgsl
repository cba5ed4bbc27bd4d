// Builds the entropy tables that a zstd block describes (RFC 8878, section 4). Its twin is src/decode_plan/entropy.rs.
//
// A workgroup of 64 lanes takes one block. One lane reads a description, which is serial and short, and then all fill
// the table. A table's first word is the log of its size. huffman.wgsl and zstd_sequences.wgsl explain the entries.

// Mirrors `SymbolRow` in src/gpu/decode/rows.rs.
struct SymbolRow {
    // The part of a table's entry that depends on the symbol alone.
    meaning: u32,
    predefined_share: i32,
}

@group(0) @binding(2) var<storage, read> blocks: array<Block>;
// 64 rows for each of literal lengths, offsets and match lengths.
@group(0) @binding(3) var<storage, read> symbol_rows: array<SymbolRow>;
@group(0) @binding(4) var<storage, read_write> tables: array<u32>;
// Zero at first.
@group(0) @binding(5) var<storage, read_write> parsed: array<Parsed>;

const MOST_SYMBOLS = 64u;
const SYMBOLS = vec3(36u, 32u, 53u);
const MOST_LOGS = vec3(9u, 8u, 9u);
const PREDEFINED_LOGS = vec3(6u, 5u, 6u);

const PREDEFINED = 0u;
const CONSTANT = 1u;
const AS_BEFORE = 3u;

// The most bits in a Huffman code, which is also the highest weight.
const LONGEST = 11u;
// Stands for a log or a count where a description is malformed.
const MALFORMED = 0xffffffffu;

// A table whose description has been read, and the address after that.
struct Described {
    log: u32,
    end: u32,
}

// A share of -1 stands for a symbol that is rarer than one.
var<workgroup> shares: array<i32, MOST_SYMBOLS>;
var<workgroup> state_symbols: array<u32, 512>;
var<workgroup> weight_states: array<u32, 64>;
var<workgroup> weights: array<u32, 256>;
// The symbols of a Huffman code by weight, and for each weight where its symbols and its entries start.
var<workgroup> lightest_first: array<u32, 256>;
var<workgroup> first_symbols: array<u32, 13>;
var<workgroup> first_entries: array<u32, 13>;
var<workgroup> described: Described;

fn forward_bits(start: u32, position: u32, count: u32) -> u32 {
    return extractBits(four_encoded_bytes(start + position / 8u), position % 8u, count);
}

fn clear_shares() {
    for (var symbol = 0u; symbol < MOST_SYMBOLS; symbol++) {
        shares[symbol] = 0;
    }
}

fn read_shares(start: u32, end: u32, most_log: u32, symbols: u32) -> Described {
    clear_shares();
    let log = forward_bits(start, 0u, 4u) + 5u;
    var position = 4u;
    var left = 1u << log;
    var symbol = 0u;
    var more_zeros = false;
    while left > 0u && symbol < symbols && log <= most_log {
        if more_zeros {
            let zeros = forward_bits(start, position, 2u);
            position += 2u;
            symbol += zeros;
            more_zeros = zeros == 3u;
            continue;
        }
        // A value up to `left + 1`, in one bit fewer if it is small.
        let width = firstLeadingBit(left + 1u) + 1u;
        let bits = forward_bits(start, position, width);
        let top_bit = 1u << (width - 1u);
        let short_values = 2u * top_bit - 2u - left;
        let is_short = bits % top_bit < short_values;
        let share = i32(select(bits - short_values, bits % top_bit, is_short || bits < top_bit)) - 1;
        position += width - u32(is_short);
        left -= u32(abs(share));
        shares[symbol] = share;
        symbol += 1u;
        more_zeros = share == 0;
    }
    let after = start + (position + 7u) / 8u;
    return Described(select(MALFORMED, log, left == 0u && after <= end), after);
}

// Gives each state its symbol. The shares add up to the number of states.
fn spread(log: u32) {
    let size = 1u << log;
    var common_states = size;
    for (var symbol = 0u; symbol < MOST_SYMBOLS; symbol++) {
        if shares[symbol] < 0 {
            common_states -= 1u;
            state_symbols[common_states] = symbol;
        }
    }
    // The stride is odd, so it comes to every state once.
    let stride = size / 2u + size / 8u + 3u;
    var symbol = 0u;
    var given = 0;
    for (var turn = 0u; turn < size; turn++) {
        let state = (turn * stride) % size;
        if state < common_states {
            while given >= shares[symbol] && symbol + 1u < MOST_SYMBOLS {
                symbol += 1u;
                given = 0;
            }
            state_symbols[state] = symbol;
            given += 1;
        }
    }
}

// How to leave a state, in the bits that an entry has for that. `rank` is its symbol's share plus its earlier states.
fn transition(log: u32, rank: u32) -> u32 {
    let bits = log - firstLeadingBit(rank);
    return (bits << 5u) | (((rank << bits) - (1u << log)) << 9u);
}

fn read_table(code: u32, mode: u32, start: u32, end: u32) -> Described {
    var table = Described(PREDEFINED_LOGS[code], start);
    if mode == PREDEFINED {
        for (var symbol = 0u; symbol < MOST_SYMBOLS; symbol++) {
            shares[symbol] = symbol_rows[code * MOST_SYMBOLS + symbol].predefined_share;
        }
    } else if mode == CONSTANT {
        let symbol = encoded_byte(start);
        clear_shares();
        shares[symbol % MOST_SYMBOLS] = 1;
        table = Described(select(MALFORMED, 0u, start < end && symbol < SYMBOLS[code]), start + 1u);
    } else {
        table = read_shares(start, end, MOST_LOGS[code], SYMBOLS[code]);
    }
    if table.log != MALFORMED {
        spread(table.log);
    }
    return table;
}

// Each lane writes the states of one symbol.
fn fill_table(code: u32, table: u32, log: u32, symbol: u32) {
    let meaning = symbol_rows[code * MOST_SYMBOLS + symbol].meaning;
    var rank = u32(abs(shares[symbol]));
    for (var state = 0u; state < 1u << log; state++) {
        if state_symbols[state] == symbol {
            tables[table + 1u + state] = meaning | transition(log, rank);
            rank += 1u;
        }
    }
    if symbol == 0u {
        tables[table] = log;
    }
}

fn take_bits(stream: ptr<function, Backward>, count: u32) -> u32 {
    let bits = highest(peek(*stream).x, count);
    (*stream).left -= i32(count);
    return bits;
}

// Two states take turns until the stream runs out. Returns the number of weights.
fn read_coded_weights(start: u32, end: u32) -> u32 {
    let table = read_shares(start, end, 6u, LONGEST + 1u);
    if table.log == MALFORMED || table.end >= end {
        return MALFORMED;
    }
    spread(table.log);
    for (var state = 0u; state < 1u << table.log; state++) {
        let symbol = state_symbols[state];
        let rank = abs(shares[symbol]);
        weight_states[state] = symbol | transition(table.log, u32(rank));
        shares[symbol] = rank + 1;
    }

    var stream = open_backward(table.end, end);
    var current = take_bits(&stream, table.log);
    var waiting = take_bits(&stream, table.log);
    for (var count = 0u; count < 254u && stream.left >= 0; count++) {
        let entry = weight_states[current];
        weights[count] = entry & 31u;
        current = waiting;
        waiting = (entry >> 9u) + take_bits(&stream, extractBits(entry, 5u, 4u));
        if stream.left < 0 {
            weights[count + 1u] = weight_states[current] & 31u;
            return count + 2u;
        }
    }
    return MALFORMED;
}

fn read_weights(start: u32, end: u32) -> u32 {
    let first_byte = encoded_byte(start);
    if first_byte < 128u {
        return read_coded_weights(start + 1u, end);
    }
    let count = first_byte - 127u;
    for (var symbol = 0u; symbol < count; symbol++) {
        weights[symbol] = extractBits(encoded_byte(start + 1u + symbol / 2u), 4u - 4u * (symbol % 2u), 4u);
    }
    return count;
}

// Returns the length of the longest code.
fn read_tree(start: u32, end: u32) -> u32 {
    let count = read_weights(start, end);
    if count == MALFORMED {
        return MALFORMED;
    }
    var total = 0u;
    for (var symbol = 0u; symbol < count; symbol++) {
        total += (1u << weights[symbol]) / 2u;
    }
    // No weight is above the longest length, and the last weight is whatever completes the code.
    let longest = firstLeadingBit(total) + 1u;
    let rest = (1u << longest) - total;
    if total == 0u || longest > LONGEST || countOneBits(rest) != 1u {
        return MALFORMED;
    }
    weights[count] = firstLeadingBit(rest) + 1u;
    sort_by_weight(count + 1u);
    // libzstd refuses a tree in which no code has the longest length.
    return select(MALFORMED, longest, first_entries[2] > 0u);
}

fn sort_by_weight(count: u32) {
    // `shares` holds each weight's number of symbols, and then the place of its next one.
    clear_shares();
    for (var symbol = 0u; symbol < count; symbol++) {
        shares[weights[symbol]] += 1;
    }
    var symbols = 0u;
    var entries = 0u;
    for (var weight = 0u; weight <= LONGEST + 1u; weight++) {
        let own = u32(shares[weight]);
        first_symbols[weight] = symbols;
        first_entries[weight] = entries;
        shares[weight] = i32(symbols);
        symbols += own;
        entries += own * ((1u << weight) / 2u);
    }
    for (var symbol = 0u; symbol < count; symbol++) {
        lightest_first[shares[weights[symbol]]] = symbol;
        shares[weights[symbol]] += 1;
    }
}

fn huffman_entry(longest: u32, index: u32) -> u32 {
    var weight = 1u;
    while weight < longest && index >= first_entries[weight + 1u] {
        weight += 1u;
    }
    let symbol = lightest_first[first_symbols[weight] + ((index - first_entries[weight]) >> (weight - 1u))];
    return symbol | ((longest + 1u - weight) << 8u);
}

fn fill_huffman_table(table: u32, longest: u32, lane: u32) {
    for (var pair = lane; 2u * pair < 1u << longest; pair += WORKGROUP_SIZE) {
        tables[table + 1u + pair] = huffman_entry(longest, 2u * pair) | (huffman_entry(longest, 2u * pair + 1u) << 16u);
    }
    if lane == 0u {
        tables[table] = longest;
    }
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
    let block = blocks[number];
    if block.tree_start < block.tree_end {
        if lane == 0u {
            described.log = read_tree(block.tree_start, block.tree_end);
        }
        let longest = workgroupUniformLoad(&described).log;
        if longest == MALFORMED {
            return;
        }
        fill_huffman_table(block.tree_table, longest, lane);
    }

    let starts = vec3(block.tables[0], block.tables[1], block.tables[2]);
    var read = block.start;
    for (var code = 0u; code < 3u; code++) {
        let mode = extractBits(block.modes, 6u - 2u * code, 2u);
        if mode == AS_BEFORE {
            continue;
        }
        workgroupBarrier();
        if lane == 0u {
            described = read_table(code, mode, read, block.end);
        }
        let table = workgroupUniformLoad(&described);
        if table.log == MALFORMED {
            return;
        }
        fill_table(code, starts[code], table.log, lane);
        read = table.end;
    }
    if lane == 0u {
        parsed[number].phase = HAS_TABLES;
        parsed[number].read = read;
    }
}
