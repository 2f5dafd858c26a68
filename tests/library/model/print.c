/* Writes out an episode's settings and journal, for whoever has a failure to explain. */
#include "world.h"

#include <inttypes.h>

static const char *const memories[] = {
    "empty",    "device", "wrapped device", "shareable", "imported", "variable",      "host",
    "pageable", "pinned", "read-only",      "evbuffer",  "file",     "read-only file"};

void print_config(FILE *out, const struct config *config)
{
    fprintf(out, "wait %u, dispatch_us %u, workers %u, window %u, streams of the caller's %u\n",
            config->opts.wait, config->opts.dispatch_us, config->opts.worker_threads,
            config->window, config->streams);
    for (uint32_t i = 0; i < config->devices; i++) {
        static const char *const backends[] = {"cpu", "cuda", "opencl"};
        const struct evgpu_device_opts *opts = &config->device_opts[i];
        fprintf(out,
                "device %u: %s, compute_streams %u, stream_depth %u, max_chains %u, "
                "reserves %" PRId64 " and %" PRId64 ", limits %" PRIu64 "\n",
                i, backends[config->backend[i]], opts->compute_streams, opts->stream_depth,
                opts->max_chains, (int64_t)opts->device_reserve, (int64_t)opts->host_reserve,
                opts->device_limit);
    }
}

static void print_shape(FILE *out, uint32_t slot, const struct shape *shape)
{
    fprintf(out, "b%u = %u bytes, %s, of device %u", slot, shape->size, memories[shape->memory],
            shape->device);
    if (shape->uncleared)
        fputs(", uncleared", out);
    if (shape->store)
        fprintf(out, ", at %u in store %u", shape->base, shape->store);
    if (shape->part_size)
        fprintf(out, ", in parts of %u", shape->part_size);
    if (shape->missing)
        fprintf(out, ", without its last %u", shape->missing);
    fputc('\n', out);
}

static void print_step(FILE *out, const struct step *step, uint32_t index)
{
    static const char *const kinds[] = {"copy",    "copy_2d",    "copy_list",    "fill",
                                        "launch",  "call",       "offload",      "call_async",
                                        "enqueue", "cuda_wait",  "launch_graph", "discard",
                                        "notify",  "on_release", "set_stream"};
    const struct mix_witness *witness = step->witness;

    fprintf(out, "    %u: %s", index, kinds[step->kind]);
    for (const struct use *use = step->use; use < step->use + step->uses; use++)
        fprintf(out, " %s%s%s(b%u, %u, %u)",
                use->hidden       ? "hidden "
                : use->by_address ? "address "
                                  : "",
                use->reads ? "r" : "", use->writes ? "w" : "", use->slot, use->offset, use->size);
    for (const struct use *use = step->use; use < step->use + step->uses; use++)
        if (use->spared)
            fprintf(out, " but for %u bytes of b%u", use->spared, use->slot);
    for (const struct use *use = step->use; use < step->use + step->uses; use++)
        if (use->group)
            fprintf(out, " by group %u of b%u, reading parts %#x", use->group, use->slot,
                    step->footprint.reads);
    if (step->kind == STEP_LAUNCH)
        fprintf(out, " in %u blocks", step->blocks);
    if (is_copy(step) && step->kind != STEP_COPY)
        fprintf(out, " in %u rows, %u and %u apart", step->rows, step->pitch[0], step->pitch[1]);
    if (step->kind == STEP_ASYNC)
        fprintf(out, " with finisher %d", step->finisher);
    if (step->kind == STEP_GRAPH)
        fprintf(out, " #%td", step->graph - step->graph->world->journal);
    if (step->fails)
        fputs(" that fails", out);
    if (witness->runs && is_work(step))
        fprintf(out, "; ran from %u to %u", witness->start, witness->end);
    else if (witness->runs)
        fprintf(out, "; got %d at %u", step->status, witness->start);
    else if (step->watched)
        fputs("; did not run", out);
    fputc('\n', out);
}

static void print_chain(FILE *out, const struct chain *chain)
{
    fprintf(out, " on device %u%s%s%s", chain->device,
            chain->flags & EVGPU_CHAIN_AFTER_ALL ? ", after all" : "",
            chain->flags & EVGPU_CHAIN_BEFORE_ALL ? ", before all" : "",
            chain->silent ? ", with no done" : "");
    if (chain->priority)
        fprintf(out, ", priority %d", chain->priority);
    if (chain->peek.reads)
        fprintf(out, ", done reads (b%u, %u, %u)", chain->peek.slot, chain->peek.offset,
                chain->peek.size);
    if (chain->adopt != NONE)
        fprintf(out, ", b%d then becomes b%d", MAX_SHARED, chain->adopt);
    fputc('\n', out);
    for (uint32_t i = 0; i < chain->scratches; i++) {
        fputs("    ", out);
        print_shape(out, MAX_SHARED + i, &chain->scratch[i]);
    }
    for (uint32_t i = 0; i < chain->count; i++)
        print_step(out, &chain->step[i], i);
}

void print_entry(FILE *out, const struct entry *entry, size_t index)
{
    static const char *const kinds[] = {
        "chain", "refused",   "new",   "mend", "mend of a group", "address",   "import",     "wrap",
        "probe", "partition", "graph", "item", "when_room",       "when_idle", "module load"};

    fprintf(out, "#%zu %s", index, kinds[entry->kind]);
    if (entry->cancelled_at)
        fprintf(out, ", cancelled at %u", entry->cancelled_at);
    if (entry->timed)
        fputs(", with a timeout", out);
    if (entry->done_at)
        fprintf(out, ", done(%d) at %u", entry->status, entry->done_at);
    if (entry->kind == ENTRY_CHAIN || entry->kind == ENTRY_GRAPH) {
        print_chain(out, &entry->chain);
    } else if (entry->kind == ENTRY_ITEM) {
        fprintf(out, ", priority %d, key %" PRIx64 ", cost %" PRIu64 ", kept %u times%s%s\n",
                entry->chain.priority, entry->item.key, entry->item.cost, entry->item.kept,
                entry->item.paused ? ", paused" : "", entry->item.batch ? ", batched" : "");
    } else if (entry->kind == ENTRY_BUFFER || entry->kind == ENTRY_PARTITION ||
               entry->kind == ENTRY_IMPORT || entry->kind == ENTRY_WRAP) {
        if (entry->kind == ENTRY_IMPORT)
            fprintf(out, " of b%u as", entry->range.slot);
        fputc(' ', out);
        print_shape(out, entry->slot, &entry->shape);
    } else if (entry->kind >= ENTRY_MEND && entry->kind <= ENTRY_PROBE) {
        fprintf(out, " (b%u, %u, %u), parts %#x: %d\n", entry->slot, entry->range.offset,
                entry->range.size, entry->parts, entry->status);
    } else {
        fputc('\n', out);
    }
}
