// With -femit-struct-debug-baseonly, the debug info only declares a class that another file defines.
// Compilers do so anyway for most classes with a constructor or a virtual function.
#line 1 "square.h"
struct Square {
    int side;
    int area() { return side * side; }
};
#line 9 "declared.cc"

int main() {
    return Square{3}.area() != 9;
}
