/* UCX reads and writes host memory in place, and CUDA memory too if it can and the fragment lies in
 * one extent. Anything else is staged in memory of the fragment's own, and not in the pacer's
 * chunks: a peer that stalls would keep those from the rest of the device's work. */
#include "ucx/fragment.h"

#include <string.h>

struct fragment {
    struct transfer *transfer;
    struct fragment_header header, sent; /* the second is as UCX reads it */
    struct stretch stretch;
    struct bytes bytes;
    bool staged;
    /* The fragment is over once all of these are false. */
    bool in_flow, in_ucx, unanswered;
    struct list link; /* among a send's unsent */
    struct request request;
    struct flow flow;
    struct mail flowed;
    ucp_dt_iov_t room[]; /* for its list, or for its staged bytes */
};

static size_t next_size(const struct transfer *transfer)
{
    return min_u64(transfer->rest.size, FRAGMENT_SIZE);
}

static bool has_room(const struct window *window, size_t size)
{
    return window->used < WINDOW_SLOTS && size <= WINDOW_SIZE - window->size;
}

/* Takes size bytes off the stretch, and returns how many extents they lie in. list may be NULL. */
static size_t take_extents(const struct external *external, struct stretch *stretch, size_t size,
                           ucp_dt_iov_t *list)
{
    size_t count = 0;

    for (stretch->size -= size; size; count++) {
        struct evgpu_span span = external->spans.list[stretch->span];
        size_t part = min_u64(span.size - stretch->offset, size);

        if (list)
            list[count] =
                (ucp_dt_iov_t){external->address + span.dst_offset + stretch->offset, part};
        size -= part;
        stretch->offset += part;
        if (stretch->offset == span.size)
            *stretch = (struct stretch){stretch->span + 1, 0, stretch->size};
    }
    return count;
}

/* Makes the transfer's next fragment. by_ucx: UCX would touch the buffer, and not a memcpy of ours.
 * If there is no memory, this fails the transfer and returns NULL. */
static struct fragment *new_fragment(struct transfer *transfer, struct fragment_header header,
                                     bool by_ucx)
{
    struct exchange *exchange = transfer->exchange;
    struct window *window = &exchange->windows[transfer->role];
    const struct external *external = transfer->external;
    struct stretch rest = transfer->rest, stretch = {rest.span, rest.offset, next_size(transfer)};
    size_t size = stretch.size, count = take_extents(external, &rest, size, NULL);
    bool on_device = !external->on_host && count == 1 && by_ucx && exchange->wire.has_cuda &&
                     external->address && external->step.dev == exchange->dev;
    bool staged = !external->on_host && !on_device && size;
    struct fragment *fragment =
        malloc(sizeof *fragment + (staged ? size : count * sizeof fragment->room[0]));

    if (!fragment) {
        evg_transfer_fail(transfer, be_status(EVGPU_ENOMEM), "no memory for its next fragment");
        return NULL;
    }
    *fragment = (struct fragment){.transfer = transfer,
                                  .header = header,
                                  .stretch = stretch,
                                  .bytes = {fragment->room, size, NULL, count, on_device},
                                  .staged = staged};
    list_init(&fragment->link);
    take_extents(external, &transfer->rest, size, staged ? NULL : fragment->room);
    if (!staged && count == 1)
        fragment->bytes.address = fragment->room[0].buffer;
    else if (!staged && count)
        fragment->bytes.list = fragment->room;
    transfer->started++;
    transfer->in_flight++;
    window->slots[header.slot] = fragment;
    window->used++;
    window->size += size;
    return fragment;
}

static void answer(struct exchange *exchange, struct fragment_header header, bool landed)
{
    if (landed)
        exchange->goodbye.landed[header.slot] = htole64(header.serial);
    evg_note(exchange, (struct note){landed ? NOTE_LANDED : NOTE_DROPPED, (uint32_t)header.slot, 0,
                                     header.serial});
}

/* Ends the fragment, if nothing has it any more. */
static void settle(struct fragment *fragment)
{
    struct transfer *transfer = fragment->transfer;
    struct window *window = &transfer->exchange->windows[transfer->role];

    if (fragment->in_flow || fragment->in_ucx || fragment->unanswered)
        return;
    if (transfer->role == RECEIVES)
        answer(transfer->exchange, fragment->header, !transfer->result.status);
    window->slots[fragment->header.slot] = NULL;
    window->used--;
    window->size -= fragment->stretch.size;
    transfer->landed++;
    transfer->in_flight--;
    free(fragment);
    evg_transfer_settle(transfer);
}

/* ---- Sending ---- */

/* A failure of UCX's ends the connection, and an unanswered fragment waits for that. */
static void end_send(struct request *request)
{
    struct fragment *fragment = CONTAINER_OF(request, struct fragment, request);

    fragment->in_ucx = false;
    settle(fragment);
}

static struct fragment_header little_endian(struct fragment_header header)
{
    return (struct fragment_header){htole64(header.tag), htole64(header.index),
                                    htole64(header.serial), htole64(header.slot)};
}

/* Staging flows end in any order, but fragments must be sent in order. The transfer stays valid
 * throughout, since only evg_flush_notes() posts its end to the loop. */
