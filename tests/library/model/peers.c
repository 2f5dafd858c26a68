/* A program is one list of moves: transfers of some parts from one side's buffer to the other's,
 * and fills. Each side submits its own steps in that order, but at its own pace, so the list is a
 * serial run that has to explain every status, every byte and every spoil mark. */
#include "peers.h"

#include <evgpu/peer.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFERS = 3, PARTS = 6, MAX_TAKEN = 4, MAX_PART = 400000, OWN_FAILURE = 42 };
enum { SENDER, RECEIVER }; /* a fill has only the second */

struct half {
    unsigned side, buffer, parts[MAX_TAKEN];
    bool fails_first, times_out;
    enum { UNSUBMITTED, SUBMITTED, WITHDRAWN } state;
    bool stopped; /* a cancel or a timeout may have taken */
    evgpu_id id;
    int status, step_status, dones, releases;
    uint8_t seen[MAX_TAKEN]; /* what a receive's parts then held; 0xff if that was a mixture */
    bool has_seen;
};

static struct move {
    bool is_fill;
    unsigned count;
    struct half halves[2];
} moves[MAX_MOVES];

static struct side {
    struct evgpu *gpu;
    struct evgpu_device *dev;
    struct evgpu_peer *peer;
    struct evgpu_buf *bufs[BUFFERS];
    unsigned next;  /* move */
    bool has_freed; /* its peer or its handle */
    int connected, losses;
    uint8_t value[BUFFERS][PARTS]; /* these two are the reference's */
    bool spoiled[BUFFERS][PARTS];
} sides[2];

static const struct peer_episode *episode;
static unsigned short dice[3];
static size_t part_size;

static unsigned below(unsigned bound)
{
    return (unsigned)nrand48(dice) % bound;
}

static _Noreturn void broken(const char *promise, const struct move *at)
{
    for (const struct move *move = moves; move < moves + episode->moves && move <= at; move++) {
        fprintf(stderr, "%td:", move - moves);
        for (const struct half *half = move->halves + move->is_fill; half < move->halves + 2;
             half++) {
            fprintf(stderr, "  side %u buffer %u parts", half->side, half->buffer);
            for (unsigned i = 0; i < move->count; i++)
                fprintf(stderr, " %u", half->parts[i]);
            fprintf(stderr, "%s%s: step %d, chain %d", half->fails_first ? " after a failure" : "",
                    half->stopped ? " stopped" : "", half->step_status, half->status);
        }
        fputc('\n', stderr);
    }
    fprintf(stderr, "FAILED with seed %" PRIu64 ": %s\n", episode->seed, promise);
    exit(1);
}

#define HOLDS(promise, move) ((promise) ? (void)0 : broken(#promise, move))
#define LAST_MOVE (&moves[episode->moves - 1])

/* ---- The program ---- */

static void generate(void)
{
    unsigned odds = 30 + below(200);

    part_size = below(4) ? 1 + below(3000) : MAX_PART - below(1000);
    for (struct move *move = moves; move <= LAST_MOVE; move++) {
        unsigned from = below(2);

        *move = (struct move){.is_fill = !below(3), .count = below(MAX_TAKEN + 1)};
        move->count += move->is_fill && !move->count;
        for (unsigned role = SENDER; role <= RECEIVER; role++) {
            struct half *half = &move->halves[role];
            unsigned first = below(PARTS), stride = below(2) ? 1 : PARTS - 1;

            if (move->is_fill) {
                first = below(PARTS + 1 - move->count);
                stride = 1;
            }
            *half = (struct half){.side = from ^ role,
                                  .buffer = below(BUFFERS),
                                  .fails_first = !below(odds),
                                  .times_out = !below(odds)};
            for (unsigned i = 0; i < move->count; i++)
                half->parts[i] = role == SENDER ? below(PARTS) : (first + i * stride) % PARTS;
        }
    }
}

static uint8_t value_of(const struct move *fill)
{
    return (uint8_t)(1 + (fill - moves) % 250);
}

/* ---- Running it ---- */

static int fail_step(void *const *args, void *arg)
{
    (void)args, (void)arg;
    return OWN_FAILURE;
}

