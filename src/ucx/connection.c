/* However a connection ends, UCX's worker is destroyed before any step fails, so no memory is
 * released while UCX can touch it. Each end then says in a goodbye which fragments have landed. */
#include "ucx/connection.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#define BEATS_IN_A_SILENCE 4
#define FRAMES_IN_A_TURN 16
#define ROUNDS_IN_A_TURN 64
#define SPIN_TIME MILLISECOND

/* UCX's CUDA transport works in the current context. If that cannot be entered, its calls fail. */
static void enter_device(const struct connection *connection, bool needed, struct be_visit *visit)
{
    if (needed)
        be_enter(connection->exchange.dev->be, visit);
}

static void leave_device(const struct connection *connection, bool needed, struct be_visit *visit)
{
    if (needed)
        be_leave(connection->exchange.dev->be, visit);
}

/* Returns how many rounds did some work. */
static int serve_exchange(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct be_visit visit;
    int rounds = 0;

    enter_device(connection, exchange->wire.has_cuda, &visit);
    while (rounds < ROUNDS_IN_A_TURN && evg_exchange_serve(exchange))
        rounds++;
    leave_device(connection, exchange->wire.has_cuda, &visit);
    if (exchange->heard)
        connection->heard_at = connection->hub->now;
    exchange->heard = false;
    if (exchange->opened && !connection->announced && !exchange->closed) {
        connection->announced = true;
        post_to_loop(connection->hub, &connection->opened);
    }
    return rounds;
}

/* ---- Ending ---- */

static void stop_watching_wire(struct connection *connection)
{
    if (connection->watching)
        evg_hub_unwatch(connection->hub, connection->exchange.wire.fd);
    connection->watching = false;
}

static void shut_wire(struct connection *connection, void (*shut)(struct wire *wire))
{
    struct wire *wire = &connection->exchange.wire;
    bool cuda = wire->has_cuda;
    struct be_visit visit;

    enter_device(connection, cuda, &visit);
    shut(wire);
    leave_device(connection, cuda, &visit);
    serve_exchange(connection);
}

/* Takes in what has arrived first, since that may still complete some transfers.
 *
 * The peer opens our shared memory as /proc/PID/fd/N. If the UCX worker closed that descriptor too
 * soon, the peer would write to whatever file got the number next. The peer's first message shows
 * that it has mapped the memory. Before that message no bytes have moved either, so the worker can
 * safely stay until we hang up. */
static void close_wire(struct connection *connection)
{
    serve_exchange(connection);
    stop_watching_wire(connection);
    evg_hub_forget(connection->hub, &connection->on_start);
    free(connection->other_address);
    connection->other_address = NULL;
    shut_wire(connection, connection->exchange.opened ? evg_wire_close : evg_wire_disconnect);
}

static void say_goodbye(struct connection *connection, enum goodbye_reason reason)
{
    struct control *control = &connection->control;
    struct goodbye *goodbye = &connection->exchange.goodbye;

    if (connection->parted || control->fd < 0 || !control_is_proven(control))
        return;
    goodbye->reason = htole64(reason);
    evg_control_write(control, FRAME_GOODBYE, goodbye, sizeof *goodbye);
    shutdown(control->fd, SHUT_WR);
    connection->parted = true;
    connection->heard_at = connection->hub->now;
}

static void hang_up(struct connection *connection)
{
    if (connection->dialling)
        evg_dial_stop(&connection->dial);
    connection->dialling = false;
    if (connection->control.fd >= 0)
        evg_hub_unwatch(connection->hub, connection->control.fd);
    evg_control_close(&connection->control);
    evg_hub_set_timer(connection->hub, &connection->on_socket, NEVER);
    shut_wire(connection, evg_wire_close);
}

