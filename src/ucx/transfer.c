/* How a transfer fails and ends, and the notes on their way out. The hub's thread only. */
#include "ucx/transfer.h"

/* Fragments of one send in flight. Half of the window is left to others, in case the send
 * stalls. */
#define MAX_IN_FLIGHT (WINDOW_SIZE / FRAGMENT_SIZE / 2)

struct batch {
    struct request request; /* its link is in the outbox until it is sent */
    size_t count;
    struct note notes[MAX_NOTES];
};

void evg_note(struct exchange *exchange, struct note note)
{
    struct list *outbox = &exchange->outbox;
    struct batch *batch = CONTAINER_OF(outbox->prev, struct batch, request.link);

    if (list_empty(outbox) || batch->count == MAX_NOTES) {
        batch = malloc(sizeof *batch);
        if (!batch) {
            exchange_break(exchange, "cannot be answered for lack of memory");
            return;
        }
        batch->count = 0;
        list_append(outbox, &batch->request.link);
    }
    batch->notes[batch->count++] = (struct note){htole32(note.kind), htole32(note.slot),
                                                 htole64(note.tag), htole64(note.number)};
}

static void free_batch(struct request *request)
{
    free(CONTAINER_OF(request, struct batch, request));
}

bool evg_flush_notes(struct exchange *exchange)
{
    bool sent = false;

    for (struct list *link; (wire_can_send(&exchange->wire) || exchange->closed) &&
                            (link = list_shift(&exchange->outbox));) {
        struct batch *batch = CONTAINER_OF(link, struct batch, request.link);
        struct bytes bytes = {.address = batch->notes, .size = batch->count * sizeof(struct note)};

        batch->request.ended = free_batch;
        sent = wire_can_send(&exchange->wire);
        if (sent)
            evg_wire_send(&exchange->wire, MESSAGE_NOTES, NULL, 0, bytes, &batch->request);
        else
            free(batch);
    }
    for (struct list *link; (link = list_shift(&exchange->over));) {
        struct transfer *transfer = CONTAINER_OF(link, struct transfer, ticket.link);

        post_to_loop(exchange->hub, &transfer->external->ended);
        transfer_unref(transfer);
    }
    return sent;
}

void evg_transfer_fail(struct transfer *transfer, struct be_result result, const char *cause)
{
    if (transfer->result.status)
        return;
    transfer->result = result;
    transfer->external->cause = cause;
    if (transfer->must_tell && !transfer->exchange->closed)
        evg_note(transfer->exchange, failure_note(transfer, result.status));
}

void evg_transfer_settle(struct transfer *transfer)
{
    struct exchange *exchange = transfer->exchange;
    bool wants_slot = transfer->role == SENDS && transfer->entry.said == NOTE_READY &&
                      !transfer->result.status && transfer->started < transfer->count &&
                      transfer->in_flight < MAX_IN_FLIGHT;

    if (wants_slot && !transfer->in_line) {
        transfer->ticket.rank = rank_of(rank_priority(transfer->external->rank), ++exchange->turns);
        line_join(&exchange->line, &transfer->ticket);
    } else if (!wants_slot && transfer->in_line) {
        line_leave(&exchange->line, &transfer->ticket);
    }
    transfer->in_line = wants_slot;
    if (transfer->in_flight || (!transfer->result.status && transfer->landed < transfer->count))
        return;
    if (transfer->entry.transfer) {
        evg_tree_remove(&exchange->entries[transfer->role], &transfer->entry.node);
        exchange->receive_count -= transfer->role == RECEIVES;
    }
    transfer->state = TRANSFER_OVER;
    transfer->external->result = transfer->result;
    list_append(&exchange->over, &transfer->ticket.link);
}
