/* A send waits for its receive's NOTE_READY. Either step may find that the other has failed
 * already.
 *
 * A receive that has sent NOTE_READY always reports its own failure too, even if the send failed
 * first. NOTE_READY may cross the send's failure note, and the sender would otherwise remember it
 * for ever. */
#include "ucx/exchange.h"

#include "ucx/fragment.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define BREAKS_PROTOCOL "has broken the protocol"

static struct entry *find(struct exchange *exchange, enum role role, uint64_t tag)
{
    struct tree_node *node = evg_tree_floor(&exchange->entries[role], tag);

    return node && node->key == tag ? CONTAINER_OF(node, struct entry, node) : NULL;
}

/* ---- What the other end has said of tags that have no step here ---- */

static void forget(struct exchange *exchange, struct entry *entry)
{
    evg_tree_remove(&exchange->entries[entry->role], &entry->node);
    list_remove(&entry->link);
    --*(entry->said == NOTE_READY ? &exchange->ready_count : &exchange->failure_count);
    free(entry);
}

static void remember(struct exchange *exchange, enum role role, struct note note)
{
    struct entry *entry = malloc(sizeof *entry);

    if (!entry) {
        exchange_break(exchange, "said something for which there is no memory");
        return;
    }
    *entry = (struct entry){.role = role, .said = note.kind, .number = note.number};
    list_init(&entry->link);
    evg_tree_add(&exchange->entries[role], &entry->node, note.tag);
    if (note.kind == NOTE_READY) {
        if (++exchange->ready_count > MAX_RECEIVES)
            exchange_break(exchange, BREAKS_PROTOCOL);
        return;
    }
    list_append(&exchange->failures, &entry->link);
    if (++exchange->failure_count > MAX_FAILURES)
        forget(exchange, CONTAINER_OF(exchange->failures.next, struct entry, link));
}

/* ---- Matching ---- */

PRINTF_LIKE(3, 4)
static void fail(struct transfer *transfer, int status, const char *format, ...)
{
    va_list args;

    if (transfer->result.status)
        return;
    va_start(args, format);
    (void)vsnprintf(transfer->cause, sizeof transfer->cause, format, args);
    va_end(args);
    evg_transfer_fail(transfer, be_status(status), transfer->cause);
}

static void fail_sizes(struct transfer *transfer, uint64_t other)
{
    uint64_t own = transfer->external->size;

    fail(transfer, EVGPU_EINVAL,
         "tag %" PRIu64 " has %" PRIu64 " bytes to send and %" PRIu64 " to receive", transfer->tag,
         transfer->role == SENDS ? own : other, transfer->role == SENDS ? other : own);
}

/* The other end's step with the same tag is ready, or has failed. */
static void hear(struct transfer *transfer, enum note_kind said, uint64_t number)
{
    if (transfer->result.status)
        return;
    transfer->entry.said = said;
    if (said == NOTE_READY && number == transfer->external->size)
        return;
    transfer->must_tell &= transfer->role == RECEIVES;
    if (said == NOTE_READY)
        evg_note(transfer->exchange,
                 (struct note){NOTE_MISMATCH, 0, transfer->tag, transfer->external->size});
    if (said == NOTE_READY || said == NOTE_MISMATCH)
        fail_sizes(transfer, number);
    else
        fail(transfer, EVGPU_EDEPEND, "the peer's %s of tag %" PRIu64 " did not succeed: %s",
             transfer->role == SENDS ? "receive" : "send", transfer->tag,
             evgpu_strerror((int32_t)number));
}

static void enter(struct exchange *exchange, struct transfer *transfer, struct entry *known)
{
    if (known) {
        transfer->must_tell = transfer->role == SENDS;
        hear(transfer, known->said, known->number);
        forget(exchange, known);
    } else {
        transfer->must_tell = true;
    }
    if (transfer->role == RECEIVES && exchange->receive_count == MAX_RECEIVES)
        fail(transfer, EVGPU_EAGAIN, "%u receives from this peer are waiting, which is the limit",
             MAX_RECEIVES);
    if (transfer->result.status)
        return;
    transfer->entry.transfer = transfer;
    evg_tree_add(&exchange->entries[transfer->role], &transfer->entry.node, transfer->tag);
    if (transfer->role == RECEIVES) {
        exchange->receive_count++;
        evg_note(exchange, (struct note){NOTE_READY, 0, transfer->tag, transfer->external->size});
    }
}

void evg_exchange_start(struct mail *start)
{
    struct transfer *transfer = CONTAINER_OF(start, struct transfer, start);
    struct exchange *exchange = transfer->exchange;
    struct entry *known = find(exchange, transfer->role, transfer->tag);
    size_t size = transfer->external->size;

    transfer->state = TRANSFER_RUNNING;
    transfer->count = size ? (size - 1) / FRAGMENT_SIZE + 1 : 1;
    transfer->rest = (struct stretch){.size = size};
    list_init(&transfer->unsent);
    if (exchange->closed)
        evg_transfer_fail(transfer, be_status(EVGPU_EPEER), exchange->closed);
    else if (known && known->transfer)
        fail(transfer, EVGPU_EINVAL, "another step is using tag %" PRIu64 " in this direction",
             transfer->tag);
    else
        enter(exchange, transfer, known);
    evg_transfer_settle(transfer);
    hub_run_soon(exchange->hub, exchange->chore);
}

