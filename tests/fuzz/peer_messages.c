/* What a peer sends through UCX, between this end's own steps. This file takes the wire's place.
 * Whatever comes, each step ends once, no byte is written outside a running receive's extents, and
 * a step ends with 0 only if all its bytes have come, or have been sent. */
#include "fuzz.h"

#include "ucx/exchange.h"

#include <string.h>

enum { STEPS = 8, TAGS = 4, GAP = 16, MAX_EAGER = 1024, MARK = 0xab };
enum verb { START, STOP, NOTES, FRAGMENT, END_REQUEST, GOODBYE, VERBS };

/* An input is a list of these. */
struct record {
    uint8_t verb, choice;
    uint16_t header_size; /* what it differs by from the right one */
    uint32_t size;
    struct fragment_header body; /* or the notes, which run on into the next records */
};

static const size_t sizes[] = {0, 5, 300, 2 * FRAGMENT_SIZE + 7};

static struct own_step {
    struct external external;
    struct evgpu_span spans[2];
    struct transfer *transfer;
    size_t moved;
    bool started, stopped, ended;
} steps[STEPS];

/* Only the first bytes of each step's memory are ever touched; offers are just counted. */
static char memory[STEPS][2 * FRAGMENT_SIZE + 7 + 2 * GAP];
static size_t step_count;
static struct evgpu gpu;
static struct exchange exchange;

/* ---- The wire ---- */

static void count_bytes(const char *start, size_t size, bool writes)
{
    size_t offset = (size_t)(start - memory[0]) % sizeof memory[0], inside = 0;
    size_t number = (size_t)(start - memory[0]) / sizeof memory[0];

    CHECK(number < step_count);

    struct own_step *step = &steps[number];

    for (size_t i = 0; i < step->external.spans.count; i++)
        inside += offset >= step->spans[i].dst_offset &&
                  offset + size <= step->spans[i].dst_offset + step->spans[i].size;
    CHECK(inside == 1 && step->started && !step->ended && step->external.writes == writes);
    step->moved += size;
}

static void begin(struct wire *wire, struct bytes bytes, struct request *request, bool writes)
{
    size_t total = 0;

    for (size_t i = 0; bytes.list && i < bytes.count; total += bytes.list[i++].length)
        count_bytes(bytes.list[i].buffer, bytes.list[i].length, writes);
    if (!bytes.list && bytes.size)
        count_bytes(bytes.address, total = bytes.size, writes);
    CHECK(total == bytes.size);
    request->failed = false;
    list_append(&wire->running, &request->link);
}

void evg_wire_send(struct wire *wire, enum message_id id, const void *header, size_t header_size,
                   struct bytes bytes, struct request *request)
{
    (void)header, (void)header_size;
    if (id == MESSAGE_FRAGMENT)
        begin(wire, bytes, request, false);
    else
        list_append(&wire->ended, &request->link);
}

void evg_wire_fetch(struct wire *wire, const struct message *offer, struct bytes bytes,
                    struct request *request)
{
    CHECK(offer->is_offer && offer->size == bytes.size);
    begin(wire, bytes, request, true);
}

bool evg_wire_progress(struct wire *wire)
{
    (void)wire;
    return false;
}

bool evg_wire_collect(struct wire *wire)
{
    for (struct list *link; (link = list_shift(&wire->ended));)
        CONTAINER_OF(link, struct request, link)->ended(CONTAINER_OF(link, struct request, link));
    return false;
}

static bool end_request(bool failed)
{
    struct list *link = list_shift(&exchange.wire.running);

    if (link) {
        CONTAINER_OF(link, struct request, link)->failed = failed;
        list_append(&exchange.wire.ended, link);
    }
    return link;
}

/* ---- This end's steps ---- */

/* Counts, and takes away, what eager messages have written. */
static void sweep_marks(struct own_step *step)
{
    char *own = memory[step - steps];
    size_t size = step->external.size, start = size > MAX_EAGER ? size - MAX_EAGER : 0;

    for (char *mark; (mark = memchr(own + start, MARK, MAX_EAGER + 2 * GAP)); *mark = 0)
        count_bytes(mark, 1, true);
}

static void open_ended(struct mail *mail)
{
    struct own_step *step = CONTAINER_OF(mail, struct own_step, external.ended);

    CHECK(step->started && !step->ended && step->moved <= step->external.size);
    CHECK(step->external.result.status || step->moved == step->external.size);
    step->ended = true;
}

static struct own_step *new_step(uint8_t choice)
{
    struct own_step *step = &steps[step_count];
    size_t size = sizes[choice / 2 % 4], first = size / 3;

    *step = (struct own_step){.external = {.writes = choice % 2,
                                           .spans = {size ? 2 : 0, step->spans},
                                           .size = size,
                                           .address = memory[step_count++],
                                           .on_host = true,
                                           .rank = rank_of(0, 1),
                                           .ended.open = open_ended},
                              .spans = {{GAP, GAP, first}, {2 * GAP + first, 0, size - first}},
                              .transfer = calloc(1, sizeof *step->transfer)};
    *step->transfer = (struct transfer){.refs = 1,
                                        .exchange = &exchange,
                                        .external = &step->external,
                                        .tag = choice / 8 % TAGS,
                                        .role = choice % 2 ? RECEIVES : SENDS,
                                        .halt = EVGPU_ECANCELED};
    return step;
}

