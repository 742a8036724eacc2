# What the kernel, the CPU and the GPU runtime did to the program.
@0xd3a1c6b94e7f2a02;

using import "common.capnp".Blob;

# Replay runs thread `tid` until it is at `ticks` and `pc`, and then applies the effects in order.
struct Event {
  tid @0 :Int32;
  digest @1 :UInt32;  # of the general registers, before the effects
  ticks @2 :UInt64;
  pc @3 :UInt64;
  effects @4 :List(Effect);

  union {
    start @5 :Void;
    syscall @6 :UInt32;
    instruction @7 :Void;
    trap @8 :UInt32;
    pause @9 :Void;
    signal :group {
      number @10 :Int32;
      rcx @11 :UInt64;  # tells how far a `rep` instruction got
    }
  }
}

struct Effect {
  union {
    register :group { index @0 :UInt8; value @1 :UInt64; }  # indexed as `user_regs_struct`
    vectors @2 :Data;  # an XSAVE area in the standard layout, less its trailing zeros
    write :group { at @3 :UInt64; bytes @4 :Data; }
    writeStored :group { at @5 :UInt64; bytes @6 :Blob; }
    map @7 :Mapping;
    unmap :group { at @8 :UInt64; len @9 :UInt64; }
    protect :group { at @10 :UInt64; len @11 :UInt64; prot @12 :Int32; }
    remap :group { at @13 :UInt64; len @14 :UInt64; to @15 :UInt64; newLen @16 :UInt64; }
    discard :group { at @17 :UInt64; len @18 :UInt64; }
    output :group { fd @19 :Int32; at @20 :UInt64; len @21 :UInt64; digest @35 :UInt32; }  # CRC-32, or 0 if unknown
    outputStored :group { fd @22 :Int32; bytes @23 :Blob; }
    spawn :group { tid @24 :Int32; pid @25 :Int32; sharesMemory @26 :Bool; }
    exec @27 :Image;
    select @28 :Int32;
    name @29 :Data;
    endThread @30 :Void;
    endProcess :group { pid @31 :Int32; status @32 :Int32; }
    feature @33 :Text;  # the code before this event is the first to use this extension, such as "avx2"
    estimates @34 :List(UInt32);  # pairs of first input and result: rsqrtss from 1 to 4, rcpss from 4 to 8
    writeShared :group { number @36 :UInt32; offset @37 :UInt64; len @38 :UInt64; bytes @39 :Blob; }  # zeros follow the bytes
  }
}

struct Mapping {
  at @0 :UInt64;
  len @1 :UInt64;
  prot @2 :Int32;
  offset @3 :UInt64;
  path @4 :Data;
  union {
    zeros @5 :Void;
    file @6 :Blob;
    shared @7 :UInt32;  # mappings with one number share their memory
    copyOnWrite @8 :UInt32;  # shows that shared memory, but for the pages that the process has written
    partial @9 :UInt32;  # a private copy of the partial file with this number
  }
}

struct Image {
  path @0 :Data;
  arguments @1 :Data;  # each ends with a NUL
  auxv @2 :Data;
  features @3 :List(UInt32);  # what cpuid offers: leaf 1 ecx and edx, leaf 7 ebx, ecx and edx, leaf 0x80000001 ecx, leaf 7.1 eax
}

# Replay can start here. The numbers count the items of each stream from the start of the recording.
struct Segment {
  event @0 :UInt64;  # its first, which is a pause; the keyframe is the state just before that
  ticks @1 :UInt64;
  firstPart @2 :UInt64;  # of the keyframe, whose effects build all processes from nothing
  parts @3 :UInt64;
  firstStanding @4 :UInt64;  # of the earlier device records that still hold, for a file that begins here
  standing @5 :UInt64;
  processes @6 :List(Int32);
  resting @7 :List(Int32);  # the threads that have not moved since they came to an event of theirs
}
