// See same_names.cu.
static int level = 3;

void use_hosts() {
  level += 30;
}
