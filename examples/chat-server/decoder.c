/* Each sequence is an item that stays in the batcher, and each batch is one step. A step is built
 * while the one before it runs, so it starts from tokens that only the device has yet. */
#include "decoder.h"

#include <stdlib.h>
#include <string.h>

/* ---- Who gets how many rows ---- */

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static uint32_t unread(const struct sequence *sequence)
{
    return sequence->length - sequence->holding.tokens;
}

/* After a failure the step in flight may fail too, and would take with it any step that goes on
 * with its sequences, newcomers included. So those wait for one step. */
static bool is_ready(const struct decoder *decoder, const struct sequence *sequence, bool failed)
{
    return !failed || !sequence->last_step || sequence->last_step + SLOTS < decoder->steps;
}

/* Oldest first. While one lacks pages, no later one begins. Returns how many have theirs. */
static uint32_t find_pages(struct decoder *decoder, struct sequence *const *all, size_t count,
                           bool failed)
{
    uint32_t found = 0;
    bool full = false;

    for (size_t i = 0; i < count; i++)
        if (is_ready(decoder, all[i], failed))
            all[i]->holding.wanted_in = decoder->steps;
    for (size_t i = 0; i < count; i++) {
        struct holding *holding = &all[i]->holding;
        bool asks = holding->wanted_in == decoder->steps && (holding->page_count || !full);

        all[i]->rows = asks && cache_reserve(&decoder->cache, holding, all[i]->length);
        full |= asks && !all[i]->rows;
    }
    for (size_t i = 0; i < count; i++) /* an older one may have taken them since */
        found += all[i]->rows &= all[i]->holding.page_count > 0;
    return found;
}

/* An answer needs one row, and a prompt takes a chunk. All get an equal share, so a long prompt
 * holds up no short one, and what is left goes to the oldest. */
static void share_rows(const struct decoder *decoder, struct sequence *const *all, size_t count,
                       uint32_t sharers)
{
    uint32_t left = decoder->limits.rows;

    for (size_t i = 0; i < count; i++) {
        if (all[i]->rows)
            all[i]->rows = least(unread(all[i]), decoder->limits.rows / sharers);
        left -= all[i]->rows;
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t more = all[i]->rows ? least(unread(all[i]) - all[i]->rows, left) : 0;

        all[i]->rows += more;
        left -= more;
    }
}

/* ---- A step ---- */

/* SplitMix64's output at this position, so it does not depend on what shares the steps. */
static float chance_at(uint64_t seed, uint32_t position)
{
    uint64_t bits = seed + position * UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return ((float)(bits >> 41) + 0.5f) / (1 << 23);
}

/* step has its counts. */
static void write_step(struct step *step, struct flight *flight, struct sequence *const *all,
                       size_t count)
{
    struct row *rows = STEP_ROWS(step);
    struct sample *samples = STEP_SAMPLES(step);
    uint32_t row = 0, first_page = 0;

    for (size_t i = 0; i < count; i++) {
        struct sequence *sequence = all[i];
        uint32_t position = sequence->holding.tokens, end = position + sequence->rows;

        if (!sequence->rows)
            continue;
        for (; position < end; position++)
            rows[row++] =
                (struct row){position < sequence->tokens.count ? sequence->tokens.ids[position]
                                                               : PENDING + sequence->pending,
                             position, first_page};
        memcpy(STEP_PAGES(step) + first_page, sequence->holding.pages,
               sequence->holding.page_count * sizeof(uint32_t));
        first_page += sequence->holding.page_count;
        if (end < sequence->length)
            continue;
        sequence->length++;
        sequence->pending = flight->count++;
        flight->takers[sequence->pending] = sequence;
        samples[sequence->pending] = (struct sample){
            row - 1, sequence->temperature, sequence->top_p, chance_at(sequence->seed, end)};
    }
}

static int hand_out(void *const *args, void *arg)
{
    const uint32_t *tokens = args[0];
    struct flight *flight = arg;

    for (uint32_t i = 0; i < flight->count; i++) {
        struct sequence *sequence = flight->takers[i];

        if (sequence) {
            add_token(&sequence->tokens, tokens[i]);
            sequence->on_token(sequence, tokens[i]);
        }
    }
    flight->unfinished = false;
    return 0;
}

/* False for want of memory. */
static bool add_step(struct evgpu_chain *chain, struct decoder *decoder, struct flight *flight,
                     struct sequence *const *all, size_t count)
{
    const unsigned host = EVGPU_BUF_HOST | EVGPU_BUF_UNCLEARED;
    struct evgpu_arg *uses = decoder->uses;
    struct step counts = {0};
    size_t pages = 0;

