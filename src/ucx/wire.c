/* Active messages over one UCX endpoint. The hub's thread only. */
#include "ucx/wire.h"

#include <stdlib.h>
#include <string.h>

/* Above this UCX would gather an eager message in memory of its own, and we would copy it again. */
#define MAX_EAGER (64 * KIB)
/* A forced close takes a few rounds of progress, and some of those may report that they did
 * nothing. */
#define MIN_CLOSING_ROUNDS 8
#define MAX_CLOSING_ROUNDS 1000

static void note_failure(struct wire *wire, ucs_status_t status)
{
    if (wire->failure == UCS_OK)
        wire->failure = status;
}

/* ---- Requests ---- */

static void end_request(struct request *request, ucs_status_t status)
{
    if (request->handle)
        ucp_request_free(request->handle);
    request->handle = NULL;
    request->failed = status != UCS_OK;
    note_failure(request->wire, status);
    list_remove(&request->link);
    list_append(&request->wire->ended, &request->link);
}

static void on_sent(void *handle, ucs_status_t status, void *request)
{
    ((struct request *)request)->handle = handle;
    end_request(request, status);
}

static void on_fetched(void *handle, ucs_status_t status, size_t size, void *request)
{
    (void)size;
    on_sent(handle, status, request);
}

static ucp_request_param_t begin_request(struct wire *wire, struct bytes bytes,
                                         struct request *request)
{
    request->wire = wire;
    request->handle = NULL;
    list_append(&wire->running, &request->link);
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .user_data = request,
        .datatype = bytes.list ? ucp_dt_make_iov() : ucp_dt_make_contig(1),
        .memory_type = bytes.on_device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
}

/* A fetch may call back before it returns its handle. The handle has then been freed, so is not
 * kept. */
static void follow_request(struct request *request, ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result))
        end_request(request, UCS_PTR_STATUS(result));
    else if (request->link.next == &request->wire->running)
        request->handle = result;
}

void evg_wire_send(struct wire *wire, enum message_id id, const void *header, size_t header_size,
                   struct bytes bytes, struct request *request)
{
    ucp_request_param_t param = begin_request(wire, bytes, request);

    param.cb.send = on_sent;
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = bytes.size > MAX_EAGER ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER;
    follow_request(request, ucp_am_send_nbx(wire->endpoint, id, header, header_size,
                                            bytes.list ? bytes.list : bytes.address,
                                            bytes.list ? bytes.count : bytes.size, &param));
}

void evg_wire_fetch(struct wire *wire, const struct message *offer, struct bytes bytes,
                    struct request *request)
{
    ucp_request_param_t param = begin_request(wire, bytes, request);

    param.cb.recv_am = on_fetched;
    follow_request(request, ucp_am_recv_data_nbx(wire->worker, offer->data,
                                                 bytes.list ? bytes.list : bytes.address,
                                                 bytes.list ? bytes.count : bytes.size, &param));
}

bool evg_wire_collect(struct wire *wire)
{
    bool any = !list_empty(&wire->ended);

    for (struct list *link; (link = list_shift(&wire->ended));) {
        struct request *request = CONTAINER_OF(link, struct request, link);

        request->ended(request);
    }
    return any;
}

bool evg_wire_progress(struct wire *wire)
{
    return ucp_worker_progress(wire->worker);
}

bool evg_wire_arm(struct wire *wire)
{
    ucs_status_t status = ucp_worker_arm(wire->worker);

    if (status != UCS_ERR_BUSY)
        note_failure(wire, status);
    return status == UCS_OK;
}

/* ---- Opening and closing ---- */

static ucs_status_t hand_on(struct wire *wire, struct message message,
                            const ucp_am_recv_param_t *param)
{
    message.is_offer = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    if (wire->endpoint)
        wire->receive(wire, &message);
    return UCS_OK;
}

