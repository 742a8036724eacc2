# What a rank asks of the other ranks of a communicator, and what becomes of it.
@0xd3a1c6b94e7f2a04;

struct Exchanged {
  operation @0 :UInt64;
  time @1 :UInt64;  # nanoseconds since 1970
  union {
    submitted @2 :Collective;
    began @3 :Void;  # its turn has come, and it waits for the other ranks
    arrived @4 :Void;  # what has arrived is an input, which the operation's launch delivers
    failed @5 :Text;
  }
}

struct Collective {
  communicator @0 :UInt64;  # the same in all ranks' traces
  rank @1 :UInt32;
  size @2 :UInt32;
  sequence @3 :UInt64;  # among the communicator's collectives, or the sends or receives from one rank to one rank
  function @4 :Text;
  called @5 :UInt64;  # the event of the call, which in a group or a graph is before that of this record
  pattern @6 :Pattern;
  count @7 :UInt64;  # of the elements in one rank's share
  datatype @8 :Datatype;
  reduction @9 :Reduction;
  peer @10 :UInt32;  # the root, or the other end of a send or a receive
}

enum Pattern {
  join @0;
  split @1;
  leave @2;
  abort @3;
  allReduce @4;
  reduce @5;
  broadcast @6;
  allGather @7;
  reduceScatter @8;
  allToAll @9;
  gather @10;
  scatter @11;
  send @12;
  receive @13;
}

enum Datatype {
  i8 @0;
  u8 @1;
  i32 @2;
  u32 @3;
  i64 @4;
  u64 @5;
  f16 @6;
  f32 @7;
  f64 @8;
  bf16 @9;
  e4m3 @10;
  e5m2 @11;
}

enum Reduction {
  none @0;
  sum @1;
  product @2;
  maximum @3;
  minimum @4;
  average @5;
  scaledSum @6;
}
