// What the parsers and the expand kernel tell each other. src/gpu/decode/rows.rs mirrors `Block`, and knows the
// sizes of the other structs.

// A zstd block, a whole LZ4 or deflate stream, or stored bytes.
struct Block {
    // The bytes of its sequences, in `encoded`.
    start: u32,
    end: u32,
    first_record: u32,
    // Exact for zstd, and an upper bound for the others.
    records: u32,
    literal_source: u32,
    literal_start: u32,
    literal_count: u32,
    // The most that it may decode to. An LZ4 or deflate stream must decode to just that.
    most_bytes: u32,
    // The bytes that describe its Huffman code, if it has one of its own, and the word where that table goes.
    tree_start: u32,
    tree_end: u32,
    tree_table: u32,
    // zstd's byte that says which of the next three tables the block gives itself, and how.
    modes: u32,
    // The first words of the tables for literal lengths, offsets and match lengths.
    tables: array<u32, 3>,
    // The length of the frame that it ends, ANY_LENGTH, or GOES_ON if it ends none.
    frame_bytes: u32,
    // The row of `progress` that tells the checksum kernel where that frame lies, or NO_REPORT.
    report: u32,
}

const IN_ENCODED = 0u;
const IN_LITERALS = 1u;
const ONE_BYTE = 2u;

const GOES_ON = 0xffffffffu;
const ANY_LENGTH = 0xfffffffeu;
const NO_REPORT = 0xffffffffu;

// Some literals and the match after them, which lasts until the next record starts and has at least 3 bytes.
// A block's last record has no match. The parts are: its start in the block's output, its first literal counted
// from `literal_start`, its number of literals, and the match's offset, which only the expand kernel can check.
alias Record = vec4<u32>;

// zstd's three recent offsets at a block's start are unknown while blocks are parsed side by side. These stand for
// them. A block takes one off at most once per record, which never reaches the four high bits.
const INHERITED = vec3(0x8fffffffu, 0x9fffffffu, 0xafffffffu);
const LEAST_INHERITED = 0x80000000u;

// The phase of a zstd block whose tables are built.
const HAS_TABLES = 1u;

// What a parser found in a block.
struct Parsed {
    recent: vec3<u32>,
    phase: u32,
    records: u32,
    bytes: u32,
    // Where the zstd or the LZ4 parser goes on.
    read: u32,
    literals: u32,
    matched: u32,
    touched: u32,
}

// How far the expand kernel is in a stream. Positions are addresses in `decoded`.
struct Progress {
    phase: u32,
    block: u32,
    frame_start: u32,
    block_start: u32,
    written: u32,
    record: u32,
    recent: vec3<u32>,
}