    for (size_t i = 0; i < count; i++) {
        counts.rows += all[i]->rows;
        counts.samples += all[i]->rows == unread(all[i]);
        pages += all[i]->rows ? all[i]->holding.page_count : 0;
    }

    struct evgpu_buf *step =
        evgpu_scratch(chain, host, step_bytes(counts.rows, counts.samples, pages));
    struct evgpu_buf *tokens = evgpu_scratch(chain, host, counts.samples * sizeof(uint32_t));

    if (!step || !tokens)
        return false;
    *(struct step *)evgpu_buf_data(step) = counts;
    write_step(evgpu_buf_data(step), flight, all, count);
    for (size_t i = 0; i < count; i++) {
        if (!all[i]->rows)
            continue;
        all[i]->last_step = decoder->steps;
        if (cache_declare(&decoder->cache, &all[i]->holding, all[i]->rows, chain, &uses))
            return false;
    }
    if (counts.rows)
        forward_add(chain, &decoder->forward, step, decoder->uses, (size_t)(uses - decoder->uses),
                    tokens);
    evgpu_call(chain, (struct evgpu_arg[]){EVGPU_IN(tokens), EVGPU_OUT(decoder->turn)}, 2, hand_out,
               flight);
    decoder->rows += counts.rows;
    return true;
}

static struct evgpu_chain *build(const struct evgpu_batch *batch, void *arg)
{
    struct decoder *decoder = arg;
    struct sequence *const *all = (struct sequence *const *)batch->items;
    struct flight *flight = &decoder->flights[batch->slot];
    bool failed = flight->unfinished; /* the slot's last step has ended, without its tokens */
    struct evgpu_chain *chain = evgpu_chain_new(decoder->forward.products->device);

    decoder->steps++;
    decoder->steps_ahead += decoder->flights[!batch->slot].unfinished;
    flight->count = 0;
    flight->unfinished = true;
    share_rows(decoder, all, batch->count, find_pages(decoder, all, batch->count, failed));
    evgpu_chain_set_label(chain, "step");

    bool built = add_step(chain, decoder, flight, all, batch->count);

    for (size_t i = 0; i < batch->count && built; i++)
        built = all[i]->length == all[i]->tokens.room || evgpu_batch_keep(batch, i, 1) == 0;
    if (!built)
        evgpu_chain_free(chain);
    return built ? chain : NULL;
}

/* ---- Sequences ---- */

evgpu_id decoder_add(struct decoder *decoder, struct sequence *sequence, evgpu_cb done)
{
    if (!cache_join(&decoder->cache, &sequence->holding, sequence->tokens.room))
        return EVGPU_ENOMEM;
    sequence->length = sequence->tokens.count;
    sequence->last_step = 0;

    evgpu_id id = evgpu_batcher_add(decoder->batcher, NULL, done, sequence);

    if (id < 0)
        cache_leave(&decoder->cache, &sequence->holding);
    return id;
}

void decoder_remove(struct decoder *decoder, struct sequence *sequence)
{
    for (struct flight *flight = decoder->flights; flight < decoder->flights + SLOTS; flight++)
        for (uint32_t i = 0; i < flight->count; i++)
            if (flight->takers[i] == sequence)
                flight->takers[i] = NULL;
    cache_leave(&decoder->cache, &sequence->holding);
}

bool decoder_open(struct decoder *decoder, const struct model *model,
                  const struct products *products, struct evgpu_buf *weights, struct limits limits,
                  struct why *why)
{
    struct evgpu_batcher_opts opts = {.size = sizeof(opts),
                                      .slots = SLOTS,
                                      .max_items = limits.sequences,
                                      .max_queued = UINT32_MAX}; /* the server has the limit */

    *decoder = (struct decoder){
        .limits = limits, .uses = calloc(limits.rows + limits.sequences, sizeof(struct evgpu_arg))};
    if (forward_open(&decoder->forward, model, products, weights, limits) ||
        evgpu_buf_new(products->device, EVGPU_BUF_HOST, 0, &decoder->turn) ||
        evgpu_batcher_new(products->gpu, &opts, build, decoder, &decoder->batcher))
        return FAIL(why, "%s", evgpu_last_error(products->gpu));

    bool made = decoder->uses && cache_open(&decoder->cache, decoder->forward.cache, limits.pages);

    for (size_t i = 0; i < SLOTS && made; i++)
        made = (decoder->flights[i].takers = calloc(limits.sequences, sizeof(struct sequence *)));
    return made || FAIL(why, "out of memory");
}

void decoder_close(struct decoder *decoder)
{
    for (size_t i = 0; i < SLOTS; i++)
        free(decoder->flights[i].takers);
    free(decoder->uses);
    evgpu_buf_unref(decoder->turn);
    cache_close(&decoder->cache);
    forward_close(&decoder->forward);
}
