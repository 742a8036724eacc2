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
  secretVariables @4 :List(Text);  # their names, where the trace may lose the start of the run
}

struct StoredFile {
  path @0 :Data;
  contents @1 :Blob;

  union {
    whole @2 :Void;
    partial :group {  # a large file, of which the trace has only some pages; it has no contents
      number @3 :UInt32;
      len @4 :UInt64;
      proof :union {  # by which a local file can be shown to be this one
        none @5 :Void;
        hash @6 :Data;
        token @7 :Data;
      }
    }
    pages :group {  # the contents are at this offset of a partial file; it has no path
      number @8 :UInt32;
      offset @9 :UInt64;
    }
  }
}

struct End {
  union {
    exited @0 :Int32;
    signaled @1 :Int32;
    failed @2 :Text;
  }
  index @3 :Data;  # the headers of all earlier frames, in order
}