/* cause and detail end an error message that starts with the peer. goodbye may be NULL. */
static void lose(struct connection *connection, int status, const char *cause, const char *detail,
                 const struct goodbye *goodbye)
{
    struct exchange *exchange = &connection->exchange;

    if (!exchange->closed) {
        close_wire(connection);
        if (goodbye)
            evg_exchange_take_goodbye(exchange, goodbye);
        connection->status = status;
        (void)snprintf(connection->sentence, sizeof connection->sentence, "the peer at %s %s%s",
                       connection->name, cause, detail);
        if (!connection->judge)
            post_to_loop(connection->hub, &connection->lost);
        evg_exchange_close(exchange, connection->sentence);
    }
    say_goodbye(connection, GOODBYE_GAVE_UP);
    hang_up(connection);
}

static void lose_for(struct connection *connection, const char *cause, const char *detail)
{
    lose(connection, EVGPU_EPEER, cause, detail, NULL);
}

/* The socket stays open until the other end has closed it. Closing it with unread bytes would reset
 * the connection, and TCP would not resend a goodbye that the network had dropped. */
static void release(struct connection *connection)
{
    connection->released = true;
    if (!connection->exchange.closed) {
        close_wire(connection);
        evg_exchange_close(&connection->exchange, WAS_FREED);
    }
    say_goodbye(connection, GOODBYE_FREED);
    if (!connection->parted || connection->hub->stopping)
        hang_up(connection);
}

/* The last thing that each chore does: the connection may be gone afterwards. */
static void retire_if_over(struct connection *connection)
{
    if (connection->control.fd >= 0 || !(connection->released || connection->judge) ||
        connection->dial.looking_up || !exchange_is_idle(&connection->exchange))
        return;
    evg_dial_stop(&connection->dial);
    serve_exchange(connection);
    evg_hub_forget(connection->hub, &connection->on_socket);
    evg_hub_forget(connection->hub, &connection->on_wire);
    if (connection->judge)
        connection->judge(connection, false);
    else
        post_to_loop(connection->hub, &connection->retired);
}

/* ---- The wire ---- */

/* Arms the UCX worker, so that the hub can sleep. That fails while the peer's queue in shared
 * memory is full, and the worker is then polled. */
static void rest_wire(struct connection *connection, int rounds)
{
    struct hub *hub = connection->hub;
    struct exchange *exchange = &connection->exchange;
    bool armed = rounds < ROUNDS_IN_A_TURN && evg_wire_arm(&exchange->wire);

    if (armed || rounds)
        connection->stuck_since = 0;
    else if (!connection->stuck_since)
        connection->stuck_since = hub->now;

    uint64_t stuck = connection->stuck_since ? hub->now - connection->stuck_since : 0;

    if (stuck > SPIN_TIME) {
        stop_watching_wire(connection);
        evg_hub_set_timer(hub, &connection->on_wire, hub->now + clock_backoff(stuck));
    } else if (!armed) {
        if (stuck)
            sched_yield();
        hub_run_soon(hub, &connection->on_wire);
    } else if (!connection->watching) {
        connection->watching =
            !evg_hub_watch(hub, &connection->on_wire, exchange->wire.fd, EPOLLIN);
        if (!connection->watching)
            exchange_break(exchange, "cannot be watched for lack of memory");
    }
}

static void serve_wire(struct chore *chore)
{
    struct connection *connection = CONTAINER_OF(chore, struct connection, on_wire);
    struct exchange *exchange = &connection->exchange;
    int rounds = serve_exchange(connection);

    if (exchange->wire.endpoint)
        rest_wire(connection, rounds);
    if (exchange->broken && !exchange->closed) {
        lose_for(connection, exchange->broken, "");
    } else if (exchange->wire.endpoint && exchange->wire.failure != UCS_OK) {
        /* The other end may have called evgpu_peer_free(), and then its goodbye is on the way. */
        close_wire(connection);
        say_goodbye(connection, GOODBYE_WIRE_FAILED);
    }
    retire_if_over(connection);
}

/* Called after reading the socket, so that no goodbye is waiting there. The first message is padded
 * to be too long for UCX's queue, so that sending it maps all of the peer's shared memory. */
