int total;

int main(void) {
  for (int i = 0; i < 5; i++)
    total += i;

  return 0;  // return
}