static int look(void *const *args, void *arg)
{
    struct half *half = arg;
    const uint8_t *part = args[0];

    for (unsigned i = 0; i < *(unsigned *)args[1]; i++, part += part_size)
        half->seen[i] = memcmp(part, part + 1, part_size - 1) ? 0xff : *part;
    half->has_seen = true;
    return 0;
}

static void add_look(struct evgpu_chain *chain, struct half *half, unsigned count)
{
    struct evgpu_buf *copy = evgpu_scratch(chain, EVGPU_BUF_HOST, count * part_size);
    struct evgpu_span spans[MAX_TAKEN];

    for (unsigned i = 0; i < count; i++)
        spans[i] = (struct evgpu_span){i * part_size, half->parts[i] * part_size, part_size};
    evgpu_copy_list(chain, copy, sides[half->side].bufs[half->buffer], spans, count);
    evgpu_call(chain, (struct evgpu_arg[]){EVGPU_IN(copy), EVGPU_VALUE(count)}, 2, look, half);
}

static void on_release(int status, void *arg)
{
    ((struct half *)arg)->step_status = status;
    ((struct half *)arg)->releases++;
}

static void on_done(int status, void *arg)
{
    ((struct half *)arg)->status = status;
    ((struct half *)arg)->dones++;
}

static void stop(struct half *half)
{
    if (half->state == SUBMITTED && sides[half->side].gpu)
        half->stopped |= evgpu_cancel(sides[half->side].gpu, half->id) == 0;
}

/* A refused chain tells nobody, so the other half is not left to wait for it. */
static void withdraw(struct move *move, struct half *half)
{
    struct half *other = &move->halves[half == move->halves];

    half->state = WITHDRAWN;
    if (other->state == UNSUBMITTED)
        other->state = WITHDRAWN;
    stop(other);
}

static void submit(struct move *move, unsigned role)
{
    struct half *half = &move->halves[role];
    struct side *side = &sides[half->side];
    struct evgpu_buf *buf = side->bufs[half->buffer];
    struct evgpu_chain *chain = evgpu_chain_new(side->dev);
    struct evgpu_extent extents[2 * MAX_TAKEN];
    size_t count = 0;

    for (unsigned i = 0; i < move->count; i++) {
        size_t start = half->parts[i] * part_size, cut = role == SENDER ? below(part_size) : 0;

        extents[count++] = (struct evgpu_extent){start + cut, part_size - cut};
        extents[count++] = (struct evgpu_extent){start, cut};
    }
    evgpu_chain_set_priority(chain, (int)below(3) - 1);
    if (half->fails_first)
        evgpu_call(chain, NULL, 0, fail_step, NULL);
    if (move->is_fill)
        evgpu_fill(chain, buf, half->parts[0] * part_size, move->count * part_size, value_of(move));
    else
        (role == SENDER ? evgpu_send : evgpu_receive)(chain, side->peer, (uint64_t)(move - moves),
                                                      buf, extents, count);
    evgpu_on_release(chain, on_release, half);
    if (role == RECEIVER)
        add_look(chain, half, move->count);
    half->id = evgpu_submit(chain, on_done, half);
    HOLDS(half->id > 0 || episode->faulty, move);
    half->state = SUBMITTED;
    if (half->id < 0)
        withdraw(move, half);
    else if (half->times_out)
        half->stopped = evgpu_set_timeout(side->gpu, half->id, below(1000)) == 0;
}

static void submit_next(struct side *side)
{
    struct move *move = &moves[side->next++];

    for (unsigned role = move->is_fill; role <= RECEIVER; role++)
        if (&sides[move->halves[role].side] == side && move->halves[role].state == UNSUBMITTED)
            submit(move, role);
}

static void turn(int wait_ms)
{
    struct pollfd fds[2];

    for (int i = 0; i < 2; i++)
        fds[i] = (struct pollfd){sides[i].gpu ? evgpu_fd(sides[i].gpu) : -1, POLLIN, 0};
    poll(fds, 2, wait_ms);
    for (int i = 0; i < 2; i++)
        if (sides[i].gpu)
            evgpu_dispatch(sides[i].gpu);
}

static void drain(void)
{
    while (evgpu_pending(sides[0].gpu) || evgpu_pending(sides[1].gpu))
        turn(-1);
}

