/* The public calls on a chain as a whole: its settings, its scratch, and submitting it. */
#include "steps/accept.h"
#include "steps/add.h"

#include <string.h>

#define STEP_KINDS (EVGPU_STEP_UPLOAD | EVGPU_STEP_COMPUTE | EVGPU_STEP_DOWNLOAD)
#define CHAIN_FLAGS (EVGPU_CHAIN_AFTER_ALL | EVGPU_CHAIN_BEFORE_ALL | EVGPU_CHAIN_MORE)

struct evgpu_chain *evgpu_chain_new(struct evgpu_device *dev)
{
    if (LIKELY(dev))
        return chain_new(dev);
    refuse_null("the device");
    return NULL;
}

void evgpu_chain_free(struct evgpu_chain *chain)
{
    if (chain)
        evg_chain_abandon(chain);
}

evgpu_id evgpu_submit(struct evgpu_chain *chain, evgpu_cb done, void *arg)
{
    /* evgpu_chain_new() has set the error message. */
    return LIKELY(chain) ? evg_chain_accept(chain, done, arg) : EVGPU_ENOMEM;
}

static bool begin_setting(struct evgpu_chain *chain)
{
    if (building(chain))
        chain->has_settings = true;
    return building(chain);
}

struct evgpu_buf *evgpu_scratch(struct evgpu_chain *chain, unsigned flags, size_t size)
{
    if (!building(chain) || !evg_chain_extras(chain))
        return NULL;

    struct scratch *scratch = chain_alloc(chain, sizeof *scratch);

    if (!scratch)
        return NULL;

    int status = flags & EVGPU_BUF_SHAREABLE
                     ? evg_fail(device_why(chain->dev), EVGPU_EINVAL,
                                "the flag EVGPU_BUF_SHAREABLE is for evgpu_buf_new()")
                     : evgpu_buf_new(chain->dev, flags, size, &scratch->buf);

    if (status) {
        evg_misuse(chain, status, "scratch", device_loop(chain->dev)->why.text);
        return NULL;
    }
    scratch->next = chain->extras->scratch;
    chain->extras->scratch = scratch;
    return scratch->buf;
}

void evgpu_chain_set_stream(struct evgpu_chain *chain, unsigned kinds, struct evgpu_stream *stream)
{
    static const unsigned kind_of[] = {[ROLE_UPLOAD] = EVGPU_STEP_UPLOAD,
                                       [ROLE_DOWNLOAD] = EVGPU_STEP_DOWNLOAD,
                                       [ROLE_COMPUTE] = EVGPU_STEP_COMPUTE};

    if (!begin_setting(chain))
        return;
    if (kinds & ~(unsigned)STEP_KINDS)
        evg_misuse(chain, EVGPU_EINVAL, "set_stream", "unknown flags in kinds; use EVGPU_STEP_*");
    else if (stream && stream->dev != chain->dev)
        evg_misuse(chain, EVGPU_EINVAL, "set_stream", "the stream belongs to another device");
    if (chain->mistake || !evg_chain_extras(chain))
        return;
    for (size_t role = 0; role < COUNT_OF(kind_of); role++) {
        if (kinds & kind_of[role]) {
            stream_ref(stream);
            stream_unref(chain->extras->streams[role]);
            chain->extras->streams[role] = stream;
        }
    }
}

void evgpu_chain_set_flags(struct evgpu_chain *chain, unsigned flags)
{
    if (!begin_setting(chain))
        return;
    if (flags & ~(unsigned)CHAIN_FLAGS)
        evg_misuse(chain, EVGPU_EINVAL, "set_flags", "unknown flags; use EVGPU_CHAIN_*");
    chain->after_all = flags & EVGPU_CHAIN_AFTER_ALL;
    chain->before_all = flags & EVGPU_CHAIN_BEFORE_ALL;
    chain->more = flags & EVGPU_CHAIN_MORE;
}

void evgpu_chain_set_priority(struct evgpu_chain *chain, int priority)
{
    if (!begin_setting(chain))
        return;
    if (priority < -MAX_PRIORITY || priority > MAX_PRIORITY)
        evg_misuse(chain, EVGPU_EINVAL, "set_priority", "a priority is from -100 to 100");
    else
        chain->priority = priority;
}

void evgpu_chain_set_label(struct evgpu_chain *chain, const char *label)
{
    if (!building(chain) || !evg_chain_extras(chain))
        return;

    size_t length = label ? strnlen(label, TRACE_TEXT) : 0;

    if (length == TRACE_TEXT) {
        evg_misuse(chain, EVGPU_EINVAL, "set_label", "a label holds at most 63 bytes");
        return;
    }

    char *copy = length ? chain_alloc(chain, round_up(length + 1, 8)) : NULL;

    chain->extras->label = copy ? memcpy(copy, label, length + 1) : NULL;
}

void evgpu_chain_measure(struct evgpu_chain *chain, uint64_t *nanoseconds)
{
    if (!begin_setting(chain))
        return;
    if (!nanoseconds)
        evg_misuse(chain, EVGPU_EINVAL, "measure", "nanoseconds is NULL");
    else if (evg_chain_extras(chain))
        chain->extras->measure = nanoseconds;
}
