//! What the tests share: backends, seeds, a naive model and stores written by zarrs.

pub mod adapter;
pub mod model;
pub mod stores;

use std::sync::LazyLock;

use chunkscan::{Backend, Error, Scanner};
use fastrand::Rng;

pub fn cpu() -> Scanner {
    Scanner::new(Backend::Cpu).unwrap()
}

/// One device for all tests, so that each shader is compiled once.
pub fn gpu() -> Option<Scanner> {
    static GPU: LazyLock<Result<Scanner, Error>> = LazyLock::new(|| Scanner::new(Backend::Gpu));
    adapter::or_left_out(GPU.clone())
}

/// The same device with tiny limits, so that small arrays are split every way, and with the other of each choice.
pub fn cramped_gpu() -> Option<Scanner> {
    static CRAMPED: LazyLock<Result<Scanner, Error>> = LazyLock::new(|| {
        chunkscan::internal::tuned(&gpu().unwrap(), |tuning| {
            (tuning.window_bytes, tuning.batch_bytes) = (2048, 1024);
            (tuning.walks_per_dispatch, tuning.groups_per_dimension) = (7, 4);
            (tuning.workgroup_size, tuning.decode_steps) = (16, 50);
            tuning.subgroups = false;
            tuning.coherent = false;
            tuning.direct_upload = !tuning.direct_upload;
        })
    });
    gpu().map(|_| CRAMPED.clone().unwrap())
}

pub fn backends() -> Vec<Scanner> {
    [Some(cpu()), gpu(), cramped_gpu()].into_iter().flatten().collect()
}

/// Runs a property for each seed, and names the one that fails.
pub fn for_seeds(cases: u64, property: impl Fn(&mut Rng)) {
    struct Name(u64);
    impl Drop for Name {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    let factor = std::env::var("CHUNKSCAN_CASES").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..cases * factor {
        let _name = Name(seed);
        property(&mut Rng::with_seed(seed));
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Evaluates `$body` with `$T` as the Rust type of a `DataType`.
macro_rules! with_type {
    ($data_type:expr, $T:ident => $body:expr) => {
        with_type!($data_type, $T => $body, Bool bool, Int8 i8, Int16 i16, Int32 i32, Int64 i64, UInt8 u8, UInt16 u16,
            UInt32 u32, UInt64 u64, Float16 chunkscan::half::f16, BFloat16 chunkscan::half::bf16, Float32 f32, Float64 f64,
            Complex64 chunkscan::num_complex::Complex32, Complex128 chunkscan::num_complex::Complex64)
    };
    ($data_type:expr, $T:ident => $body:expr, $($name:ident $rust:ty),*) => {
        match $data_type {
            $(chunkscan::DataType::$name => {
                type $T = $rust;
                $body
            })*
            other => panic!("{other} has no Rust type"),
        }
    };
}

pub(crate) use with_type;
