#![no_main]

/// From rank 1 to rank 0, with the token that the target uses: without it the fuzzer would seldom get past it.
const GREETING: [u32; 6] = [0, 0, 0, 0, 1, 0];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gpuwire::parse_control_bytes(bytes);
    let greeting = GREETING.map(u32::to_le_bytes);
    gpuwire::parse_control_bytes(&[greeting.as_flattened(), bytes].concat());
    gpuwire::parse_control_bytes(&[greeting.as_flattened(), &(bytes.len() as u32).to_le_bytes(), bytes].concat());
});
