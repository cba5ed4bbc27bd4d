// `decoded`, for a kernel whose lanes read what other lanes wrote.
//
// On Vulkan a barrier makes such a write visible only in a coherent buffer. no_coherent.wgsl stands in where there are none.

@group(0) @binding(7) @coherent var<storage, read_write> decoded: array<u32>;

fn load_decoded(index: u32) -> u32 {
    return decoded[index];
}

fn store_decoded(index: u32, word: u32) {
    decoded[index] = word;
}
