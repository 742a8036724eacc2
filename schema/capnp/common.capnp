# What all streams share, and the first and last frames of a trace.
@0xd3a1c6b94e7f2a01;

# Bytes in the chunk store: the extents, one after another.
struct Blob {
  extents @0 :List(Extent);

  struct Extent {
    offset @0 :UInt64;  # into the chunk store; all ones means zeros
    length @1 :UInt64;
    times @2 :UInt64;
  }
}

struct Header {
  recorder @0 :Text;  # the release that wrote the trace
  command @1 :List(Data);
  directory @2 :Data;
  started @3 :UInt64;  # seconds since 1970
}

struct StoredFile {
  path @0 :Data;
  contents @1 :Blob;
}

struct End {
  union {
    exited @0 :Int32;
    signaled @1 :Int32;
    failed @2 :Text;
  }
  index @3 :Data;  # the headers of all earlier frames, in order
}
