/* A chain's memory, and its words for what went wrong. */
#include "sched/chain.h"

#include "sched/module.h"

#include <string.h>

_Static_assert(sizeof(struct evgpu_chain) + sizeof(struct step) + sizeof(struct be_launch) +
                       sizeof(struct access) + sizeof(struct use) + sizeof(void *) +
                       sizeof(struct be_arg) <=
                   CELL_SIZE,
               "a launch on one buffer takes one cell");

struct evgpu_chain *evg_chain_new(struct evgpu_device *dev)
{
    struct evgpu_chain *chain = cell_new(&dev->gpu->cells);

    if (UNLIKELY(!chain)) {
        evg_fail(&dev->gpu->why, EVGPU_ENOMEM, "no memory for a chain");
        return NULL;
    }
    chain->op = (struct op){.type = &evg_chain_type};
    chain->dev = dev;
    chain->room = (char *)(chain + 1);
    chain->room_left = CELL_SIZE - sizeof *chain;
    chain->mistake = 0;
    memset(&chain->oldest, 0, sizeof *chain - offsetof(struct evgpu_chain, oldest));
    dev->gpu->refs++;
    return chain;
}

static struct annex *add_annex(struct evgpu_chain *chain, size_t size)
{
    size_t whole = max_u64(sizeof(struct annex) + size, CELL_SIZE);
    struct annex *annex = whole == CELL_SIZE ? cell_new(&chain->dev->gpu->cells) : malloc(whole);

    if (!annex)
        return NULL;
    *annex = (struct annex){chain->annexes, whole};
    chain->annexes = annex;
    return annex;
}

void *evg_chain_annex(struct evgpu_chain *chain, size_t size)
{
    struct annex *annex = add_annex(chain, size);

    if (!annex) {
        chain->mistake = EVGPU_ENOMEM;
        return NULL;
    }
    chain->room = (char *)(annex + 1) + size;
    chain->room_left = annex->size - sizeof *annex - size;
    return annex + 1;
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
    struct annex *annex = chain->explained ? NULL : add_annex(chain, size);

    if (!annex)
        return;
    memcpy(annex + 1, sentence, size);
    chain->explained = true;
}

void evg_chain_tell(const struct evgpu_chain *chain, int status)
{
    struct why *why = &chain->dev->gpu->why;
    const char *label = chain_label(chain), *sentence = evgpu_strerror(status);
    struct why loss;

    if (status == EVGPU_ELOST && chain->dev->lost) {
        evg_explain_loss(chain->dev, &loss);
        sentence = loss.text;
    } else if (chain->explained && status != chain->op.verdict) {
        sentence = (const char *)(chain->annexes + 1);
    }
    if (label)
        evg_fail(why, status, "chain \"%s\": %s", label, sentence);
    else
        evg_fail(why, status, "%s", sentence);
}

const char *evg_step_name(const struct step *step)
{
    static const char *const copies[] = {"upload", "download", "copy"};

    switch (step->task.command.kind) {
    case BE_COPY:
        return copies[step->role];
    case BE_FILL:
        return "fill";
    case BE_LAUNCH:
        return step->task.command.launch->kernel->name;
    case BE_NATIVE:
        return "enqueue";
    default:
        return step->kind == STEP_DISCARD ? "discard" : host_step_of(step)->name;
    }
}

void evg_step_sentence(uint32_t index, const char *what, const char *kernel, const char *rest,
                       struct why *why)
{
    if (kernel)
        evg_fail(why, 0, "step %u (%s \"%.200s\"): %s", index + 1, what, kernel, rest);
    else
        evg_fail(why, 0, "step %u (%s): %s", index + 1, what, rest);
}

void evg_step_explain(const struct step *step, const char *rest)
{
    bool launch = step->task.command.kind == BE_LAUNCH;
    struct why why;

    evg_step_sentence(step->index, launch ? "launch" : evg_step_name(step),
                      launch ? evg_step_name(step) : NULL, rest, &why);
    evg_chain_explain(chain_of(step), why.text);
}

void evg_chain_drop_streams(struct evgpu_chain *chain)
{
    for (size_t role = 0; chain->extras && role < COUNT_OF(chain->extras->streams); role++)
        stream_unref(chain->extras->streams[role]);
}

void evg_chain_drop_scratch(struct evgpu_chain *chain)
{
    for (struct scratch *at = chain->extras ? chain->extras->scratch : NULL; at; at = at->next)
        buf_unref(at->buf);
}

void evg_chain_abandon(struct evgpu_chain *chain)
{
    if (forked(&chain->dev->gpu->fork))
        return; /* as for a buffer */
    for (struct step *step = chain->oldest; step; step = step->next) {
        for (uint16_t i = 0; i < step->task.access_count; i++)
            buf_unref(uses_of(step)[i].buf);
        if (step->task.command.kind == BE_LAUNCH)
            evg_module_unref(module_of(step->task.command.launch->kernel));
        stream_unref(step->stream);
    }
    evg_chain_drop_streams(chain);
    evg_chain_drop_scratch(chain);
    evg_chain_destroy(chain);
}

void evg_chain_destroy(struct evgpu_chain *chain)
{
    struct evgpu *gpu = chain->dev->gpu;

    for (struct annex *annex = chain->annexes, *next; annex; annex = next) {
        next = annex->next;
        if (annex->size == CELL_SIZE)
            cell_free(&gpu->cells, annex);
        else
            free(annex);
    }
    cell_free(&gpu->cells, chain);
    handle_unref(gpu);
}
