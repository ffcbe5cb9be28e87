//! A fuzz target is a unit test named `fuzz_…` that calls [`run`], so it can reach private parsers.
//!
//! `cargo test` gives it its seeds and some seeded mutations of them. `cargo xtask fuzz` gives it to libFuzzer.

#[cfg(feature = "libfuzzer")]
mod guided;

const MUTATIONS: usize = 500;

/// `check` panics on a fault. Add each input that has shown one to `seeds`.
pub fn run<S: AsRef<[u8]>>(
    seeds: impl IntoIterator<Item = S>,
    mut check: impl FnMut(&[u8]) + 'static,
) {
    let seeds = Vec::from_iter(seeds.into_iter().map(|seed| seed.as_ref().to_vec()));
    seeds.iter().for_each(|seed| check(seed));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..MUTATIONS {
        check(&mutant(&seeds, &mut random));
    }
    #[cfg(feature = "libfuzzer")]
    guided::run(&seeds, Box::new(check));
}

/// A seed with a few short runs cut, flipped or replaced by runs of other seeds.
fn mutant(seeds: &[Vec<u8>], random: &mut fastrand::Rng) -> Vec<u8> {
    let short_run = |bytes: &[u8], random: &mut fastrand::Rng| {
        let start = random.usize(..=bytes.len());
        start..bytes.len().min(start + random.usize(..8))
    };
    let mut bytes = random.choice(seeds).expect("a target has seeds").clone();
    for _ in 0..random.usize(1..4) {
        let (run, donor) = (short_run(&bytes, random), &seeds[random.usize(..seeds.len())]);
        match random.u8(..3) {
            0 => drop(bytes.drain(run)),
            1 => bytes[run].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            _ => drop(bytes.splice(run, donor[short_run(donor, random)].to_vec())),
        }
    }
    bytes
}
