// Stands in for coherent.wgsl. Atomic loads and stores pass by a lane's own cache too.

@group(0) @binding(7) var<storage, read_write> decoded: array<atomic<u32>>;

fn load_decoded(index: u32) -> u32 {
    return atomicLoad(&decoded[index]);
}

fn store_decoded(index: u32, word: u32) {
    atomicStore(&decoded[index], word);
}
