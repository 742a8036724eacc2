//! The replay machine, as a debugger drives it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_host::Registers;
use rewarp_host::replay::{
    Calls, DetourGoal, DetourStop, Goal, Machine, Moment, Options, Stop, Watch, files, processes,
};
use rewarp_schema::{EventIndex, HostAddr, Outcome, Ticks, Trace};
use rewarp_testing::{Recording, build};

struct Subject {
    machine: Machine,
    trace: Arc<Trace>,
    addresses: Vec<u64>,
}

/// Places in the line of addresses that the subject prints.
const VISIT: usize = 0;
const COUNTER: usize = 1;
const TABLE: usize = 2;
const FILLED: usize = 3;
const COPIED: usize = 4;
const SHARED: usize = 5;
const OWN: usize = 6;
const FORBIDDEN: usize = 7;

impl Subject {
    fn new() -> Self {
        let recording = Recording::of(build("tests/host/subject.c", &["-O1", "-pthread"]), &[]);
        let line = recording.output.expect_status(128 + 11).stdout.lines().next().unwrap();
        let addresses = line.split(' ').map(|word| u64::from_str_radix(&word[2..], 16).unwrap()).collect();
        let trace = Arc::new(Trace::open(&recording.trace).unwrap());
        Self { machine: Machine::start(trace.clone(), Options::default()).unwrap(), trace, addresses }
    }

    fn run(&mut self, goal: Goal) -> Stop {
        self.machine.run(&goal, &mut |_, _| {}).unwrap()
    }

    fn next_visit(&mut self) -> Option<u64> {
        let breakpoints = BTreeSet::from([HostAddr(self.addresses[VISIT])]);
        let stop = self.run(Goal { breakpoints: Some(&breakpoints), ..Goal::default() });
        (stop == Stop::Reached).then(|| self.registers().general.rdi)
    }

    fn registers(&self) -> Registers {
        self.machine.registers(self.machine.current_thread()).unwrap()
    }

    fn word(&self, at: u64) -> u64 {
        let mut bytes = [0; 8];
        assert_eq!(self.machine.read(HostAddr(at), &mut bytes), 8);
        u64::from_le_bytes(bytes)
    }

    /// The value of a word after each access to it, from the first visit on.
    fn watched(&mut self, place: usize, offset: u64, reads: bool) -> Vec<u64> {
        self.next_visit();
        let at = self.addresses[place] + offset;
        // More ranges than the checks hold one by one.
        let decoys = (1..100).map(|i| 0x1000 * i..0x1000 * i + 8);
        let ranges = std::iter::once(at..at + 8).chain(decoys);
        let watches: Vec<_> = ranges
            .map(|it| Watch { range: HostAddr(it.start)..HostAddr(it.end), reads, writes: !reads })
            .collect();
        let mut next = || {
            (self.run(Goal { watches: &watches, ..Goal::default() }) == Stop::Watch { watch: 0 })
                .then(|| self.word(at))
        };
        std::iter::from_fn(&mut next).collect()
    }
}

#[test]
fn a_breakpoint_is_hit_once_for_each_visit_in_the_debugged_process() {
    let mut subject = Subject::new();
    let rounds: Vec<_> = std::iter::from_fn(|| subject.next_visit()).collect();
    assert_eq!(rounds, (0..10).chain(100..103).collect::<Vec<_>>());
    let fault = subject.machine.now();
    assert_eq!((subject.run(Goal::default()), subject.machine.now()), (Stop::End, fault));
    assert_eq!(subject.word(subject.addresses[COUNTER]), 45 + 303);
}

#[test]
fn watches_see_instructions_and_syscalls() {
    let sums = [0, 1, 3, 6, 10, 15, 21, 28, 36, 45, 145, 246, 348];
    assert_eq!(Subject::new().watched(COUNTER, 0, false), sums);
    assert_eq!(Subject::new().watched(COUNTER, 0, true), [&sums[..], &[348]].concat());
    assert_eq!(Subject::new().watched(TABLE, 8 * 3, false), [1]);
    assert_eq!(Subject::new().watched(OWN, 0, false), (1..=10).collect::<Vec<_>>());
    assert_eq!(Subject::new().watched(COPIED, 280, false), [0x0909_0909_0909_0909]);
    assert!(matches!(Subject::new().watched(FILLED, 0, false)[..], [1..=u64::MAX]));
}

#[test]
fn every_stepped_moment_can_be_run_to() {
    let mut subject = Subject::new();
    (0..10).for_each(|round| assert_eq!(subject.next_visit(), Some(round)));
    let checkpoint = subject.machine.checkpoint().unwrap();
    let mut seen: Vec<(Moment, Registers)> = Vec::new();
    while subject.run(Goal { single_step: true, ..Goal::default() }) == Stop::Reached {
        assert!(seen.last().is_none_or(|(last, _)| *last < subject.machine.now()));
        seen.push((subject.machine.now(), subject.registers()));
    }
    assert!(seen.len() > 1000);
    for (moment, registers) in seen.iter().step_by(seen.len() / 150).rev() {
        subject.machine.restore(&checkpoint).unwrap();
        assert_eq!(subject.run(Goal { until: Some(*moment), ..Goal::default() }), Stop::Reached);
        assert_eq!((subject.machine.now(), subject.registers()), (*moment, *registers));
    }
}