static ucs_status_t on_notes(void *wire, const void *header, size_t header_size, void *data,
                             size_t size, const ucp_am_recv_param_t *param)
{
    return hand_on(wire, (struct message){MESSAGE_NOTES, header, header_size, data, size, false},
                   param);
}

static ucs_status_t on_fragment(void *wire, const void *header, size_t header_size, void *data,
                                size_t size, const ucp_am_recv_param_t *param)
{
    return hand_on(wire, (struct message){MESSAGE_FRAGMENT, header, header_size, data, size, false},
                   param);
}

static ucs_status_t copy_address(struct wire *wire, void **address, size_t *size)
{
    ucp_address_t *own;
    ucs_status_t status = ucp_worker_get_address(wire->worker, &own, size);

    if (status != UCS_OK)
        return status;
    *address = malloc(*size);
    if (*address)
        memcpy(*address, own, *size);
    ucp_worker_release_address(wire->worker, own);
    return *address ? UCS_OK : UCS_ERR_NO_MEMORY;
}

ucs_status_t evg_wire_open(struct wire *wire, const struct context *context, void **address,
                           size_t *size)
{
    static const ucp_am_recv_callback_t handlers[MESSAGE_IDS] = {on_notes, on_fragment};
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucs_status_t status = ucp_worker_create(context->handle, &params, &wire->worker);

    if (status != UCS_OK) {
        wire->worker = NULL;
        return status;
    }
    wire->has_cuda = context->has_cuda;
    for (unsigned id = 0; id < MESSAGE_IDS && status == UCS_OK; id++)
        status = ucp_worker_set_am_recv_handler(
            wire->worker, &(ucp_am_handler_param_t){.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                                  UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                                  UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                                    .id = id,
                                                    .cb = handlers[id],
                                                    .arg = wire});
    if (status == UCS_OK)
        status = ucp_worker_get_efd(wire->worker, &wire->fd);
    return status == UCS_OK ? copy_address(wire, address, size) : status;
}

static void on_failure(void *wire, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    note_failure(wire, status);
}

static void end_connecting(struct request *request)
{
    request->wire->connected = !request->failed;
}

/* Nothing is sent until a flush shows that the transport has connected. Otherwise UCX would queue
 * its own handshake, and 1.13 aborts if the other end goes away just as that is taken off the
 * queue. */
ucs_status_t evg_wire_connect(struct wire *wire, const void *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_failure, wire}};
    ucp_ep_h endpoint;
    ucs_status_t status = ucp_ep_create(wire->worker, &params, &endpoint);

    if (status != UCS_OK)
        return status;

    ucp_request_param_t param = begin_request(wire, (struct bytes){0}, &wire->connecting);

    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    param.cb.send = on_sent;
    wire->endpoint = endpoint;
    wire->connecting.ended = end_connecting;
    follow_request(&wire->connecting, ucp_ep_flush_nbx(endpoint, &param));
    return UCS_OK;
}

void evg_wire_disconnect(struct wire *wire)
{
    ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucp_ep_h endpoint = wire->endpoint;

    if (!endpoint)
        return;
    wire->endpoint = NULL;

    ucs_status_ptr_t closing = ucp_ep_close_nbx(endpoint, &force);

    for (int i = 0; i < MAX_CLOSING_ROUNDS; i++)
        if (!evg_wire_progress(wire) && list_empty(&wire->running) && i >= MIN_CLOSING_ROUNDS)
            break;
    if (UCS_PTR_IS_PTR(closing))
        ucp_request_free(closing);
}

void evg_wire_close(struct wire *wire)
{
    evg_wire_disconnect(wire);
    LIST_EACH (link, &wire->running) {
        end_request(CONTAINER_OF(link, struct request, link), UCS_ERR_CANCELED);
    }
    if (wire->worker)
        ucp_worker_destroy(wire->worker);
    wire->worker = NULL;
    wire->fd = -1;
    wire->has_cuda = false;
}
