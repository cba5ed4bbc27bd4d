// The Huffman codes of a deflate block (RFC 1951, section 3.2), which a workgroup builds in its own memory.
//
// It takes only complete codes, and for distances also none or a single one. zlib and libdeflate take all of those.
// Positions count bits from the start of the stream.

const LITERAL_CODE = 0u;
const DISTANCE_CODE = 1u;
// The code in which the lengths of the other two are written.
const LENGTH_CODE = 2u;

// The symbols of the three codes lie in one row. Each code starts at a multiple of 32.
const FIRST_SYMBOLS = vec4(0u, 288u, 320u, 352u);
const ALL_SYMBOLS = 352u;
const MASK_WORDS = 11u;

// Short codes are looked up by their bits.
const LOOKUP_BITS = vec3(10u, 8u, 7u);
const FIRST_LOOKUPS = vec3(0u, 1024u, 1280u);

// An entry is a symbol times 16, plus the length of its code. This one is for bits that are no code.
const NO_CODE = 511u * 16u + 15u;
// Where a complete code ends, with codes aligned to the left of 15 bits.
const COMPLETE = 0x8000u;
const MALFORMED = 0xffffffffu;

var<workgroup> lengths: array<u32, ALL_SYMBOLS>;
// For each length, a bit for each symbol that has it.
var<workgroup> with_length: array<atomic<u32>, 176>;
var<workgroup> shortest_first: array<u32, ALL_SYMBOLS>;
// For each code and length: where codes of that length end, and where their symbols start in `shortest_first`.
var<workgroup> code_ends: array<vec4<u32>, 12>;
var<workgroup> first_places: array<u32, 48>;
var<workgroup> lookups: array<u32, 1408>;
var<workgroup> told: u32;

var<private> stream_start: u32;
var<private> stream_bits: u32;

// The next 64 bits, from the lowest bit of `x` on.
fn bits_at(position: u32) -> vec2<u32> {
    let bit = 8u * (stream_start % 4u) + position;
    let index = stream_start / 4u + bit / 32u;
    let words = vec3(encoded_word(index), encoded_word(index + 1u), encoded_word(index + 2u));
    return vec2(bits_above(words.x, words.y, bit % 32u), bits_above(words.y, words.z, bit % 32u));
}

fn code_end(code: u32, length: u32) -> u32 {
    return code_ends[4u * code + length / 4u][length % 4u];
}

// Finds a code of any length without a loop: its length is the number of ends that it has passed.
fn search(code: u32, bits: u32) -> u32 {
    let value = reverseBits(bits) >> 17u;
    let passed = vec4<u32>(vec4(value) >= code_ends[4u * code])
        + vec4<u32>(vec4(value) >= code_ends[4u * code + 1u])
        + vec4<u32>(vec4(value) >= code_ends[4u * code + 2u])
        + vec4<u32>(vec4(value) >= code_ends[4u * code + 3u]);
    let length = passed.x + passed.y + passed.z + passed.w;
    if length > 15u {
        return NO_CODE;
    }
    let place = first_places[16u * code + length] + ((value - code_end(code, length - 1u)) >> (15u - length));
    return 16u * shortest_first[place] + length;
}

fn entry_of(code: u32, bits: u32) -> u32 {
    let entry = lookups[FIRST_LOOKUPS[code] + extractBits(bits, 0u, LOOKUP_BITS[code])];
    if entry != 0u {
        return entry;
    }
    return search(code, bits);
}

// How many of a code's symbols before `end` have this length.
fn count_with_length(code: u32, length: u32, end: u32) -> u32 {
    var count = 0u;
    for (var word = FIRST_SYMBOLS[code] / 32u; 32u * word < end; word++) {
        let symbols = atomicLoad(&with_length[length * MASK_WORDS + word]);
        count += countOneBits(extractBits(symbols, 0u, min(end - 32u * word, 32u)));
    }
    return count;
}

// Turns the counts in `first_places` into what it and `code_ends` are for. Returns whether the code will do.
fn place_lengths(code: u32) -> bool {
    var end = 0u;
    var place = FIRST_SYMBOLS[code];
    for (var length = 0u; length < 16u; length++) {
        let count = select(first_places[16u * code + length], 0u, length == 0u);
        first_places[16u * code + length] = place;
        place += count;
        end += count << (15u - length);
        code_ends[4u * code + length / 4u][length % 4u] = end;
    }
    let has_at_most_one_bit = end == code_end(code, 1u) && end < COMPLETE;
    return end == COMPLETE || (code == DISTANCE_CODE && has_at_most_one_bit);
}