#[test]
fn a_checkpoint_holds_shared_memory_and_outlasts_changes_of_code() {
    let mut subject = Subject::new();
    let start = subject.machine.checkpoint().unwrap();
    (0..4).for_each(|_| _ = subject.next_visit());
    let middle = subject.machine.checkpoint().unwrap();
    for (checkpoint, round) in [(&middle, 4), (&start, 0), (&middle, 4)] {
        assert_eq!(subject.run(Goal::default()), Stop::Signal(11));
        assert_eq!(subject.word(subject.addresses[SHARED]), 77);
        subject.machine.restore(checkpoint).unwrap();
        assert_eq!(subject.machine.now(), checkpoint.moment());
        assert_eq!(subject.next_visit(), Some(round));
        assert_eq!(subject.word(subject.addresses[SHARED]), round);
    }
}

#[test]
fn limits_stop_where_they_say() {
    let mut subject = Subject::new();
    assert_eq!(subject.run(Goal { until_ticks: Some(Ticks(777)), ..Goal::default() }), Stop::Reached);
    assert_eq!(subject.machine.now().ticks, Ticks(777));
    let index = EventIndex(subject.machine.now().event.0 + 9);
    let event = subject.trace.event(index).unwrap();
    for _ in 0..2 {
        assert_eq!(subject.run(Goal { before_event: Some(index), ..Goal::default() }), Stop::Reached);
        assert_eq!(
            subject.machine.now(),
            Moment { event: index, ticks: event.ticks, pc: event.pc, repeats: 0 }
        );
    }
    assert_eq!(
        subject.run(Goal { interrupt: Some(&AtomicBool::new(true)), ..Goal::default() }),
        Stop::Interrupted
    );
}

#[test]
fn threads_memory_and_files_are_described() {
    let mut subject = Subject::new();
    while subject.next_visit() != Some(100) {}
    let threads = subject.machine.threads();
    assert_eq!(
        threads.iter().map(|thread| &*thread.name).collect::<BTreeSet<_>>(),
        BTreeSet::from(["subject", "other"])
    );
    let first = threads.iter().find(|thread| thread.name == "subject").unwrap().tid;
    assert_eq!(subject.run(Goal { thread: Some(first), ..Goal::default() }), Stop::Reached);
    assert_eq!(subject.machine.current_thread(), first);

    assert_eq!(subject.machine.read(HostAddr(subject.addresses[FORBIDDEN]), &mut [0; 8]), 0);
    let program = subject.machine.executable();
    let mappings = subject.machine.mappings();
    let code = mappings
        .iter()
        .find(|it| (it.start.0..it.start.0 + it.len).contains(&subject.addresses[VISIT]))
        .unwrap();
    assert_eq!((code.path.as_ref(), code.prot), (Some(&program), 5));
    let (_, stored) = files(&subject.trace).unwrap().into_iter().find(|(path, _)| *path == program).unwrap();
    assert_eq!(subject.trace.read_blob(&stored).unwrap(), std::fs::read(program).unwrap());
    let opened = Calls::start(subject.trace.clone()).unwrap().files_opened().unwrap();
    assert!(opened.contains(std::path::Path::new("/dev/urandom")));
    let page_size = [6u64, 4096].map(u64::to_le_bytes).concat();
    assert!(subject.machine.auxv().chunks(16).any(|entry| entry == page_size));
}

#[test]
fn a_child_can_be_debugged() {
    let mut subject = Subject::new();
    let [parent, child] = &processes(&subject.trace).unwrap()[..] else { panic!("there are two processes") };
    assert_eq!((child.parent, &child.outcome), (Some(parent.pid), &Some(Outcome::Exited(0))));
    assert_eq!(parent.outcome, Some(Outcome::Signaled(11)));
    subject.machine =
        Machine::start(subject.trace.clone(), Options { process: Some(child.pid), ..Options::default() })
            .unwrap();
    assert_eq!([subject.next_visit(), subject.next_visit()], [Some(200), None]);
    assert_eq!(subject.word(subject.addresses[COUNTER]), 548);
}

#[test]
fn a_function_call_leaves_the_timeline_untouched() {
    let mut subject = Subject::new();
    (0..4).for_each(|_| _ = subject.next_visit());
    let (moment, before, thread) =
        (subject.machine.now(), subject.registers(), subject.machine.current_thread());
    let counter = subject.addresses[COUNTER];
    let shared = subject.addresses[SHARED];
    let back = subject.machine.detour_allocate(16, 7).unwrap();
    let goal =
        DetourGoal { thread, single_step: false, breakpoints: &BTreeSet::from([back]), interrupt: None };
    let mut call = before;
    (call.general.rdi, call.general.rsp) = (1000, before.general.rsp - 256);
    subject.machine.detour_write(HostAddr(call.general.rsp), &back.0.to_le_bytes()).unwrap();
    subject.machine.detour_write(HostAddr(shared), &[99]).unwrap();
    subject.machine.detour_set_registers(thread, &call).unwrap();
    assert_eq!(subject.machine.detour_run(&goal, &mut |_, _| {}).unwrap(), DetourStop::Reached);
    assert_eq!((subject.word(counter), subject.word(shared), subject.machine.now()), (1003, 99, moment));
    // The zeros there write through `rax`.
    call.general.rip = back.0;
    call.general.rax = 0;
    subject.machine.detour_set_registers(thread, &call).unwrap();
    assert_eq!(subject.machine.detour_run(&goal, &mut |_, _| {}).unwrap(), DetourStop::Fault(11));

    subject.machine.end_detour().unwrap();
    assert_eq!((subject.word(counter), subject.word(shared), subject.registers()), (3, 3, before));
    assert_eq!(subject.run(Goal::default()), Stop::Signal(11));
}
