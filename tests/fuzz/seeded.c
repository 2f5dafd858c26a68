/* A small seeded fuzzer that needs no help from the compiler: it mutates each target's samples.
 * It also lists the targets and writes out their samples, for libFuzzer to start from. */
#include "fuzz.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static const char usage[] = "usage: seeded list | samples TARGET FOLDER | run TARGET COUNT SEED\n";

static uint8_t input[MAX_INPUT];
static size_t size;

static size_t below(size_t bound)
{
    return (size_t)lrand48() % bound;
}

static void splice(size_t at, const void *bytes, size_t count)
{
    if (count > MAX_INPUT - size)
        return;
    memmove(input + at + count, input + at, size - at);
    memcpy(input + at, bytes, count);
    size += count;
}

static void mutate(struct sample other)
{
    static const char marks[] = "\0\n :,/-09\"\\\x7f\x80\xbf\xff";
    const uint64_t edges[] = {0, 1, size - 1, size, size + 1, UINT32_MAX, UINT64_MAX - below(300)};
    size_t at = below(size + 1);
    size_t count = below(size - at + 1);
    size_t from = below(other.size);
    size_t width = (size_t)1 << below(4);

    switch (below(8)) {
    case 0:
        splice(at, (const char *)other.bytes + from, below(other.size - from + 1));
        break;
    case 1:
        splice(at, &marks[below(sizeof marks - 1)], 1);
        break;
    case 2:
        splice(at, "99999999999999999999", below(21));
        break;
    case 3:
        memmove(input + at, input + at + count, size - at - count);
        size -= count;
        break;
    case 4:
        if (at + width <= size)
            memcpy(input + at - at % width, &edges[below(sizeof edges / sizeof *edges)], width);
        break;
    case 5:
        input[at % MAX_INPUT] += below(2) ? 1 : -1;
        break;
    default:
        input[at % MAX_INPUT] ^= 1U << below(8);
    }
}

static void print_input(int number)
{
    char line[2 * MAX_INPUT + 32] = "FAILED on the input ";
    size_t length = strlen(line);

    for (size_t i = 0; i < 2 * size; i++)
        line[length++] = "0123456789abcdef"[input[i / 2] >> (i % 2 ? 0 : 4) & 15];
    line[length++] = '\n';
    _exit(write(STDERR_FILENO, line, length) < 0 ? 1 : 128 + number);
}

static int run(const struct target *target, long count, long seed)
{
    size_t samples = 1;
    long accepted = 0;

    while (target->sample(samples).bytes)
        samples++;
    signal(SIGABRT, print_input);
    signal(SIGSEGV, print_input);
    signal(SIGFPE, print_input);
    srand48(seed);
    count /= target->slowness;
    for (long i = 0; i < count; i++) {
        struct sample start = target->sample(below(samples));

        size = 0;
        splice(0, start.bytes, start.size);
        for (size_t changes = below(6); changes > 0; changes--)
            mutate(target->sample(below(samples)));
        accepted += target->check(input, size);
    }
    printf("%ld inputs from seed %ld, %ld of them valid\n", count, seed, accepted);
    return accepted == 0 || accepted == count; /* then the mutations are no test */
}

static int write_samples(const struct target *target, const char *folder)
{
    for (size_t i = 0; target->sample(i).bytes; i++) {
        char path[4096];

        snprintf(path, sizeof path, "%s/sample-%zu", folder, i);
        FILE *file = fopen(path, "w");
        CHECK(file && fwrite(target->sample(i).bytes, target->sample(i).size, 1, file) == 1);
        CHECK(fclose(file) == 0);
    }
    return 0;
}

int main(int argc, char **argv)
{
    const struct target *target = argc > 2 ? find_target(argv[2]) : NULL;

    if (argc == 2 && strcmp(argv[1], "list") == 0) {
        for (size_t i = 0; target_at(i); i++)
            puts(target_at(i)->name);
        return 0;
    }
    if (argc == 4 && target && strcmp(argv[1], "samples") == 0)
        return write_samples(target, argv[3]);
    if (argc == 5 && target && strcmp(argv[1], "run") == 0)
        return run(target, strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10));
    fputs(usage, stderr);
    return 2;
}
