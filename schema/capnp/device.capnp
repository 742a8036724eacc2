# What happened on the device, and the order that the program asked for.
@0xd3a1c6b94e7f2a03;

using import "common.capnp".Blob;

struct Record {
  event @0 :UInt64;  # the host event during which this happened
  pid @1 :Int32;
  tid @2 :Int32;
  union {
    started :group {
      runtime @3 :Text;
      backend @4 :Text;
      device @5 :Text;
    }
    loaded @6 :Module;
    allocated :group {
      start @7 :UInt64;
      size @8 :UInt64;
      kind @9 :MemoryKind;
      device @20 :UInt32;
    }
    freed @10 :UInt64;
    written @11 :List(Pages);
    ran @12 :Operation;
    awaited @13 :List(UInt64);
    failed :group {
      function @14 :Text;
      error @15 :Text;
    }
    called :group {
      function @16 :Text;
      began @17 :UInt64;  # nanoseconds since 1970, as are all times
      nanoseconds @18 :UInt64;
    }
    unwritten @19 :List(Bytes);
    input @21 :List(Pages);  # like `written`, between keyframes; these runs need not be whole pages
    keyframe :group {
      changes @22 :List(Pages);
      isLast @23 :Bool;
    }
    configured @24 :Data;
    finished @25 :List(Finished);
    abandoned :group {
      launches @26 :List(UInt64);
      ending @27 :Ending;
    }
    recomputed @28 :Snapshot;
    borrowed @29 :List(Bytes);
    confined @30 :List(Bytes);
    handed :group {
      bytes @31 :List(Bytes);
      digest @32 :Digest;
    }
    overdue @33 :List(UInt64);
    annotated @34 :Annotation;
    exchanged @35 :import "collective.capnp".Exchanged;
    selected @36 :UInt32;
    unloaded @37 :UInt32;
  }
}

enum MemoryKind {
  global @0;
  constant @1;
  pinned @2;
  managed @3;
  variable @4;
}

struct Module {
  id @0 :UInt32;
  name @1 :Text;
  isa @2 :Text;
  code @3 :Blob;
  base @4 :UInt64;
  variables @5 :List(Variable);
  native @6 :Blob;  # what the vendor's driver loaded

  struct Variable {
    name @0 :Text;
    address @1 :UInt64;
  }
}

struct Bytes {
  start @0 :UInt64;
  end @1 :UInt64;
}

struct Pages {
  start @0 :UInt64;
  contents @1 :Blob;
}

struct Operation {
  id @0 :UInt64;
  stream @1 :UInt64;
  submitted @2 :UInt64;
  after @3 :List(UInt64);
  changes @4 :List(Pages);
  union {
    marker @5 :Void;
    callback @6 :Void;
    copy :group {
      from @7 :Region;
      to @8 :Region;
    }
    fill @9 :Region;
    launch @10 :Launch;
    free @13 :UInt64;  # in stream order; a `freed` record comes just before
    allocate @14 :UInt64;  # in stream order; the buffer may be used only by work that comes after this
  }
  began @11 :UInt64;
  nanoseconds @12 :UInt64;
  recipe @15 :Recipe;  # null if `changes` says it all, or nothing does
}

struct Digest {
  low @0 :UInt64;
  high @1 :UInt64;
}

struct Recipe {
  union {
    upload @0 :List(Pages);
    download @1 :Digest;
    copy @2 :Void;
    fill @3 :Data;
    launch :group {
      device @4 :UInt32;
      native @5 :Data;
      changed @6 :List(Bytes);
      digest @7 :Digest;  # null, and `changed` is empty, if it ran on a vendor's device
    }
  }
}

struct Finished {
  operation @0 :UInt64;
  began @1 :UInt64;
  nanoseconds @2 :UInt64;
}

struct Ending {
  union {
    finished @0 :Void;
    faulted @1 :Text;
    interrupted @2 :Void;
    unknown @3 :Text;
  }
  fault @4 :FaultCause;
}

struct Snapshot {
  record @0 :UInt64;  # the place of its launch among all device records
  before @1 :List(Pages);
  after @2 :List(Pages);
  leftOut @3 :List(Bytes);
  ending @4 :Ending;
  union {
    agrees @5 :Void;
    unconfirmed @6 :Void;
    differs @7 :Text;
  }
}

struct Region {
  onHost @0 :Bool;
  start @1 :UInt64;
  width @2 :UInt64;
  rows @3 :UInt64;
  rowPitch @4 :UInt64;
  slices @5 :UInt64;
  slicePitch @6 :UInt64;
}

struct Dim3 {
  x @0 :UInt32;
  y @1 :UInt32;
  z @2 :UInt32;
}

struct Launch {
  module @0 :UInt32;
  kernel @1 :Text;
  name @2 :Text;
  grid @3 :Dim3;
  block @4 :Dim3;
  dynamicSharedBytes @5 :UInt32;
  arguments @6 :Data;
  union {
    finished @7 :Void;
    faulted @8 :Text;
    interrupted @9 :Void;
    unknown @17 :Text;
  }
  steps @10 :UInt64 = 0xffffffffffffffff;  # all ones where the back end does not count them
  snapshots @11 :Bool = true;  # if not, device memory is unknown until the next launch that has them
  shuffle @12 :UInt64;  # the seed of a shuffled schedule, or 0 for the plain one
  outOfReach @13 :List(Bytes);  # sorted; the allocations that start here belong to devices that it cannot access
  fault @14 :FaultCause;
  schedule @15 :Schedule;
  cluster @16 :Dim3;  # null if it has none
  readOnly @18 :List(Bytes);  # the memory that it may read and not write
  tensors @19 :List(Bytes);  # in a graph: the parts of buffers that it was captured with, and must stay within
}

enum Schedule {
  format1 @0;  # paths yield only at backward jumps
  format2 @1;
}

enum FaultCause {
  none @0;  # also in traces that do not say
  illegalAddress @1;
  misaligned @2;
  assert @3;
  trap @4;
  stackOverflow @5;
  deadlock @6;
  unsupported @7;
  wrongDevice @8;
}

struct Annotation {
  stage @0 :Stage;
  id @1 :UInt64;
  name @2 :Text;
  domain @3 :Text;
  isNested @4 :Bool;
  began @5 :UInt64;
  nanoseconds @6 :UInt64;

  enum Stage {
    mark @0;
    begin @1;
    end @2;
  }
}
