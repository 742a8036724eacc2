// A call that is the last instruction of its line, so that it returns to the start of the next.
static volatile long sum;

static void work(void) { sum++; }

int main(void) {
  work();  // first
  sum = 0;  // second
  return 0;  // end
}
