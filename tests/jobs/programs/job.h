// What the programs of a job share. It is CUDA, or HIP where that is asked for.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#define OK(call) expect((call) == 0, __LINE__)
#define EXPECT(condition) expect(condition, __LINE__)

static void expect(bool holds, int line) {
    if (holds) return;
    printf("line %d fails: %s\n", line, ncclGetLastError(nullptr));
    exit(1);
}

template <class T> T *upload(const std::vector<T> &values) {
    T *buffer;
    OK(cudaMalloc(&buffer, values.size() * sizeof(T)));
    OK(cudaMemcpy(buffer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return buffer;
}

template <class T> std::vector<T> download(const T *buffer, size_t count) {
    std::vector<T> values(count);
    OK(cudaMemcpy(values.data(), buffer, count * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
}

struct Rank {
    int rank, size;
    ncclUniqueId id;
};

// With RANK set, the id goes through a file in the current folder. Otherwise the ranks are forked, and only they return.
static Rank start(int size) {
    Rank self{0, size};
    if (const char *rank = getenv("RANK")) {
        self.rank = atoi(rank);
        if (self.rank == 0) {
            OK(ncclGetUniqueId(&self.id));
            FILE *file = fopen("id.new", "w");
            EXPECT(fwrite(&self.id, sizeof self.id, 1, file) == 1 && fclose(file) == 0 && rename("id.new", "id") == 0);
        }
        FILE *file;
        while (!(file = fopen("id", "r"))) usleep(20000);
        EXPECT(fread(&self.id, sizeof self.id, 1, file) == 1);
        return self;
    }
    OK(ncclGetUniqueId(&self.id));
    for (; self.rank < size; self.rank++)
        if (fork() == 0) return self;
    int status, worst = 0;
    while (wait(&status) > 0) worst |= status;
    puts(worst ? "a rank has failed" : "ok");
    exit(worst != 0);
}
