// Counting valid cells by their sort keys. Its twin is src/cpu/count.rs, and src/gpu/count.rs reads its counts.
//
// An item is one cell. A few bins take most cells, so a workgroup counts in a small table of its own, where each slot
// belongs to the first bin that asks for it. Only the others go to the device's memory one by one.

// Mirrors `StretchRow` in src/gpu/count.rs. Keys have their high word first.
struct Stretch {
    start: vec2<u32>,
    shift: u32,
    first_bin: u32,
    last_bin: u32,
}

@group(0) @binding(2) var<storage, read> cells: array<u32>;
// The first starts at key zero. Its one bin is bin 0, which takes all that is not counted.
@group(0) @binding(3) var<storage, read> stretches: array<Stretch>;
// Zero at first.
@group(0) @binding(4) var<storage, read_write> bins: array<atomic<u32>>;

const SLOTS = 1024u;

// A slot's bin plus one, or zero while it is free.
var<workgroup> owners: array<atomic<u32>, SLOTS>;
var<workgroup> slot_counts: array<atomic<u32>, SLOTS>;

fn bin_of(cell: vec4<u32>) -> u32 {
    var key = sort_key(cell);
    if CELL_BYTES < 8u {
        key = vec2(0u, key.x >> (32u - 8u * min(CELL_BYTES, 4u)));
    }
    var low = 0u;
    var high = arrayLength(&stretches);
    while high - low > 1u {
        let middle = (low + high) / 2u;
        let start = stretches[middle].start;
        if start.x < key.x || (start.x == key.x && start.y <= key.y) {
            low = middle;
        } else {
            high = middle;
        }
    }
    let stretch = stretches[low];
    let offset = key - stretch.start - vec2(u32(key.y < stretch.start.y), 0u);
    var along = vec2(0u, offset.x >> (stretch.shift % 32u));
    if stretch.shift < 32u {
        along = vec2(offset.x >> stretch.shift, (offset.y >> stretch.shift) | ((offset.x << 1u) << (31u - stretch.shift)));
    }
    let most = stretch.last_bin - stretch.first_bin;
    return stretch.first_bin + select(min(along.y, most), most, along.x > 0u);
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
    let walk = walk_of(group);
    let stride = unravel(WORKGROUP_SIZE, walk.shape);
    var position = first_position(walk, group, lane);
    // A lane's cells are often in one bin, so it adds runs.
    var run_bin = 0u;
    var run = 0u;
    for (var items = 0u; items < parameters.passes && position.x < walk.shape.x; items++) {
        let cell = load_cell(walk.input + dot(position, walk.input_strides));
        var bin = 0u;
        if is_valid(cell) {
            bin = bin_of(cell);
        }
        if bin != run_bin && run > 0u {
            add(run_bin, run);
            run = 0u;
        }
        run_bin = bin;
        run += 1u;
        position = advance(position, stride, walk.shape);
    }
    if run > 0u {
        add(run_bin, run);
    }
    workgroupBarrier();

    for (var slot = lane; slot < SLOTS; slot += WORKGROUP_SIZE) {
        let owner = atomicLoad(&owners[slot]);
        if owner > 0u {
            atomicAdd(&bins[owner - 1u], atomicLoad(&slot_counts[slot]));
        }
    }
}
