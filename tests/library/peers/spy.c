/* The program exports these functions, so the dynamic linker finds them before UCX's own. */
#include "spy.h"

#include <dlfcn.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "standin/standin.h"

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

struct spy spy;

static bool fails(void)
{
    bool chosen = ++spy.calls == spy.fail_at;

    spy.calls_on_main_thread += gettid() == getpid();
    if (chosen)
        spy.failed = true;
    return chosen;
}

ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                              const ucp_config_t *config, ucp_context_h *context)
{
    return fails() ? UCS_ERR_NO_MEMORY
                   : REAL(ucp_init_version)(major, minor, params, config, context);
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attributes)
{
    ucs_status_t status = REAL(ucp_context_query)(context, attributes);

    if (spy.pretend_cuda)
        attributes->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    return status;
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker)
{
    return fails() ? UCS_ERR_NO_MEMORY : REAL(ucp_worker_create)(context, params, worker);
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address, size_t *size)
{
    return fails() ? UCS_ERR_NO_MEMORY : REAL(ucp_worker_get_address)(worker, address, size);
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *endpoint)
{
    return fails() ? UCS_ERR_UNREACHABLE : REAL(ucp_ep_create)(worker, params, endpoint);
}

static void *reach(const void *address, ucp_request_param_t *param)
{
    spy.cuda_requests += param->memory_type == UCS_MEMORY_TYPE_CUDA;
    if (!spy.pretend_cuda || param->memory_type != UCS_MEMORY_TYPE_CUDA)
        return (void *)address;
    param->memory_type = UCS_MEMORY_TYPE_HOST;
    return standin()->peek((uintptr_t)address);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h endpoint, unsigned id, const void *header,
                                 size_t header_size, const void *bytes, size_t count,
                                 const ucp_request_param_t *given)
{
    static char zeros[4 * FRAGMENT_SIZE];
    ucp_request_param_t param = *given;

    if (fails())
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (id == MESSAGE_NOTES && spy.drop_notes)
        return NULL;
    spy.fragments += id == MESSAGE_FRAGMENT;
    if (id == MESSAGE_FRAGMENT && spy.before_fragment)
        spy.before_fragment();
    if (id == MESSAGE_FRAGMENT && spy.falsify) {
        spy.falsify((struct fragment_header *)header, &count);
        bytes = zeros;
    }
    bytes = reach(bytes, &param);
    return REAL(ucp_am_send_nbx)(endpoint, id, header, header_size, bytes, count, &param);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *offer, void *bytes, size_t count,
                                      const ucp_request_param_t *given)
{
    ucp_request_param_t param = *given;

    if (fails())
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    bytes = reach(bytes, &param);
    return REAL(ucp_am_recv_data_nbx)(worker, offer, bytes, count, &param);
}