static void connect_wire(struct connection *connection)
{
    struct exchange *exchange = &connection->exchange;
    struct be_visit visit;

    if (!exchange->wire.worker || !connection->other_address)
        return;
    enter_device(connection, exchange->wire.has_cuda, &visit);
    ucs_status_t status = evg_wire_connect(&exchange->wire, connection->other_address);
    leave_device(connection, exchange->wire.has_cuda, &visit);

    free(connection->other_address);
    connection->other_address = NULL;
    if (status != UCS_OK) {
        lose_for(connection, "cannot be reached through UCX: ", ucs_status_string(status));
        return;
    }
    for (int i = 0; i < MAX_NOTES; i++)
        evg_note(exchange, (struct note){.kind = NOTE_OPEN});
    connection->wired_by = clock_now() + connection->terms.silence_ms * MILLISECOND;
    serve_exchange(connection);
    hub_run_soon(connection->hub, &connection->on_wire);
}

static ucs_status_t open_wire(struct connection *connection, const struct interface *interface)
{
    bool cuda = connection->exchange.dev->be->backend->cuda_handles;
    struct context *context;
    struct be_visit visit;
    void *address = NULL;
    size_t size = 0;

    enter_device(connection, cuda, &visit);
    ucs_status_t status = evg_context_get(&connection->hub->contexts, interface, cuda, &context);
    if (status == UCS_OK)
        status = evg_wire_open(&connection->exchange.wire, context, &address, &size);
    leave_device(connection, cuda, &visit);

    if (status == UCS_OK)
        evg_control_write(&connection->control, FRAME_ADDRESS, address, size);
    free(address);
    return status;
}

static void start_wire(struct chore *chore)
{
    struct connection *connection = CONTAINER_OF(chore, struct connection, on_start);
    struct interface interface = {0};
    int error = connection->terms.trusted_network
                    ? evg_socket_interface(connection->control.fd, &interface)
                    : 0;
    ucs_status_t status = error ? UCS_OK : open_wire(connection, &interface);
    char text[64];

    if (error)
        lose_for(connection,
                 "is on no interface that can be found: ", strerror_r(error, text, sizeof text));
    else if (status != UCS_OK)
        lose_for(connection, "cannot be served, since UCX fails: ", ucs_status_string(status));
    hub_run_soon(connection->hub, &connection->on_socket);
}

/* ---- The socket ---- */

static void take_proof(struct connection *connection)
{
    hub_run_slow(connection->hub, &connection->on_start);
    if (!connection->judge)
        return;
    connection->judge(connection, true);
    connection->judge = NULL;
    connection->announced = true;
    post_to_loop(connection->hub, &connection->opened);
}

static void take_goodbye(struct connection *connection, const struct goodbye *goodbye)
{
    uint64_t reason = le64toh(goodbye->reason);

    if (reason == GOODBYE_FREED)
        lose(connection, EVGPU_EPEER, "has freed its end", "", goodbye);
    else if (reason == GOODBYE_WIRE_FAILED && connection->parted)
        lose(connection, EVGPU_EPEER, "cannot be reached through UCX: ",
             ucs_status_string(connection->exchange.wire.failure), goodbye);
    else
        lose(connection, EVGPU_EPEER, "has given this end up as lost", "", goodbye);
}

/* Returns whether it has read all that there is. */
static bool read_frames(struct connection *connection)
{
    struct control *control = &connection->control;

    for (int i = 0; i < FRAMES_IN_A_TURN && control->fd >= 0; i++) {
        enum control_news news = evg_control_read(control);

        if (news == CONTROL_NOTHING)
            return true;
        if (!connection->parted)
            connection->heard_at = connection->hub->now;
        if (news == CONTROL_PROVEN) {
            take_proof(connection);
        } else if (news == CONTROL_ADDRESS && !connection->parted) {
            connection->other_address = control->body;
            control->body = NULL;
        } else if (news == CONTROL_GOODBYE) {
            take_goodbye(connection, (const void *)control->body);
        } else if (news == CONTROL_FAILED) {
            lose_for(connection, control->cause, "");
        }
    }
    hub_run_soon(connection->hub, &connection->on_socket);
    return false;
}

