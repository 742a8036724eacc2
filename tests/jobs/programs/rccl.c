// Two AMD devices in one process. RCCL's header is in no package that the tests install, so its functions are declared here.
#include <stdio.h>
#include <string.h>

int hipSetDevice(int), hipMalloc(void *, size_t), hipMemcpy(void *, const void *, size_t, int);
int ncclCommInitAll(void **comms, int count, const int *devices), ncclGroupStart(void), ncclGroupEnd(void);
int ncclAllReduce(const void *, void *, size_t, int type, int op, void *comm, void *stream);
int ncclAllToAllv(const void *, const size_t *, const size_t *, void *, const size_t *, const size_t *, int type, void *comm, void *stream);

enum { INT = 2, SUM = 0, ANY_DIRECTION = 4 };

int main(void) {
    void *comms[2];
    int *in[2], *out[2], failed = ncclCommInitAll(comms, 2, NULL);
    for (int i = 0; i < 2; i++) {
        int values[] = {i, 10 + i, 20 + i};
        failed |= hipSetDevice(i) || hipMalloc(&in[i], sizeof values) || hipMalloc(&out[i], 4 * sizeof(int));
        failed |= hipMemcpy(in[i], values, sizeof values, ANY_DIRECTION);
    }
    const size_t send_counts[] = {1, 2}, send_offsets[] = {0, 1}, counts[2][2] = {{1, 1}, {2, 2}}, offsets[2][2] = {{1, 0}, {0, 2}};
    ncclGroupStart();
    for (int i = 0; i < 2; i++) failed |= ncclAllToAllv(in[i], send_counts, send_offsets, out[i], counts[i], offsets[i], INT, comms[i], NULL);
    failed |= ncclGroupEnd();
    for (int i = 0; i < 2; i++) failed |= ncclAllReduce(out[i], out[i], 2, INT, SUM, comms[i], NULL);
    int result[4];
    failed |= hipMemcpy(result, out[1], sizeof result, ANY_DIRECTION);
    puts(failed || memcmp(result, (int[]){11, 20, 11, 21}, sizeof result) ? "wrong" : "ok");
}
