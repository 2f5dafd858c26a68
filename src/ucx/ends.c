/* Starts and stops a handle's hub, and keeps its peers and listeners until both threads are done
 * with them. */
#include "ucx/ends.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#define DEFAULT_SILENCE_MS 10000

/* The id of the process that last started a hub, and in the low half how many are running. A child
 * that was forked meanwhile has UCX's state without its threads. */
static _Atomic uint64_t hubs;

static bool was_forked_with_a_hub(void)
{
    uint64_t seen = atomic_load(&hubs);

    return (uint32_t)seen && seen >> 32 != (uint64_t)getpid();
}

static void count_hub(void)
{
    uint64_t seen = atomic_load(&hubs);

    while (!atomic_compare_exchange_weak(&hubs, &seen,
                                         (uint64_t)getpid() << 32 | ((uint32_t)seen + 1)))
        continue;
}

/* ---- Ends ---- */

void evg_end_init(struct end *end, struct evgpu *gpu, void *block, void (*hang_up)(struct end *end))
{
    *end = (struct end){
        .gpu = gpu, .block = block, .hang_up = hang_up, .owned = true, .served = true, .refs = 2};
    list_append(&CONTAINER_OF(gpu->extension, struct network, extension)->ends, &end->link);
}

void evg_end_unref(struct end *end)
{
    if (--end->refs == 0)
        free(end->block);
}

void evg_end_hang_up(struct end *end)
{
    if (!end->hung_up && end->served)
        end->hang_up(end);
    end->hung_up = true;
}

static void let_go(struct end *end, bool *holds)
{
    *holds = false;
    if (!end->owned && !end->served)
        list_remove(&end->link);
    evg_end_unref(end);
}

void evg_end_disown(struct end *end)
{
    evg_end_hang_up(end);
    let_go(end, &end->owned);
}

void evg_end_retire(struct end *end)
{
    let_go(end, &end->served);
}

/* ---- The hub ---- */

/* Hangs up each end but frees none, since callbacks that evgpu_free() has yet to run may free
 * them. */
static void close_network(struct extension *extension)
{
    LIST_EACH (link, &CONTAINER_OF(extension, struct network, extension)->ends) {
        evg_end_hang_up(CONTAINER_OF(link, struct end, link));
    }
}

static void open_last(struct mail *mail)
{
    struct network *network = CONTAINER_OF(mail, struct network, last);

    for (struct list *link; (link = list_shift(&network->ends));) {
        struct end *end = CONTAINER_OF(link, struct end, link);

        end->refs -= end->owned && end->served;
        evg_end_unref(end);
    }
    network->hub.gpu->extension = NULL;
    evg_hub_free(&network->hub);
    free(network);
}

/* A device's thread may still be ringing the hub's doorbell, so the hub cannot be freed here.
 * open_last() does that: the loop opens it once those threads have stopped, and after all the hub's
 * other mail. */
static void join_network(struct extension *extension)
{
    struct network *network = CONTAINER_OF(extension, struct network, extension);

    evg_hub_stop(&network->hub);
    atomic_fetch_sub(&hubs, 1);
    network->last.open = open_last;
    post_to_loop(&network->hub, &network->last);
}

int evg_hub_of(struct evgpu *gpu, struct hub **out)
{
    if (!gpu->extension) {
        struct network *network = malloc(sizeof *network);
        int error = network ? evg_hub_start(&network->hub, gpu) : ENOMEM;

        if (error) {
            free(network);
            errno = error;
            evg_hook()->fail(&gpu->loop.why, 0, "cannot start the thread for peers: %m");
            return EVGPU_ENOMEM;
        }
        count_hub();
        network->extension = (struct extension){close_network, join_network};
        list_init(&network->ends);
        gpu->extension = &network->extension;
    }
    *out = &CONTAINER_OF(gpu->extension, struct network, extension)->hub;
    return 0;
}

/* ---- What listening and connecting are both given ---- */

static int read_terms(const struct evgpu_peer_opts *given, struct terms *terms, struct why *why)
{
    const struct hook *hook = evg_hook();
    struct evgpu_peer_opts opts;
    int status = hook->read_sized(&opts, sizeof opts, given, "evgpu_peer_opts", why);
    const char *key = opts.key ? opts.key : "";

    if (status)
        return status;
    if (opts.reserved)
        return hook->fail(why, EVGPU_EINVAL, "evgpu_peer_opts sets a reserved field");
    if (opts.trusted_network > 1)
        return hook->fail(why, EVGPU_EINVAL, "trusted_network is %u; it is 0 or 1",
                          opts.trusted_network);
    if (opts.trusted_network && !*key)
        return hook->fail(why, EVGPU_EINVAL, "trusted_network needs a key");
    if (sodium_init() < 0)
        return hook->fail(why, EVGPU_ENOMEM, "libsodium cannot start");
    terms->silence_ms = opts.silence_ms ? opts.silence_ms : DEFAULT_SILENCE_MS;
    terms->trusted_network = opts.trusted_network;
    crypto_generichash(terms->key, sizeof terms->key, (const unsigned char *)key, strlen(key), NULL,
                       0);
    return 0;
}

int evg_check_call(struct evgpu_device *dev, const char *address,
                   const struct evgpu_peer_opts *opts, struct address *parsed, struct terms *terms)
{
    const struct hook *hook = evg_hook();

    if (!dev)
        return hook->check(NULL);
    if (was_forked_with_a_hub())
        return hook->fail(device_why(dev), EVGPU_ENOTSUP,
                          "this process was forked while its parent used UCX");

    int status = hook->check(dev);

    if (status)
        return status;
    if (!address)
        return hook->fail(device_why(dev), EVGPU_EINVAL, "the address is NULL");

    const char *flaw = evg_address_parse(address, parsed);

    if (flaw)
        return hook->fail(device_why(dev), EVGPU_EINVAL, "the address \"%.300s\" %s", address,
                          flaw);
    return read_terms(opts, terms, device_why(dev));
}