static void skip(struct exchange *exchange, const struct transfer *transfer)
{
    struct entry *known = find(exchange, transfer->role, transfer->tag);

    if (exchange->closed || (known && known->transfer))
        return;
    if (!known || known->said == NOTE_READY)
        evg_note(exchange, failure_note(transfer, transfer->halt));
    if (known)
        forget(exchange, known);
}

void evg_exchange_stop(struct mail *stop)
{
    struct transfer *transfer = CONTAINER_OF(stop, struct transfer, stop);
    struct exchange *exchange = transfer->exchange;

    if (transfer->state == TRANSFER_NEW) {
        skip(exchange, transfer);
    } else if (transfer->state == TRANSFER_RUNNING) {
        evg_transfer_fail(transfer, be_status(transfer->halt), NULL);
        evg_transfer_settle(transfer);
    }
    hub_run_soon(exchange->hub, exchange->chore);
    transfer_unref(transfer);
}

/* ---- Messages ---- */

static void take_news_of_tag(struct exchange *exchange, enum role role, struct note note)
{
    struct entry *entry = find(exchange, role, note.tag);

    if (entry && entry->transfer) {
        hear(entry->transfer, note.kind, note.number);
        evg_transfer_settle(entry->transfer);
        return;
    }
    if (entry)
        forget(exchange, entry);
    remember(exchange, role, note);
}

static bool take_note(struct exchange *exchange, struct note note)
{
    switch (note.kind) {
    case NOTE_OPEN:
        return true;
    case NOTE_READY:
    case NOTE_RECEIVE_FAILED:
        take_news_of_tag(exchange, SENDS, note);
        return true;
    case NOTE_SEND_FAILED:
    case NOTE_MISMATCH:
        take_news_of_tag(exchange, RECEIVES, note);
        return true;
    case NOTE_LANDED:
    case NOTE_DROPPED:
        return evg_fragment_answered(exchange, note.slot, note.number, note.kind == NOTE_LANDED);
    default:
        return false;
    }
}

static bool take_notes(struct exchange *exchange, const struct message *message)
{
    struct note note;

    if (message->is_offer || message->size % sizeof note || message->size > MAX_NOTES * sizeof note)
        return false;
    for (size_t done = 0; done < message->size; done += sizeof note) {
        memcpy(&note, (const char *)message->data + done, sizeof note);
        if (!take_note(exchange, (struct note){le32toh(note.kind), le32toh(note.slot),
                                               le64toh(note.tag), le64toh(note.number)}))
            return false;
    }
    return true;
}

static bool take_fragment(struct exchange *exchange, const struct message *message)
{
    struct fragment_header header;

    if (message->header_size != sizeof header)
        return false;
    memcpy(&header, message->header, sizeof header);

    struct entry *entry = find(exchange, RECEIVES, le64toh(header.tag));

    return evg_fragment_receive(exchange, entry ? entry->transfer : NULL, header, message);
}

static void receive(struct wire *wire, const struct message *message)
{
    struct exchange *exchange = CONTAINER_OF(wire, struct exchange, wire);

    exchange->opened = exchange->heard = true;
    if (!exchange->broken &&
        !(message->id == MESSAGE_NOTES ? take_notes : take_fragment)(exchange, message))
        exchange_break(exchange, BREAKS_PROTOCOL);
}

/* ---- As a whole ---- */

void evg_exchange_init(struct exchange *exchange, struct hub *hub, struct chore *chore,
                       struct evgpu_device *dev)
{
    *exchange = (struct exchange){.hub = hub, .chore = chore, .dev = dev};
    wire_init(&exchange->wire, receive);
    list_init(&exchange->failures);
    line_init(&exchange->line);
    list_init(&exchange->outbox);
    list_init(&exchange->over);
}

bool evg_exchange_serve(struct exchange *exchange)
{
    struct wire *wire = &exchange->wire;
    bool moved = wire->endpoint && evg_wire_progress(wire);

    moved |= evg_wire_collect(wire);
    moved |= evg_flush_notes(exchange);
    moved |= wire_can_send(wire) && evg_fragments_send(exchange);
    return moved;
}

void evg_exchange_take_goodbye(struct exchange *exchange, const struct goodbye *goodbye)
{
    evg_wire_collect(&exchange->wire);
    for (size_t slot = 0; slot < WINDOW_SLOTS; slot++)
        evg_fragment_answered(exchange, slot, le64toh(goodbye->landed[slot]), true);
    evg_flush_notes(exchange);
}

static bool gather(struct tree_node *node, void *list)
{
    struct entry *entry = CONTAINER_OF(node, struct entry, node);

    if (entry->transfer || entry->said == NOTE_READY)
        list_append(list, &entry->link);
    return false;
}

void evg_exchange_close(struct exchange *exchange, const char *sentence)
{
    struct list *all = &exchange->failures;

    evg_wire_collect(&exchange->wire);
    exchange->closed = sentence;
    for (enum role role = SENDS; role <= RECEIVES; role++)
        evg_tree_visit(&exchange->entries[role], 0, UINT64_MAX, gather, all);
    for (struct list *link; (link = list_shift(all));) {
        struct entry *entry = CONTAINER_OF(link, struct entry, link);

        if (!entry->transfer) {
            forget(exchange, entry);
            continue;
        }
        evg_transfer_fail(entry->transfer, be_status(EVGPU_EPEER), sentence);
        evg_transfer_settle(entry->transfer);
    }
    evg_fragments_give_up(exchange);
    evg_flush_notes(exchange);
}
