// What every decode kernel starts with. src/gpu/decode/mod.rs drives them all.
//
// Some drivers silently end long loops, so each kernel bounds its loop passes, and those whose work has no bound
// stop after `launch.steps` steps and go on in the next dispatch. Only the DONE mark vouches for any output.

override WORKGROUP_SIZE: u32 = 64;

// Mirrors `Launch` in src/gpu/decode/rows.rs. A dispatch takes the rows `first` to before `end` of its kernel's table.
struct Launch {
    first: u32,
    end: u32,
    steps: u32,
    groups: u32,
}

@group(0) @binding(0) var<uniform> launch: Launch;

// Phases. A kernel's own lie between START and DONE.
const START = 0u;
const DONE = 6u;
const DAMAGED = 7u;

// Dispatches have two dimensions, since one holds only 65,535 workgroups.
fn group_number(id: vec3<u32>, counts: vec3<u32>) -> u32 {
    return id.y * counts.x + id.x;
}

// The 32 bits of a pair of words from bit `skipped` upwards, which is below 32.
fn bits_above(low: u32, high: u32, skipped: u32) -> u32 {
    return (low >> skipped) | ((high << 1u) << (31u - skipped));
}

// The 32 bits of a pair of words that follow their highest `skipped` bits, which are fewer than 32.
fn bits_below(high: u32, low: u32, skipped: u32) -> u32 {
    return (high << skipped) | ((low >> 1u) >> (31u - skipped));
}

// The byte at each address, given the word that holds it.
fn bytes_in(words: vec4<u32>, addresses: vec4<u32>) -> vec4<u32> {
    return (words >> (8u * (addresses % 4u))) & vec4(255u);
}

fn word_of(bytes: vec4<u32>) -> u32 {
    let placed = (bytes & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
    return placed.x | placed.y | placed.z | placed.w;
}

// All bits of the chosen bytes.
fn mask_of(chosen: vec4<bool>) -> u32 {
    return word_of(select(vec4(0u), vec4(255u), chosen));
}
