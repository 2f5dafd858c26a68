/* Listening, connecting, and the ends of peers, listeners and handles. */
#include <arpa/inet.h>
#include <event2/event.h>
#include <evgpu/libevent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pair.h"
#include "spy.h"

static const char *port_of_listener(void)
{
    return strrchr(evgpu_listener_address(listener), ':');
}

/* A socket of the test's own, which answers nothing. */
static int mute_socket(bool listens, char *address, size_t room)
{
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof own;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert(bind(fd, (struct sockaddr *)&own, size) == 0 && (!listens || listen(fd, 8) == 0) &&
              getsockname(fd, (struct sockaddr *)&own, &size) == 0);
    (void)snprintf(address, room, "127.0.0.1:%d", ntohs(own.sin_port));
    return fd;
}

#define listen_fails(address, opts, status, words) \
    fails(evgpu_listen(dev, address, opts, keep_peer, NULL, &listener), status, words)
#define connect_fails(address, opts, status, words) \
    fails(evgpu_connect(dev, address, opts, &near, record, outcome_never()), status, words)

TEST(connections, mistakes_are_refused_with_their_cause)
{
    static const char *const addresses[][2] = {
        {"localhost", "has no port"},           {"[::1]", "has no port"},
        {"::1:80", "needs brackets"},           {":80", "has no host"},
        {"localhost:65536", "from 0 to 65535"}, {"localhost:http", "from 0 to 65535"},
        {"tcp://localhost:80", "is a URL"},     {NULL, "the address is NULL"}};
    const struct {
        struct evgpu_peer_opts *opts;
        const char *words;
    } options[] = {{PEER_OPTS(.trusted_network = 1), "needs a key"},
                   {PEER_OPTS(.trusted_network = 1, .key = ""), "needs a key"},
                   {PEER_OPTS(.trusted_network = 2, .key = "k"), "0 or 1"},
                   {PEER_OPTS(.reserved = 1), "reserved"},
                   {&(struct evgpu_peer_opts){0}, "size of 0"}};
    char address[32];
    int fd = mute_socket(false, address, sizeof address);

    for (size_t i = 0; i < COUNT(addresses); i++) {
        listen_fails(addresses[i][0], NULL, EVGPU_EINVAL, addresses[i][1]);
        connect_fails(addresses[i][0], NULL, EVGPU_EINVAL, addresses[i][1]);
    }
    for (size_t i = 0; i < COUNT(options); i++) {
        listen_fails("127.0.0.1:0", options[i].opts, EVGPU_EINVAL, options[i].words);
        connect_fails(address, options[i].opts, EVGPU_EINVAL, options[i].words);
    }
    connect_fails("127.0.0.1:0", NULL, EVGPU_EINVAL, "port 0");
    fails(evgpu_listen(dev, address, NULL, NULL, NULL, &listener), EVGPU_EINVAL,
          "accepted is NULL");
    fails(evgpu_connect(dev, address, NULL, NULL, record, NULL), EVGPU_EINVAL, "out is NULL");
    gives(evgpu_connect(NULL, address, NULL, &near, record, NULL), EVGPU_EINVAL);
    evgpu_peer_free(NULL);
    evgpu_listener_free(NULL);
    cr_assert_eq(evgpu_pending(gpu), 0);
    close(fd);
}

PAIR(connections, a_port_is_busy_until_its_listener_is_freed_and_its_peers_live_on)
{
    char *address = strcpy(memory_new(64), evgpu_listener_address(listener));
    struct evgpu_listener *first = listener;

    listen_fails(address, pair_opts(), EVGPU_EBUSY, "in use");
    evgpu_listener_free(first);
    gives(evgpu_listen(dev, address, pair_opts(), keep_peer, NULL, &listener), 0);
    round_trip();
    pair_connect();
    round_trip();
}

TEST(connections, take_names_spaces_and_ipv6)
{
    char address[64];

    pair_listen();
    (void)snprintf(address, sizeof address, " localhost%s\r\n", port_of_listener());
    succeeds(connecting(address, pair_opts()));
    skip_unless(evgpu_listen(dev, "[::1]:0", pair_opts(), keep_peer, NULL, &listener) == 0,
                "this machine has no IPv6");
    cr_assert(strncmp(evgpu_listener_address(listener), "[::1]:", 6) == 0);
    RUN_UNTIL(far);
    pair_connect();
    round_trip();
}