static void send_in_order(struct transfer *transfer)
{
    LIST_EACH (link, &transfer->unsent) {
        struct fragment *fragment = CONTAINER_OF(link, struct fragment, link);

        if (fragment->in_flow)
            return;
        list_remove(link);
        if (transfer->result.status || !transfer->exchange->wire.endpoint) {
            /* With no endpoint the transfer has yet to fail, and must not seem to have landed. */
            fragment->unanswered = !transfer->result.status;
            settle(fragment);
            continue;
        }
        fragment->in_ucx = fragment->unanswered = true;
        fragment->request.ended = end_send;
        fragment->sent = little_endian(fragment->header);
        evg_wire_send(&transfer->exchange->wire, MESSAGE_FRAGMENT, &fragment->sent,
                      sizeof fragment->sent, fragment->bytes, &fragment->request);
    }
}

/* ---- Staging ---- */

static void open_flowed(struct mail *mail)
{
    struct fragment *fragment = CONTAINER_OF(mail, struct fragment, flowed);
    struct transfer *transfer = fragment->transfer;

    hub_run_soon(transfer->exchange->hub, transfer->exchange->chore);
    fragment->in_flow = false;
    if (fragment->flow.result.status)
        evg_transfer_fail(transfer, fragment->flow.result, NULL);
    if (transfer->role == SENDS)
        send_in_order(transfer);
    else
        settle(fragment);
}

/* On whichever thread ended the flow. */
static void post_flowed(struct flow *flow)
{
    struct fragment *fragment = CONTAINER_OF(flow, struct fragment, flow);

    post_to_hub(fragment->transfer->exchange->hub, &fragment->flowed, open_flowed);
}

static void stage(struct fragment *fragment)
{
    fragment->in_flow = true;
    fragment->flow.ended = post_flowed;
    evg_hook()->stage(fragment->transfer->external, &fragment->flow, fragment->stretch,
                      fragment->bytes.address);
}

bool evg_fragments_send(struct exchange *exchange)
{
    struct window *window = &exchange->windows[SENDS];
    bool any = false;

    for (uint64_t slot = 0; !line_empty(&exchange->line); any = true) {
        struct transfer *transfer =
            CONTAINER_OF(line_first(&exchange->line), struct transfer, ticket);

        if (!has_room(window, next_size(transfer)))
            break;
        while (window->slots[slot])
            slot = (slot + 1) % WINDOW_SLOTS;

        struct fragment_header header = {transfer->tag, transfer->started, ++exchange->serial,
                                         slot};
        struct fragment *fragment = new_fragment(transfer, header, true);

        /* It goes to the back of the line, so that small transfers pass big ones. */
        line_leave(&exchange->line, &transfer->ticket);
        transfer->in_line = false;
        evg_transfer_settle(transfer);
        if (!fragment)
            continue;
        list_append(&transfer->unsent, &fragment->link);
        if (fragment->staged)
            stage(fragment);
        send_in_order(transfer);
    }
    return any;
}

bool evg_fragment_answered(struct exchange *exchange, uint64_t slot, uint64_t serial, bool landed)
{
    struct fragment *fragment = slot < WINDOW_SLOTS ? exchange->windows[SENDS].slots[slot] : NULL;

    if (!fragment || !fragment->unanswered || fragment->header.serial != serial)
        return false;
    if (!landed)
        evg_transfer_fail(fragment->transfer, be_status(EVGPU_EDEPEND),
                          "the peer's receive did not succeed");
    fragment->unanswered = false;
    settle(fragment);
    return true;
}

void evg_fragments_give_up(struct exchange *exchange)
{
    for (size_t slot = 0; slot < WINDOW_SLOTS; slot++) {
        for (enum role role = SENDS; role <= RECEIVES; role++) {
            struct fragment *fragment = exchange->windows[role].slots[slot];

            if (fragment && fragment->unanswered) {
                fragment->unanswered = false;
                settle(fragment);
            }
        }
    }
}

/* ---- Receiving ---- */

static void arrive(struct fragment *fragment)
{
    if (fragment->staged && !fragment->transfer->result.status)
        stage(fragment);
    else
        settle(fragment);
}

static void end_fetch(struct request *request)
{
    struct fragment *fragment = CONTAINER_OF(request, struct fragment, request);

    fragment->in_ucx = false;
    fragment->unanswered =
        request->failed; /* it waits for the connection's end, as a send's does */
    if (!request->failed)
        arrive(fragment);
}

static void copy_in(struct bytes to, const char *from)
{
    if (!to.list && to.size)
        memcpy(to.address, from, to.size);
    for (size_t i = 0; to.list && i < to.count; from += to.list[i++].length)
        memcpy(to.list[i].buffer, from, to.list[i].length);
}

bool evg_fragment_receive(struct exchange *exchange, struct transfer *transfer,
                          struct fragment_header header, const struct message *message)
{
    struct window *window = &exchange->windows[RECEIVES];

    header = little_endian(header);
    if (header.slot >= WINDOW_SLOTS || window->slots[header.slot] ||
        message->size > FRAGMENT_SIZE || !has_room(window, message->size))
        return false;
    if (!transfer || transfer->result.status) {
        answer(exchange, header, false);
        return true;
    }
    if (header.index != transfer->started || header.index == transfer->count ||
        message->size != next_size(transfer))
        return false;

    struct fragment *fragment = new_fragment(transfer, header, message->is_offer);

    if (!fragment) {
        answer(exchange, header, false);
        evg_transfer_settle(transfer);
    } else if (message->is_offer) {
        fragment->in_ucx = true;
        fragment->request.ended = end_fetch;
        evg_wire_fetch(&exchange->wire, message, fragment->bytes, &fragment->request);
    } else {
        copy_in(fragment->bytes, message->data);
        arrive(fragment);
    }
    return true;
}
