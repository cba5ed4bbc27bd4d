// For kernels whose `rows` each take the workgroups from their `first_group` on.

fn row_of(group: u32) -> u32 {
    var low = launch.first;
    var high = launch.end;
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if rows[middle].first_group <= group {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}