static void free_handle(struct side *side)
{
    for (struct move *move = moves; move <= LAST_MOVE; move++)
        for (struct half *half = move->halves; half < move->halves + 2; half++)
            half->stopped |= &sides[half->side] == side && !half->dones;
    for (int i = 0; i < BUFFERS; i++)
        evgpu_buf_unref(side->bufs[i]);
    evgpu_free(side->gpu);
    memset(side->bufs, 0, sizeof side->bufs);
    side->gpu = NULL;
}

static void play(void)
{
    unsigned frees_at = below(3) ? UINT32_MAX : episode->moves - 1 - below(episode->moves / 2);
    unsigned cancel_odds = 10 + below(200);

    while (sides[0].next < episode->moves || sides[1].next < episode->moves) {
        struct side *side = &sides[below(2)];

        if (side->next == frees_at) {
            frees_at = UINT32_MAX;
            side->has_freed = true;
            side->next = episode->moves;
            if (below(2))
                free_handle(side);
            else
                evgpu_peer_free(side->peer);
        }
        if (side->next < episode->moves)
            submit_next(side);
        if (!below(cancel_odds))
            stop(&moves[(side->next + episode->moves - 1 - below(4)) % episode->moves]
                      .halves[below(2)]);
        if (!below(3))
            turn(!below(4));
    }
    drain();
}

/* ---- Judging it ---- */

static bool has_succeeded(const struct half *half)
{
    return half->state == SUBMITTED && !half->step_status;
}

/* Whether its own side could have ended the step with that status. */
static bool is_own_doing(const struct half *half, int status)
{
    if (status == EVGPU_ECANCELED || status == EVGPU_ETIMEDOUT)
        return half->stopped;
    if (status == EVGPU_EPEER)
        return sides[0].has_freed || sides[1].has_freed || episode->faulty;
    if (status == OWN_FAILURE)
        return half->fails_first;
    return episode->faulty &&
           (status == EVGPU_ENOMEM || status == EVGPU_EDRIVER || status == EVGPU_ELOST);
}

static void judge_statuses(const struct move *move, bool source_is_spoiled)
{
    const struct half *send = &move->halves[SENDER], *receive = &move->halves[RECEIVER];
    bool has_cause = source_is_spoiled || episode->faulty;

    for (const struct half *half = send; half <= receive; half++)
        has_cause |= half->fails_first || half->stopped;
    for (const struct half *half = move->is_fill ? receive : send; half <= receive; half++) {
        int step = half->step_status;

        HOLDS(half->dones == (half->state == SUBMITTED) && half->releases == half->dones, move);
        HOLDS(!step || is_own_doing(half, step) ||
                  (step == EVGPU_EDEPEND && has_cause && !move->is_fill),
              move);
        HOLDS(half->status == step || is_own_doing(half, half->status), move);
        HOLDS(half->status || !step, move);
        HOLDS(!has_succeeded(half) || !half->fails_first, move);
    }
    if (move->is_fill || episode->faulty)
        return;
    if (has_succeeded(send))
        HOLDS(has_succeeded(receive), move);
    if (has_succeeded(receive))
        HOLDS(has_succeeded(send) || send->stopped || sides[send->side].has_freed, move);
}

static void judge_move(const struct move *move)
{
    const struct half *send = &move->halves[SENDER], *receive = &move->halves[RECEIVER];
    struct side *from = &sides[send->side], *to = &sides[receive->side];
    bool source_is_spoiled = false;

    for (unsigned i = 0; i < move->count && !move->is_fill; i++)
        source_is_spoiled |= from->spoiled[send->buffer][send->parts[i]];
    judge_statuses(move, source_is_spoiled);
    if (!move->is_fill && (has_succeeded(send) || has_succeeded(receive)))
        HOLDS(!source_is_spoiled && !send->fails_first && send->state == SUBMITTED, move);
    HOLDS(receive->state != SUBMITTED || receive->status || receive->has_seen, move);
    for (unsigned i = 0; i < move->count && receive->state == SUBMITTED; i++) {
        uint8_t value = move->is_fill ? value_of(move) : from->value[send->buffer][send->parts[i]];

        to->value[receive->buffer][receive->parts[i]] = value;
        to->spoiled[receive->buffer][receive->parts[i]] = !has_succeeded(receive);
        HOLDS(!receive->has_seen || receive->seen[i] == value, move);
    }
}

