// Turns cells of one or two bytes into wider ones. Its twin is src/element/conversion.rs.
//
// The host has converted every possible cell into a table, so the bits are its own, whatever floats the device has.
// An invocation converts `launch.steps` cells.

// Mirrors `ConvertRow` in src/gpu/decode/rows.rs. `input` counts bytes, and `output` and `table` count words.
struct ConvertRow {
    first_group: u32,
    input: u32,
    output: u32,
    table: u32,
    cells: u32,
    input_bytes: u32,
    output_words: u32,
}

@group(0) @binding(1) var<storage, read> rows: array<ConvertRow>;
@group(0) @binding(2) var<storage, read> tables: array<u32>;
@group(0) @binding(3) var<storage, read> stored: array<u32>;
@group(0) @binding(4) var<storage, read_write> converted: array<u32>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = group_number(id, counts);
    if group >= launch.groups {
        return;
    }
    let chunk = rows[row_of(group)];
    let first = (group - chunk.first_group) * launch.steps * WORKGROUP_SIZE;
    let end = min(first + launch.steps * WORKGROUP_SIZE, chunk.cells);
    for (var cell = first + lane; cell < end; cell += WORKGROUP_SIZE) {
        let address = chunk.input + cell * chunk.input_bytes;
        let bits = extractBits(stored[address / 4u], 8u * (address % 4u), 8u * chunk.input_bytes);
        let entry = chunk.table + bits * chunk.output_words;
        let place = chunk.output + cell * chunk.output_words;
        converted[place] = tables[entry];
        if chunk.output_words == 2u {
            converted[place + 1u] = tables[entry + 1u];
        }
    }
}