TEST(connections, need_the_same_key_and_the_same_trust)
{
    const struct {
        struct evgpu_peer_opts *opts;
        const char *words;
    } cases[] = {{PEER_OPTS(.key = "another", .trusted_network = over_tcp()), "refused the key"},
                 {PEER_OPTS(.key = "a test's key", .trusted_network = !over_tcp()),
                  "another trusted_network"}};

    pair_listen();
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct outcome *outcome = connecting(evgpu_listener_address(listener), cases[i].opts);

        ends_with(outcome, EVGPU_EPEER);
        mentions(outcome->sentence, cases[i].words);
    }
    cr_assert(!near && !far && spy.calls == 0, "it has got as far as UCX");
}

TEST(connections, a_connect_ends_by_refusal_silence_timeout_or_cancel)
{
    char closed[32], mute[32];
    int fds[] = {mute_socket(false, closed, sizeof closed), mute_socket(true, mute, sizeof mute)};
    struct outcome *refusal = connecting(closed, NULL), *cancelled = connecting(mute, NULL);
    struct outcome *silence = connecting(mute, PEER_OPTS(.silence_ms = 20));
    struct outcome *late = connecting(mute, NULL), *left = connecting(mute, NULL);

    gives(evgpu_set_timeout(gpu, late->id, 1000), 0);
    ends_with(refusal, EVGPU_EPEER);
    mentions(refusal->sentence, "cannot be reached: Connection refused");
    ends_with(silence, EVGPU_EPEER);
    mentions(silence->sentence, "answered nothing");
    ends_with(late, EVGPU_ETIMEDOUT);
    cancel(cancelled);
    ends_with(cancelled, EVGPU_ECANCELED);
    free_handle();
    cr_assert(left->status == EVGPU_ECANCELED && !near);
    close(fds[0]);
    close(fds[1]);
}

TEST(connections, a_peer_that_ucx_does_not_reach_is_lost_despite_its_heartbeats)
{
    struct evgpu_peer_opts opts = *pair_opts();

    pair_open(); /* so that UCX's start does not count against the short silence */
    round_trip();
    spy.drop_notes = true;
    opts.silence_ms = 300;
    ends_with(connecting(evgpu_listener_address(listener), &opts), EVGPU_EPEER);
}

TEST(connections, are_not_pending_but_an_attached_loop_hears_of_them)
{
    struct event_base *base = event_base_new();

    gives(evgpu_event_attach(gpu, base), 0);
    pair_open();

    struct outcome *lost = peer_lost(far, true);
    struct event *alive = evtimer_new(base, NULL, NULL);

    cr_assert(evgpu_pending(gpu) == 0 && event_base_dispatch(base) == 1);
    evtimer_add(alive, &(struct timeval){.tv_sec = 1000});
    evgpu_peer_free(near);
    while (!lost->calls)
        event_base_loop(base, EVLOOP_ONCE);
    event_free(alive);
    free_handle();
    event_base_free(base);
}

PAIR(connections, freeing_a_peer_fails_the_steps_of_both_ends)
{
    struct evgpu_buf *dst = device_words(KIB, 1);
    struct outcome *lost = peer_lost(far, true), *sent = sending(1, host_buf(KIB));
    struct outcome *received = receiving(2, dst);
    struct evgpu_chain *unsubmitted = step_send(chain_new(), 3, host_buf(KIB));

    round_trip();
    peer_lost(near, false);
    evgpu_peer_free(near);
    ends_with(sent, EVGPU_EPEER);
    mentions(sent->sentence, "freed at this end");
    ends_with(submit(unsubmitted), EVGPU_EPEER);
    ends_with(received, EVGPU_EPEER);
    mentions(received->sentence, "has freed its end");
    cr_assert(lost->status == EVGPU_EPEER && lost->turn < received->turn);
    gives(evgpu_buf_status(dst), EVGPU_EDEPEND);
    ends_with(receiving(4, dst), EVGPU_EPEER);
    ends_with(peer_lost(far, true), EVGPU_EPEER);
    peer_lost(far, false);
    evgpu_peer_free(far);
    settle();
}

