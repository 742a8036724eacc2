// Prints each attribute of the first GPU, to compare the test double and the software device with.
#include "check.h"

int main() {
  for (int attribute = 1, value; attribute < cudaDevAttrMax; attribute++)
    if (!cudaDeviceGetAttribute(&value, (cudaDeviceAttr)attribute, 0)) printf("%d %d\n", attribute, value);
}
