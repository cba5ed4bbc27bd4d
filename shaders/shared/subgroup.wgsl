// Combines values within a subgroup of any width, so that only one lane touches workgroup memory.

fn lanes_max(value: u32) -> u32 {
    return subgroupMax(value);
}

fn lanes_sum(value: u32) -> u32 {
    return subgroupAdd(value);
}

fn lanes_or(value: u32) -> u32 {
    return subgroupOr(value);
}
