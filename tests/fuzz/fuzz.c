/* The list of targets, their guarded memory, and libFuzzer's way in: $EVGPU_FUZZ_TARGET. */
#include "config.h"

#include "fuzz.h"

#include <string.h>
#include <sys/mman.h>

enum { SPAN = 1 << 16 }; /* a whole number of pages on any machine */

const struct target *target_at(size_t index)
{
    static const struct target *const targets[] = {&device_name_target,
                                                   &quota_target,
#ifdef HAVE_CUDA
                                                   &image_target,
#endif
#ifdef HAVE_JANSSON
                                                   &json_target,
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
                                                   NULL};

    return targets[index];
}

const struct target *find_target(const char *name)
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

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    static const struct target *target;

    if (!target) {
        const char *name = getenv("EVGPU_FUZZ_TARGET");
        target = name ? find_target(name) : NULL;
        CHECK(target);
    }
    if (size <= MAX_INPUT)
        target->check(input, size);
    return 0;
}
