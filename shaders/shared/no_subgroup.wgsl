// Stands in for subgroup.wgsl on adapters without subgroup operations: every lane is a group of one.

fn lanes_max(value: u32) -> u32 {
    return value;
}

fn lanes_sum(value: u32) -> u32 {
    return value;
}

fn lanes_or(value: u32) -> u32 {
    return value;
}
