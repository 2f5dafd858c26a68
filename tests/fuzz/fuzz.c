/* The list of targets, their guarded memory, and libFuzzer's way in. $EVGPU_FUZZ_TARGET names the
 * target, whose samples are added to the corpus: the folder that is the last argument. Without that
 * variable, the program lists each target with its slowness. */
#include "config.h"

#include "fuzz.h"

#include <string.h>
#include <sys/mman.h>

enum { SPAN = 1 << 16 }; /* a whole number of pages on any machine */

static const struct target *target_at(size_t index)
{
    static const struct target *const targets[] = {&device_name_target,
                                                   &quota_target,
#ifdef HAVE_CUDA
                                                   &image_target,
#endif
#ifdef HAVE_JANSSON
                                                   &json_target,
#endif
#ifdef HAVE_UCX
                                                   &address_target,
                                                   &handshake_target,
                                                   &messages_target,
#endif
#ifdef FUZZ_HTTP
                                                   &framing_target,
#endif
#ifdef FUZZ_PHOTO
                                                   &form_target,
                                                   &profile_target,
#endif
#ifdef FUZZ_EMBEDDING
                                                   &request_target,
                                                   &reply_target,
                                                   &folder_target,
                                                   &safetensors_target,
                                                   &tokens_target,
#endif
#ifdef FUZZ_CHAT
                                                   &question_target,
                                                   &vocabulary_target,
                                                   &bpe_target,
                                                   &answer_target,
                                                   &template_target,
                                                   &config_target,
#endif
                                                   NULL};

    return targets[index];
}

static const struct target *find_target(const char *name)
{
    size_t index = 0;

    while (target_at(index) && strcmp(target_at(index)->name, name) != 0)
        index++;
    return target_at(index);
}

void *at_page_end(int place, size_t size)
{
    static char *places[2];

    if (!places[place]) {
        places[place] = mmap(NULL, 2 * SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(mprotect(places[place], SPAN, PROT_READ | PROT_WRITE) == 0);
    }
    CHECK(size <= SPAN);
    return places[place] + SPAN - size;
}

char *as_text(const uint8_t *input, size_t size)
{
    size_t length = strnlen((const char *)input, size);
    char *text = memcpy(at_page_end(0, length + 1), input, length);

    text[length] = '\0';
    return text;
}

static const struct target *chosen;
static long inputs, accepted;

static void print_counts(void)
{
    printf("%ld inputs, %ld of them valid\n", inputs, accepted);
}

static void write_samples(const char *corpus)
{
    for (size_t i = 0; chosen->sample(i).bytes; i++) {
        char path[4096];

        snprintf(path, sizeof path, "%s/sample-%zu", corpus, i);
        FILE *file = fopen(path, "w");

        if (!file)
            return; /* the argument is no folder, but an input to replay */
        CHECK(fwrite(chosen->sample(i).bytes, chosen->sample(i).size, 1, file) == 1);
        CHECK(fclose(file) == 0);
    }
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *name = getenv("EVGPU_FUZZ_TARGET");

    if (!name) {
        for (size_t i = 0; target_at(i); i++)
            printf("%s %ld\n", target_at(i)->name, target_at(i)->slowness);
        exit(0);
    }
    chosen = find_target(name);
    CHECK(chosen);
    write_samples((*argv)[*argc - 1]);
    atexit(print_counts);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size <= MAX_INPUT) {
        inputs++;
        accepted += chosen->check(input, size);
    }
    return 0;
}