static void deliver(enum message_id id, const struct record *record, const uint8_t *rest,
                    size_t left)
{
    struct message message = {.id = id, .size = record->size};

    message.header_size = (sizeof record->body + record->header_size) % 64;
    message.header = at_page_end(0, message.header_size);
    memcpy((void *)message.header, &record->body,
           min_u64(message.header_size, sizeof record->body));
    message.is_offer =
        record->choice % 2 || record->size > (id == MESSAGE_NOTES ? left : MAX_EAGER);
    if (!message.is_offer)
        message.data = memset(at_page_end(1, message.size), MARK, message.size);
    if (!message.is_offer && id == MESSAGE_NOTES)
        memcpy(message.data, rest, message.size);
    exchange.wire.receive(&exchange.wire, &message);
    for (size_t i = 0; i < step_count; i++)
        sweep_marks(&steps[i]);
}

static void obey(const struct record *record, const uint8_t *rest, size_t left)
{
    enum verb verb = record->verb % VERBS;
    struct own_step *step = &steps[record->choice % STEPS];

    if (verb == START && step_count < STEPS) {
        step = new_step(record->choice);
        step->started = record->choice < 128; /* else it can only be skipped */
        step->transfer->refs += step->started;
        if (step->started)
            evg_exchange_start(&step->transfer->start);
    } else if (verb == STOP && step < steps + step_count && !step->stopped) {
        step->stopped = true;
        step->transfer->refs++;
        evg_exchange_stop(&step->transfer->stop);
    } else if (verb == NOTES || verb == FRAGMENT) {
        deliver(verb == NOTES ? MESSAGE_NOTES : MESSAGE_FRAGMENT, record, rest, left);
    } else if (verb == END_REQUEST) {
        end_request(false);
    }
    while (evg_exchange_serve(&exchange))
        continue;
    mailbox_open_all(&gpu.loop.mailbox);
}

static int check(const uint8_t *input, size_t size)
{
    struct hub hub = {.gpu = &gpu};
    struct goodbye goodbye = {0};
    struct record record = {0};
    struct chore chore;
    int succeeded = 0;

    step_count = 0;
    list_init(&hub.due);
    chore_init(&chore, NULL);
    evg_exchange_init(&exchange, &hub, &chore, NULL);
    exchange.wire.endpoint = (ucp_ep_h)&exchange;
    exchange.wire.connected = true;
    for (; size >= sizeof record && record.verb % VERBS != GOODBYE; size -= sizeof record) {
        const size_t head = offsetof(struct record, body);

        obey(memcpy(&record, input, sizeof record), input + head, size - head);
        input += sizeof record;
    }
    exchange.wire.endpoint = NULL;
    while (end_request(true))
        continue;
    memcpy(goodbye.landed, &record.body, sizeof record.body);
    evg_exchange_take_goodbye(&exchange, &goodbye);
    evg_exchange_close(&exchange, "it is closed");
    mailbox_open_all(&gpu.loop.mailbox);
    CHECK(exchange_is_idle(&exchange) && !exchange.ready_count && !exchange.failure_count &&
          !exchange.receive_count && !exchange.entries[0].root && !exchange.entries[1].root);
    for (size_t i = 0; i < step_count; i++) {
        CHECK(steps[i].ended == steps[i].started && steps[i].transfer->refs == 1);
        succeeded |= steps[i].ended && !steps[i].external.result.status;
        free(steps[i].transfer);
    }
    return succeeded;
}

static struct sample sample(size_t index)
{
#define STEP(role, size, tag)                         \
    {                                                 \
        START, (role) + 2 * (size) + 8 * (tag), 0, 0, \
        {                                             \
            0                                         \
        }                                             \
    }
#define NOTE(kind, slot, tag, number)                       \
    {                                                       \
        NOTES, 0, 0, 24,                                    \
        {                                                   \
            (kind) | (uint64_t)(slot) << 32, tag, number, 0 \
        }                                                   \
    }
    static const struct record receives[] = {STEP(RECEIVES, 2, 1),
                                             STEP(RECEIVES, 3, 2),
                                             {FRAGMENT, 0, 0, 300, {1, 0, 1, 0}},
                                             {FRAGMENT, 1, 0, FRAGMENT_SIZE, {2, 0, 2, 0}},
                                             {FRAGMENT, 1, 0, FRAGMENT_SIZE, {2, 1, 3, 1}},
                                             {FRAGMENT, 0, 0, 7, {2, 2, 4, 2}},
                                             {END_REQUEST, 0, 0, 0, {0}},
                                             {END_REQUEST, 0, 0, 0, {0}}};
    static const struct record sends[] = {
        NOTE(NOTE_READY, 0, 1, 5),   STEP(SENDS, 1, 1),
        STEP(SENDS, 3, 2),           NOTE(NOTE_READY, 0, 2, 2 * FRAGMENT_SIZE + 7),
        {END_REQUEST, 0, 0, 0, {0}}, NOTE(NOTE_LANDED, 0, 0, 1),
        NOTE(NOTE_DROPPED, 1, 0, 2), {GOODBYE, 0, 0, 0, {0, 0, 3, 4}}};
    static const struct record failures[] = {
        NOTE(NOTE_SEND_FAILED, 0, 0, 42),  STEP(RECEIVES, 0, 0), STEP(RECEIVES, 1, 3),
        NOTE(NOTE_MISMATCH, 0, 3, 6),      STEP(SENDS, 2, 1),    {STOP, 2, 0, 0, {0}},
        NOTE(NOTE_RECEIVE_FAILED, 0, 1, 1)};
    const struct sample samples[] = {
        {receives, sizeof receives}, {sends, sizeof sends}, {failures, sizeof failures}, {0}};

    return samples[index];
}

const struct target messages_target = {"peer-messages", check, sample, 3};
