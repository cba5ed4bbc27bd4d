// Stands in for moments.wgsl, in a reduction that takes no sums.

fn add_to_moments(cell: vec4<u32>) {}

fn share_moments() {}

fn write_moments(group: u32, lane: u32) {}
