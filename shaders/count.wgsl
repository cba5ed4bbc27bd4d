// Counting valid cells by their sort keys. Its twin is src/cpu/count.rs, and src/gpu/count.rs reads its counts.
//
// A few bins take most cells, so a workgroup counts in a small table of its own, where each slot
// belongs to the first bin that asks for it. Only the others go to the device's memory one by one.

// Made by `guide` in src/gpu/count.rs. Keys have their high word first, and all others count from `first`.
struct Guide {
    first: vec2<u32>,
    span: vec2<u32>,
    shift: u32,
    // For each run of two to the `shift` keys, twice the stretch of its first key, plus one if it may reach others.
    stretches: array<u32>,
}

// Mirrors `StretchRow` there: its start, its first bin, and a word with the shift in its low 6 bits and above them its
// bins less one. As a vector it takes one load.
alias Stretch = vec4<u32>;

@group(0) @binding(4) var<storage, read> guide: Guide;
@group(0) @binding(5) var<storage, read> stretches: array<Stretch>;
// Zero at first. Bin 0 takes all that is not counted.
@group(0) @binding(6) var<storage, read_write> bins: array<atomic<u32>>;

const SLOTS = 1024u;

// A slot's bin plus one, or zero while it is free.
var<workgroup> owners: array<atomic<u32>, SLOTS>;
var<workgroup> slot_counts: array<atomic<u32>, SLOTS>;

var<private> first_key: vec2<u32>;
var<private> span: vec2<u32>;
var<private> guide_shift: u32;
// A lane's cells are often in one bin, so it adds runs.
var<private> run_bin: u32;
var<private> run: u32;

fn minus(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(vec2(0u, a.y - b.y), a - b - vec2(u32(a.y < b.y), 0u), CELL_BYTES == 8u);
}

fn is_at_most(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select(a.y <= b.y, (a.x < b.x) | ((a.x == b.x) & (a.y <= b.y)), CELL_BYTES == 8u);
}

// The greatest word where it does not fit one.
fn shifted(number: vec2<u32>, count: u32) -> u32 {
    if CELL_BYTES < 8u {
        return number.y >> count;
    }
    if count >= 32u {
        return number.x >> (count - 32u);
    }
    return select((number.y >> count) | ((number.x << 1u) << (31u - count)), 0xffffffffu, (number.x >> count) != 0u);
}

fn search(offset: vec2<u32>, first: u32, last: u32) -> u32 {
    var low = first;
    var high = last;
    while low < high {
        let middle = (low + high + 1u) / 2u;
        if is_at_most(stretches[middle].xy, offset) {
            low = middle;
        } else {
            high = middle - 1u;
        }
    }
    return low;
}

fn bin_of(cell: vec4<u32>) -> u32 {
    var key = sort_key(cell);
    if CELL_BYTES < 8u {
        key = vec2(0u, key.x >> (32u - 8u * min(CELL_BYTES, 4u)));
    }
    let offset = minus(key, first_key);
    if !is_valid(cell) | !is_at_most(offset, span) {
        return 0u;
    }
    let entry = shifted(offset, guide_shift);
    let hint = guide.stretches[entry];
    var number = hint / 2u;
    if hint % 2u != 0u {
        number = search(offset, number, guide.stretches[entry + 1u] / 2u);
    }
    let stretch = stretches[number];
    return stretch.z + min(shifted(minus(offset, stretch.xy), stretch.w % 64u), stretch.w / 64u);
}

fn add(bin: u32, count: u32) {
    let slot = (bin * 0x9e3779b1u) >> 22u;
    let claim = atomicCompareExchangeWeak(&owners[slot], 0u, bin + 1u);
    if claim.exchanged || claim.old_value == bin + 1u {
        atomicAdd(&slot_counts[slot], count);
    } else {
        atomicAdd(&bins[bin], count);
    }
}

fn on_cell(cell: vec4<u32>, slot: u32, action: u32) {
    if here.column + slot >= here.row_cells {
        return;
    }
    let bin = bin_of(cell);
    if bin != run_bin {
        add(run_bin, run);
        run_bin = bin;
        run = 0u;
    }
    run += 1u;
}

fn visit_vector(vector: vec4<u32>) {
    for_each_cell(vector, 0u);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = group_number(id, counts);
    if group >= parameters.groups {
        return;
    }
    first_key = guide.first;
    span = guide.span;
    guide_shift = guide.shift;
    visit_vectors(group, lane);
    add(run_bin, run);
    workgroupBarrier();

    for (var slot = lane; slot < SLOTS; slot += WORKGROUP_SIZE) {
        let owner = atomicLoad(&owners[slot]);
        if owner > 0u {
            atomicAdd(&bins[owner - 1u], atomicLoad(&slot_counts[slot]));
        }
    }
}