// Builds a code from its `lengths`. All lanes call it, and get the same answer.
fn build_code(code: u32, lane: u32) -> bool {
    let first = FIRST_SYMBOLS[code];
    let end = FIRST_SYMBOLS[code + 1u];
    for (var word = lane; word < 16u * MASK_WORDS; word += WORKGROUP_SIZE) {
        atomicStore(&with_length[word], 0u);
    }
    workgroupBarrier();
    for (var symbol = first + lane; symbol < end; symbol += WORKGROUP_SIZE) {
        atomicOr(&with_length[lengths[symbol] * MASK_WORDS + symbol / 32u], 1u << (symbol % 32u));
    }
    workgroupBarrier();
    if lane < 16u {
        first_places[16u * code + lane] = count_with_length(code, lane, end);
    }
    workgroupBarrier();
    if lane == 0u {
        told = u32(place_lengths(code));
    }
    if workgroupUniformLoad(&told) == 0u {
        return false;
    }

    for (var symbol = first + lane; symbol < end; symbol += WORKGROUP_SIZE) {
        let length = lengths[symbol];
        if length > 0u {
            shortest_first[first_places[16u * code + length] + count_with_length(code, length, symbol)] = symbol - first;
        }
    }
    workgroupBarrier();
    for (var bits = lane; bits < 1u << LOOKUP_BITS[code]; bits += WORKGROUP_SIZE) {
        let entry = search(code, bits);
        lookups[FIRST_LOOKUPS[code] + bits] = select(0u, entry, entry % 16u <= LOOKUP_BITS[code]);
    }
    workgroupBarrier();
    return true;
}

fn fixed_length(symbol: u32) -> u32 {
    if symbol >= FIRST_SYMBOLS[DISTANCE_CODE] {
        return 5u;
    }
    if symbol >= 144u && symbol < 280u {
        return select(9u, 7u, symbol >= 256u);
    }
    return 8u;
}

// The lengths of the length code come in the order 16, 17, 18, 0, 8, 7, 9, 6, 10, and so on outwards.
fn length_symbol(place: u32) -> u32 {
    if place < 4u {
        return (16u + place) % 19u;
    }
    return select(7u - (place - 4u) / 2u, 8u + (place - 4u) / 2u, place % 2u == 0u);
}

// The lengths of the literal and the distance code, which are zero so far. Returns the position after them.
fn read_lengths(start: u32, literal_symbols: u32, distance_symbols: u32) -> u32 {
    let count = literal_symbols + distance_symbols;
    var position = start;
    var done = 0u;
    var length = MALFORMED;
    while done < count {
        let bits = bits_at(position).x;
        let entry = entry_of(LENGTH_CODE, bits);
        let symbol = entry / 16u;
        var extra_bits = 0u;
        var repeats = 1u;
        if symbol < 16u {
            length = symbol;
        } else {
            extra_bits = select(symbol - 14u, 7u, symbol == 18u);
            repeats = select(3u, 11u, symbol == 18u) + extractBits(bits, entry % 16u, extra_bits);
            length = select(0u, length, symbol == 16u);
        }
        if length == MALFORMED || done + repeats > count {
            return MALFORMED;
        }
        for (var own = done; length > 0u && own < done + repeats; own++) {
            lengths[select(FIRST_SYMBOLS[DISTANCE_CODE] + own - literal_symbols, own, own < literal_symbols)] = length;
        }
        done += repeats;
        position += entry % 16u + extra_bits;
    }
    return position;
}

fn read_dynamic_lengths(start: u32, lane: u32) -> u32 {
    let counts = bits_at(start).x;
    let literal_symbols = 257u + extractBits(counts, 0u, 5u);
    let distance_symbols = 1u + extractBits(counts, 5u, 5u);
    let length_symbols = 4u + extractBits(counts, 10u, 4u);
    if literal_symbols > 286u || distance_symbols > 30u {
        return MALFORMED;
    }
    for (var place = lane; place < length_symbols; place += WORKGROUP_SIZE) {
        lengths[FIRST_SYMBOLS[LENGTH_CODE] + length_symbol(place)] = bits_at(start + 14u + 3u * place).x & 7u;
    }
    if !build_code(LENGTH_CODE, lane) {
        return MALFORMED;
    }
    if lane == 0u {
        told = read_lengths(start + 14u + 3u * length_symbols, literal_symbols, distance_symbols);
    }
    return workgroupUniformLoad(&told);
}

// Builds the codes of the fixed or dynamic block at `header`. Returns the position of its first symbol.
fn build_codes(header: u32, lane: u32) -> u32 {
    let is_fixed = extractBits(bits_at(header).x, 1u, 2u) == 1u;
    for (var symbol = lane; symbol < ALL_SYMBOLS; symbol += WORKGROUP_SIZE) {
        lengths[symbol] = select(0u, fixed_length(symbol), is_fixed);
    }
    workgroupBarrier();
    var position = header + 3u;
    if !is_fixed {
        position = read_dynamic_lengths(position, lane);
    }
    if position > stream_bits {
        return MALFORMED;
    }
    for (var code = LITERAL_CODE; code <= DISTANCE_CODE; code++) {
        if !build_code(code, lane) {
            return MALFORMED;
        }
    }
    return position;
}
