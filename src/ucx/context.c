/* UCX listens on every interface that its context knows, so each interface gets a context. */
#include "ucx/context.h"

#include <dlfcn.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <ucs/debug/debug.h>

/* When UCX is loaded it installs handlers for SIGHUP and the fault signals. This removes those that
 * are still UCX's: if UCX was loaded long before this library, the program may have replaced
 * some. */
__attribute__((constructor)) static void give_signals_back(void)
{
    Dl_info ucx, owner;

    for (int number = 1; number < SIGRTMIN && dladdr(ucs_debug_disable_signal, &ucx); number++) {
        struct sigaction action;

        if (sigaction(number, NULL, &action) == 0 && dladdr(action.sa_handler, &owner) &&
            owner.dli_fbase == ucx.dli_fbase)
            ucs_debug_disable_signal(number);
    }
}

struct settings {
    ucp_config_t *config;
    unsigned version; /* 113 for 1.13 */
    ucs_status_t status;
};

static void insist(struct settings *settings, const char *name, const char *value)
{
    if (settings->status == UCS_OK)
        settings->status = ucp_config_modify(settings->config, name, value);
}

/* Sets an option, unless the user has set its UCX_* variable. table: "", or a transport's
 * prefix. */
static void suggest(struct settings *settings, const char *table, const char *name,
                    const char *value)
{
    bool is_mm = strncmp(name, "MM_", 3) == 0;
    const char *bare = is_mm ? name + 3 : name;
    const char *const spellings[][2] = {{"", bare}, {"", name}, {table, bare}};
    char text[64];

    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        (void)snprintf(text, sizeof text, "UCX_%s%s", spellings[i][0], spellings[i][1]);
        if (getenv(text))
            return;
    }
    /* Before 1.17 a setting's name must lack its transport's prefix; from then on it must have
     * it. */
    insist(settings, settings->version < 117 ? name : text + strlen("UCX_"), value);
}

/* Leaves out cma and cuda_ipc. With those the peer itself would touch our memory, and a cancel
 * could not stop it. */
static void use_shared_memory(struct settings *settings, bool cuda)
{
    insist(settings, "TLS", cuda ? "posix,cuda_copy" : "posix");
    suggest(settings, "POSIX_", "MM_ERROR_HANDLING", "y");
    /* Other processes cannot open /proc/PID/fd of one that has changed its user. So in that case
     * UCX uses named shared memory. */
    if (prctl(PR_GET_DUMPABLE) != 1)
        suggest(settings, "POSIX_", "USE_PROC_LINK", "n");
}

/* The interface, and then each RDMA port, such as "mlx5_0:1". */
static void list_devices(const struct interface *interface, char *text, size_t size)
{
    size_t length = (size_t)snprintf(text, size, "%s", interface->name);
    glob_t ports = {0};

    glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        char device[64], port[8];

        if (sscanf(ports.gl_pathv[i], "/sys/class/infiniband/%63[^/]/ports/%7s", device, port) ==
                2 &&
            size - length > sizeof device + sizeof port)
            length += (size_t)snprintf(text + length, size - length, ",%s:%s", device, port);
    }
    globfree(&ports);
}

static void use_network(struct settings *settings, const struct interface *interface, bool cuda)
{
    char devices[2048];

    list_devices(interface, devices, sizeof devices);
    suggest(settings, "", "TLS", cuda ? "tcp,ib,cuda_copy" : "tcp,ib");
    suggest(settings, "", "NET_DEVICES", devices);
    suggest(settings, "TCP_", "CONN_NB", "y");
    /* With UCX's own 8k, a list of pages is three times slower. */
    suggest(settings, "TCP_", "TX_SEG_SIZE", "256k");
    suggest(settings, "TCP_", "RX_SEG_SIZE", "256k");
    if (interface->ipv6)
        suggest(settings, "TCP_", "AF_PRIO", "inet6,inet");
    if (settings->version >= 116)
        suggest(settings, "TCP_", "BRIDGE_ENABLE", "y");
}

static ucs_status_t open_context(struct context *context)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    struct settings settings;
    unsigned major, minor, release;

    ucp_get_version(&major, &minor, &release);
    settings.version = major * 100 + minor;
    settings.status = ucp_config_read(NULL, NULL, &settings.config);
    if (settings.status != UCS_OK)
        return settings.status;
    /* A machine need not have every transport that is named here. */
    suggest(&settings, "", "WARN_INVALID_CONFIG", "n");
    /* Messages that take different lanes could pass each other. */
    insist(&settings, "MAX_EAGER_RAILS", "1");
    if (*context->interface.name)
        use_network(&settings, &context->interface, context->wants_cuda);
    else
        use_shared_memory(&settings, context->wants_cuda);
    if (settings.status == UCS_OK)
        settings.status = ucp_init(&params, settings.config, &context->handle);
    ucp_config_release(settings.config);
    context->has_cuda = settings.status == UCS_OK && context->wants_cuda &&
                        ucp_context_query(context->handle, &attributes) == UCS_OK &&
                        attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    return settings.status;
}

ucs_status_t evg_context_get(struct list *contexts, const struct interface *interface, bool cuda,
                             struct context **out)
{
    LIST_EACH (link, contexts) {
        *out = CONTAINER_OF(link, struct context, link);
        if ((*out)->wants_cuda == cuda && (*out)->interface.ipv6 == interface->ipv6 &&
            strcmp((*out)->interface.name, interface->name) == 0)
            return UCS_OK;
    }

    struct context *context = malloc(sizeof *context);

    if (!context)
        return UCS_ERR_NO_MEMORY;
    *context = (struct context){.interface = *interface, .wants_cuda = cuda};

    ucs_status_t status = open_context(context);

    if (status != UCS_OK) {
        free(context);
        return status;
    }
    list_append(contexts, &context->link);
    *out = context;
    return UCS_OK;
}

void evg_contexts_free(struct list *contexts)
{
    for (struct list *link; (link = list_shift(contexts));) {
        struct context *context = CONTAINER_OF(link, struct context, link);

        ucp_cleanup(context->handle);
        free(context);
    }
}
