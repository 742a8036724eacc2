# What the kernel, the CPU and the GPU runtime did to the program.
@0xd3a1c6b94e7f2a02;

using import "common.capnp".Blob;

struct Event {
  tid @0 :Int32;
  data @1 :Blob;
}
