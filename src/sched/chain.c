/* A chain's memory, and its error messages on what went wrong. */
#include "sched/chain.h"

#include "object/device_loss.h"

#include <string.h>

#define BIG_BLOCK (32 * KIB)

static struct overflow_block *add_block(struct evgpu_chain *chain, size_t size)
{
    size_t whole = max_u64(sizeof(struct overflow_block) + size, CELL_SIZE);
    struct overflow_block *block =
        whole == CELL_SIZE ? cell_new(&device_loop(chain->dev)->cells) : malloc(whole);

    if (!block)
        return NULL;
    *block = (struct overflow_block){chain->overflow, whole};
    chain->overflow = block;
    return block;
}

void *evg_chain_overflow(struct evgpu_chain *chain, size_t size)
{
    struct overflow_block *block = add_block(chain, size);

    if (!block) {
        chain->mistake = EVGPU_ENOMEM;
        return NULL;
    }
    chain->room = (char *)(block + 1) + size;
    chain->room_left = block->size - sizeof *block - size;
    return block + 1;
}

struct extras *evg_chain_extras(struct evgpu_chain *chain)
{
    if (chain->extras)
        return chain->extras;
    chain->extras = chain_alloc(chain, sizeof *chain->extras);
    if (chain->extras) {
        *chain->extras = (struct extras){.chain = chain, .sound_steps = UINT32_MAX};
        list_init(&chain->extras->lingering);
    }
    return chain->extras;
}

void evg_chain_explain(struct evgpu_chain *chain, const char *sentence)
{
    size_t size = strlen(sentence) + 1;
    struct overflow_block *block = chain->explained ? NULL : add_block(chain, size);

    if (!block)
        return;
    memcpy(block + 1, sentence, size);
    chain->explained = true;
}

void evg_chain_tell(const struct evgpu_chain *chain, int status)
{
    struct why *why = device_why(chain->dev);
    const char *label = chain_label(chain), *sentence = evgpu_strerror(status);
    struct why loss;

    if (status == EVGPU_ELOST && chain->dev->loss.seen) {
        evg_explain_loss(chain->dev, &loss);
        sentence = loss.text;
    } else if (chain->explained && status != chain->op.verdict) {
        sentence = (const char *)(chain->overflow + 1);
    }
    if (label)
        evg_fail(why, status, "chain \"%s\": %s", label, sentence);
    else
        evg_fail(why, status, "%s", sentence);
}

static const char *subject_of(const struct step *step)
{
    return step->type->subject ? step->type->subject(step) : NULL;
}

const char *evg_step_name(const struct step *step)
{
    const char *subject = subject_of(step);

    return subject ? subject : step->type->name;
}

void evg_step_sentence(uint32_t index, const char *what, const char *subject, const char *rest,
                       struct why *why)
{
    if (subject)
        evg_fail(why, 0, "step %u (%s \"%.200s\"): %s", index + 1, what, subject, rest);
    else
        evg_fail(why, 0, "step %u (%s): %s", index + 1, what, rest);
}

void evg_step_explain(const struct step *step, const char *rest)
{
    struct why why;

    evg_step_sentence(step->index, step->type->name, subject_of(step), rest, &why);
    evg_chain_explain(chain_of(step), why.text);
}

void evg_chain_drop_streams(struct evgpu_chain *chain)
{
    for (size_t role = 0; chain->extras && role < COUNT_OF(chain->extras->streams); role++)
        stream_unref(chain->extras->streams[role]);
}

bool evg_chain_drop_scratch(struct evgpu_chain *chain, size_t limit)
{
    struct extras *extras = chain->extras;

    for (; extras && extras->scratch; extras->scratch = extras->scratch->next) {
        if (!limit--)
            return false;
        buf_unref(extras->scratch->buf);
    }
    return true;
}

static void free_job(struct job *job)
{
    free(job);
}

/* A worker frees big blocks, since returning megabytes to the OS would stall the loop for
 * milliseconds. */
static void free_block(struct evgpu_device *dev, struct overflow_block *block)
{
    struct loop *loop = device_loop(dev);

    if (block->size == CELL_SIZE) {
        cell_free(&loop->cells, block);
    } else if (block->size < BIG_BLOCK || loop->closing) {
        free(block);
    } else {
        struct job *job = memcpy(block, &(struct job){.run = free_job}, sizeof *job);

        evg_workers_post(&dev->reaper, job, 0);
    }
}

bool evg_chain_free_overflow(struct evgpu_chain *chain, size_t limit)
{
    chain->extras = NULL; /* the extras may lie in an overflow block */
    for (struct overflow_block *block; (block = chain->overflow) && limit--;) {
        chain->overflow = block->next;
        free_block(chain->dev, block);
    }
    return !chain->overflow;
}

void evg_chain_abandon(struct evgpu_chain *chain)
{
    if (forked(&device_loop(chain->dev)->fork))
        return; /* as in evg_buf_destroy() */
    for (struct step *step = chain->oldest; step; step = step->next) {
        for (uint32_t i = 0; i < step->task.access_count; i++)
            buf_unclaim(uses_of(step)[i].buf);
        step_drop(step);
    }
    evg_chain_drop_streams(chain);
    evg_chain_drop_scratch(chain, SIZE_MAX);
    evg_chain_free_overflow(chain, SIZE_MAX);
    chain_destroy(chain);
}
