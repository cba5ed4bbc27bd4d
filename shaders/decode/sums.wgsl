// CRC-32, Adler-32 and Fletcher-32 of ranges of a buffer. src/decode_plan/sum.rs takes the last step of each.
//
// All three are linear. So a lane sums `launch.steps` bytes by themselves, and works out what that becomes over the
// bytes that follow. The parts then add up in any order.

// Mirrors `SumRow` in src/gpu/decode/rows.rs.
struct SumRow {
    first_group: u32,
    start: u32,
    bytes: u32,
    // A CRC's polynomial with its bits reversed, or the modulus of the other sums.
    constant: u32,
}

// Mirrors `Tallied` in src/decode_plan/sum.rs.
struct Tallied {
    bytes: atomic<u32>,
    first: atomic<u32>,
    second: atomic<u32>,
    any_bits: atomic<u32>,
    following: atomic<u32>,
}

// Binding 1 is `encoded`, which here is whatever buffer is summed.
@group(0) @binding(2) var<storage, read> rows: array<SumRow>;
// Zero at first.
@group(0) @binding(3) var<storage, read_write> tallies: array<Tallied>;

const FLETCHER = 65535u;
// As a polynomial with its bits reversed.
const X_TO_THE_8 = 0x00800000u;

var<workgroup> crc_of_byte: array<u32, 256>;
var<workgroup> shared_tally: Tallied;

// What a lane adds to `first`, `second` and `any_bits`.
alias Part = vec3<u32>;

fn times_x(value: u32, polynomial: u32) -> u32 {
    return (value >> 1u) ^ (polynomial * (value & 1u));
}

fn times(first: u32, second: u32, polynomial: u32) -> u32 {
    var product = 0u;
    var term = second;
    for (var left = first; left != 0u; left <<= 1u) {
        product ^= term * (left >> 31u);
        term = times_x(term, polynomial);
    }
    return product;
}

fn crc_part(row: SumRow, start: u32, end: u32) -> Part {
    var crc = select(0u, 0xffffffffu, start == 0u);
    for (var along = start; along < end; along++) {
        crc = (crc >> 8u) ^ crc_of_byte[(crc ^ encoded_byte(row.start + along)) & 255u];
    }
    var power = X_TO_THE_8;
    for (var after = row.bytes - end; after > 0u; after /= 2u) {
        if after % 2u == 1u {
            crc = times(crc, power, row.constant);
        }
        power = times(power, power, row.constant);
    }
    return Part(crc, 0u, 0u);
}

// Adler's units are bytes. Fletcher's are pairs with the high byte first, and a last odd byte is a high one.
fn running_sum_part(row: SumRow, start: u32, end: u32) -> Part {
    let unit_bytes = select(1u, 2u, row.constant == FLETCHER);
    var first = 0u;
    var second = 0u;
    for (var along = start; along < end; along += unit_bytes) {
        var unit = encoded_byte(row.start + along);
        if unit_bytes == 2u {
            unit = (unit << 8u) | select(0u, encoded_byte(row.start + along + 1u), along + 1u < end);
        }
        first += unit;
        second = (second + first) % row.constant;
    }
    let units_after = (row.bytes - end + unit_bytes - 1u) / unit_bytes;
    let carried = (first % row.constant) * (units_after % row.constant) % row.constant;
    return Part(first % row.constant, second + carried, first);
}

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
    let number = row_of(group);
    let row = rows[number];
    let is_crc = row.constant > FLETCHER;
    for (var value = lane; is_crc && value < 256u; value += WORKGROUP_SIZE) {
        crc_of_byte[value] = times(X_TO_THE_8, value, row.constant);
    }
    if lane == 0u {
        atomicStore(&shared_tally.bytes, 0u);
        atomicStore(&shared_tally.first, 0u);
        atomicStore(&shared_tally.second, 0u);
        atomicStore(&shared_tally.any_bits, 0u);
    }
    workgroupBarrier();

    let start = ((group - row.first_group) * WORKGROUP_SIZE + lane) * launch.steps;
    let end = min(start + launch.steps, row.bytes);
    if start < end {
        if is_crc {
            atomicXor(&shared_tally.first, crc_part(row, start, end).x);
        } else {
            let part = running_sum_part(row, start, end);
            atomicAdd(&shared_tally.first, part.x);
            atomicAdd(&shared_tally.second, part.y);
            atomicOr(&shared_tally.any_bits, part.z);
        }
        atomicAdd(&shared_tally.bytes, end - start);
    }
    workgroupBarrier();

    if lane == 0u {
        if is_crc {
            atomicXor(&tallies[number].first, atomicLoad(&shared_tally.first));
        } else {
            atomicAdd(&tallies[number].first, atomicLoad(&shared_tally.first) % row.constant);
            atomicAdd(&tallies[number].second, atomicLoad(&shared_tally.second) % row.constant);
            atomicOr(&tallies[number].any_bits, atomicLoad(&shared_tally.any_bits));
        }
        atomicAdd(&tallies[number].bytes, atomicLoad(&shared_tally.bytes));
        atomicStore(&tallies[number].following, four_encoded_bytes(row.start + row.bytes));
    }
}
