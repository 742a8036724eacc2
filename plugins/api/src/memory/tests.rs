//! Device memory against a plain vector, and its sharing between clones.

use super::*;

const START: DeviceAddr = DeviceAddr(0x2000_001f_e100);

fn memory(size: u64) -> DeviceMemory {
    let mut memory = DeviceMemory::default();
    memory.allocate(Allocation { start: START, size, kind: AllocationKind::Global }).unwrap();
    memory
}

fn at(offset: u64) -> DeviceAddr {
    DeviceAddr(START.0 + offset)
}

#[test]
fn writes_and_fills_match_a_vector_and_spare_clones() {
    let mut memory = memory(30_000);
    let mut model = vec![0; 30_000];
    let patterns: [&[u8]; 4] = [&[1, 2, 3, 4], &[0], &[5, 6, 7], &[9]];
    for round in 0..60usize {
        let before = memory.clone();
        let model_before = model.clone();
        let offset = round * 7919 % 15_000;
        let len = round * 4099 % 15_000;
        let pattern = patterns[round % 4];
        let bytes: Vec<u8> = pattern.iter().copied().cycle().take(len).collect();
        match round % 5 {
            0 => memory.write(at(offset as u64), &bytes).unwrap(),
            _ => memory.fill(at(offset as u64), len as u64, pattern).unwrap(),
        }
        model[offset..offset + len].copy_from_slice(&bytes);
        for (memory, model) in [(&memory, &model), (&before, &model_before)] {
            let mut seen = vec![0; model.len()];
            memory.read(START, &mut seen).unwrap();
            assert!(&seen == model, "round {round}");
        }
    }
}

#[test]
fn bounds_hold_to_the_byte() {
    let mut memory = memory(10);
    assert!(memory.write(at(6), &[0; 4]).is_ok());
    assert!(memory.write(at(7), &[0; 4]).is_err());
    assert!(memory.read(DeviceAddr(START.0 - 1), &mut [0]).is_err());
    assert!(memory.allocate(Allocation { start: at(9), size: 4, kind: AllocationKind::Global }).is_err());
    memory.free(START).unwrap();
    assert!(memory.read(START, &mut [0]).is_err());
}

#[test]
fn only_touched_pages_of_a_huge_allocation_change() {
    let mut memory = memory(1 << 42);
    let earlier = memory.clone();
    memory.fill(START, 1 << 42, &[0]).unwrap();
    memory.write(at(1 << 41), &[1]).unwrap();
    assert_eq!(memory.changed_pages(&earlier), [DeviceAddr(at(1 << 41).0 / PAGE * PAGE)]);
}

#[test]
fn a_deferred_page_loads_or_is_unavailable() {
    let mut memory = memory(10_000);
    memory.defer_page(START, |page| {
        page.fill(7);
        true
    });
    memory.defer_page(at(PAGE), |_| false);
    let mut byte = [0];
    memory.read(START, &mut byte).unwrap();
    assert_eq!(byte, [7]);
    assert_eq!(memory.read(at(PAGE), &mut byte), Err(MemoryError::Unavailable(at(PAGE))));
}