static void judge(struct peer_tally *tally)
{
    for (const struct move *move = moves; move <= LAST_MOVE; move++) {
        judge_move(move);
        tally->transfers += !move->is_fill;
        tally->succeeded += !move->is_fill && has_succeeded(&move->halves[RECEIVER]);
    }
    for (const struct side *side = sides; side < sides + 2; side++) {
        bool lost = side->gpu && evgpu_device_status(side->dev);

        tally->devices_lost += lost;
        HOLDS(side->losses <= (sides[side == sides].has_freed || episode->faulty), LAST_MOVE);
        for (size_t i = 0; side->gpu && !lost && i < (size_t)BUFFERS * PARTS; i++)
            HOLDS(evgpu_buf_range_status(side->bufs[i / PARTS], i % PARTS * part_size, 1) ==
                      (side->spoiled[i / PARTS][i % PARTS] ? EVGPU_EDEPEND : 0),
                  LAST_MOVE);
    }
}

/* ---- Setting it up ---- */

static void on_lost(int status, void *side)
{
    HOLDS(status == EVGPU_EPEER, LAST_MOVE);
    ((struct side *)side)->losses++;
}

static void on_accepted(struct evgpu_peer *peer, void *side)
{
    ((struct side *)side)->peer = peer;
}

static void on_connected(int status, void *side)
{
    ((struct side *)side)->connected = status ? status : 1;
}

/* One buffer of each kind: the device's, pinned and pageable. */
static bool open_side(struct side *side, const char *device)
{
    static uint8_t pageable[2][PARTS * MAX_PART];
    struct evgpu_device_opts opts = {
        .size = sizeof opts, .device_reserve = EVGPU_NO_RESERVE, .host_reserve = EVGPU_NO_RESERVE};
    size_t size = PARTS * part_size;

    if (evgpu_new(NULL, &side->gpu) || evgpu_device_open(side->gpu, device, &opts, &side->dev) ||
        evgpu_buf_new(side->dev, EVGPU_BUF_DEVICE, size, &side->bufs[0]) ||
        evgpu_buf_new(side->dev, EVGPU_BUF_HOST, size, &side->bufs[1]) ||
        evgpu_buf_wrap(side->dev, EVGPU_BUF_HOST, memset(pageable[side - sides], 0, size), size,
                       NULL, NULL, &side->bufs[2]))
        return false;
    for (int i = 0; i < BUFFERS; i++)
        if (evgpu_buf_partition(side->bufs[i], part_size))
            return false;
    return true;
}

static bool connect_sides(void)
{
    struct evgpu_peer_opts opts = {.size = sizeof opts,
                                   .silence_ms = episode->faulty ? 500 : 100000,
                                   .key = "the model's",
                                   .trusted_network = episode->seed % 2};
    struct evgpu_listener *listener;
    char address[64];

    if (evgpu_listen(sides[0].dev, "127.0.0.1:0", &opts, on_accepted, sides, &listener))
        return false;
    snprintf(address, sizeof address, "%s%s", below(2) ? "127.0.0.1" : "localhost",
             strchr(evgpu_listener_address(listener), ':'));
    if (evgpu_connect(sides[1].dev, address, &opts, &sides[1].peer, on_connected, sides + 1) < 0)
        return false;
    while (!sides[1].connected || (sides[1].connected > 0 && !sides[0].peer))
        turn(-1);
    for (int i = 0; i < 2; i++)
        evgpu_peer_on_lost(sides[i].peer, on_lost, sides + i);
    return sides[1].connected > 0;
}

void run_peer_episode(const struct peer_episode *given, struct peer_tally *tally)
{
    uint64_t mixed = given->seed * 0x9e3779b97f4a7c15U >> 16;

    episode = given;
    memcpy(dice, (unsigned short[]){mixed, mixed >> 16, mixed >> 32}, sizeof dice);
    memset(sides, 0, sizeof sides);
    generate();
    if (open_side(sides, episode->devices[0]) && open_side(sides + 1, episode->devices[1]) &&
        connect_sides()) {
        play();
        judge(tally);
    } else {
        HOLDS(episode->faulty, moves);
    }
    free_handle(sides);
    free_handle(sides + 1);
}