/* Checks silence_ms, and sends a heartbeat. Called after reading the socket, so that a pause of
 * this process is not taken for the peer's silence. */
static void keep_time(struct connection *connection)
{
    struct control *control = &connection->control;
    uint64_t now = connection->hub->now, silence = connection->terms.silence_ms * MILLISECOND;
    uint64_t deadline = connection->heard_at + silence;
    bool beats = control_is_proven(control) && !connection->parted;

    /* Heartbeats use the control socket, so they do not show that a firewall lets UCX through. */
    if (connection->wired_by && !connection->exchange.opened)
        deadline = min_u64(deadline, connection->wired_by);
    if (now >= deadline) {
        lose_for(connection, "has answered nothing for silence_ms",
                 deadline == connection->wired_by ? " through UCX's own ports" : "");
        return;
    }
    if (beats && now >= connection->beat_at) {
        evg_control_write(control, FRAME_HEARTBEAT, NULL, 0);
        connection->beat_at =
            now + max_u64(control_other_silence_ms(control) * MILLISECOND / BEATS_IN_A_SILENCE,
                          MILLISECOND);
    }
    evg_hub_set_timer(connection->hub, &connection->on_socket,
                      beats ? min_u64(deadline, connection->beat_at) : deadline);
}

static void take_socket(struct connection *connection, int fd)
{
    evg_control_open(&connection->control, fd, connection->judge, &connection->terms);
    connection->heard_at = connection->hub->now;
    if (evg_hub_watch(connection->hub, &connection->on_socket, fd, EPOLLIN))
        lose_for(connection, "cannot be watched for lack of memory", "");
}

static void dial(struct connection *connection)
{
    int fd = evg_dial_advance(&connection->dial);

    if (fd >= 0) {
        evg_dial_stop(&connection->dial);
        connection->dialling = false;
        take_socket(connection, fd);
    } else if (connection->dial.status) {
        lose(connection, connection->dial.status, connection->dial.cause, "", NULL);
    }
}

static void serve_socket(struct chore *chore)
{
    struct connection *connection = CONTAINER_OF(chore, struct connection, on_socket);

    if (connection->hub->stopping)
        release(connection);
    if (connection->dialling)
        dial(connection);
    if (connection->control.fd >= 0 && read_frames(connection))
        connect_wire(connection);
    if (connection->control.fd >= 0)
        keep_time(connection);
    retire_if_over(connection);
}

/* ---- What others ask for ---- */

void evg_connection_init(struct connection *connection, struct hub *hub, struct evgpu_device *dev,
                         const struct terms *terms)
{
    *connection = (struct connection){.hub = hub,
                                      .terms = *terms,
                                      .dial = {.hub = hub,
                                               .chore = &connection->on_socket,
                                               .loopback_only = !terms->trusted_network,
                                               .fd = -1},
                                      .control.fd = -1};
    chore_init(&connection->on_socket, serve_socket);
    chore_init(&connection->on_wire, serve_wire);
    chore_init(&connection->on_start, start_wire);
    evg_exchange_init(&connection->exchange, hub, &connection->on_wire, dev);
}

void evg_connection_begin(struct mail *begin)
{
    struct connection *connection = CONTAINER_OF(begin, struct connection, begin);

    connection->dialling = true;
    evg_dial_start(&connection->dial, clock_now() + connection->terms.silence_ms * MILLISECOND);
    hub_run_soon(connection->hub, &connection->on_socket);
}

void evg_connection_close(struct mail *close)
{
    struct connection *connection = CONTAINER_OF(close, struct connection, close);

    release(connection);
    hub_run_soon(connection->hub, &connection->on_socket);
}

void evg_connection_accept(struct connection *connection, int fd)
{
    evg_socket_name(fd, true, connection->name);
    take_socket(connection, fd);
    hub_run_soon(connection->hub, &connection->on_socket);
}

void evg_connection_reject(struct connection *connection)
{
    hang_up(connection);
    retire_if_over(connection);
}