PAIR(connections, freeing_does_not_fail_a_send_whose_receive_has_ended)
{
    struct outcome *received = receiving(1, device_buf(KIB));

    round_trip();
    settle();
    spy.drop_notes = true; /* as a forced close may */

    struct outcome *sent = sending(1, host_buf(KIB)), *lost = peer_lost(near, true);

    succeeds(received);
    still_waits(sent);
    evgpu_peer_free(far);
    succeeds(sent);
    ends_with(lost, EVGPU_EPEER);
}

PAIR(connections, either_end_may_be_freed_under_a_big_transfer)
{
    struct evgpu_buf *src = device_buf(12 * MIB), *dst = device_buf(12 * MIB);

    for (int i = 0; i < 2; i++, pair_connect()) {
        struct gate *gate = fragment_gate();
        struct outcome *sent = sending(1, src), *received = receiving(1, dst);

        reach(gate);
        evgpu_peer_free(i ? near : far);
        gate_open(gate);
        ends_with(sent, EVGPU_EPEER);
        ends_with(received, EVGPU_EPEER);
    }
}

static void free_near(struct outcome *outcome)
{
    (void)outcome;
    evgpu_peer_free(near);
    evgpu_listener_free(listener);
}

PAIR(connections, freeing_the_handle_frees_what_is_left)
{
    struct evgpu_chain *unsubmitted = step_send(chain_new(), 9, host_buf(KIB));
    struct outcome *waiting = sending(2, host_buf(KIB));

    waiting->then = free_near;
    peer_lost(far, false);
    sending(1, device_buf(12 * MIB));
    receiving(1, device_buf(12 * MIB));
    RUN_UNTIL(spy.fragments > 0);
    for (int i = 0; i < 4; i++)
        connecting(evgpu_listener_address(listener), pair_opts());
    free_handle();
    cr_assert_eq(waiting->status, EVGPU_ECANCELED);
    cr_assert_eq(accepted_count, 1);
    gives(evgpu_submit(unsubmitted, record, outcome_never()), EVGPU_ECLOSED);
}

static void free_everything(struct evgpu_peer *peer, void *called)
{
    evgpu_listener_free(listener);
    evgpu_peer_free(peer);
    ++*(int *)called;
}

TEST(connections, accepted_may_free_its_listener_and_its_peer)
{
    int called = 0;

    gives(evgpu_listen(dev, "127.0.0.1:0", pair_opts(), free_everything, &called, &listener), 0);
    for (int i = 0; i < 3; i++)
        connecting(evgpu_listener_address(listener), pair_opts());
    drain();
    RUN_UNTIL(called);
    settle();
    cr_assert_eq(called, 1);
}

static void free_at_once(struct evgpu_peer *peer, void *arg)
{
    (void)arg;
    evgpu_peer_free(peer);
}

TEST(connections, a_peer_may_go_while_ucx_is_connecting)
{
    struct evgpu *other;
    struct evgpu_device *its;

    gives(evgpu_new(NULL, &other), 0);
    gives(evgpu_device_open(other, "cpu", NULL, &its), 0);
    gives(evgpu_listen(its, "127.0.0.1:0", pair_opts(), free_at_once, NULL, &listener), 0);
    for (size_t round = 0; round < rounds(45, 1000); round++) {
        unsigned calls = spy.calls;
        struct outcome *outcome = connecting(evgpu_listener_address(listener), pair_opts());

        /* The listening end hears of its peer, and so frees it, at another stage in each round. */
        for (uint64_t began = now_us(); !outcome->calls && spy.calls < calls + round % 9;) {
            evgpu_dispatch(gpu);
            hang_guard(began, "UCX's calls", __FILE__, __LINE__);
        }
        RUN_UNTIL(evgpu_dispatch(other) >= 0 && outcome->calls);
        cr_assert(outcome->status == 0 || outcome->status == EVGPU_EPEER);
        if (!outcome->status) {
            struct outcome *lost = peer_lost(near, true);

            RUN_UNTIL(evgpu_dispatch(other) >= 0 && lost->calls);
            evgpu_peer_free(near);
        }
    }
    evgpu_free(other);
}

PAIR(connections, one_peer_cannot_match_another_s_transfer)
{
    struct evgpu_buf *dst = host_buf(KIB);
    struct evgpu_peer *first = near;
    struct outcome *received = receiving(1, dst);

    pair_connect();
    sending(1, host_words(KIB, 2));
    round_trip();
    still_waits(received);
    near = first;
    succeeds(sending(1, host_words(KIB, 1)));
    succeeds(received);
    holds(dst, 1);
}
