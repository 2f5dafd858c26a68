/* An NVTX injection library, as a profiler has. It writes what it is told into a string. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

/* "[domain] " for each that is made, "+label " for a start, and "-label " for an end. */
char profiler_log[1024];

static char labels[16][64], the_domain;
static nvtxRangeId_t ranges;

static void note(const char *before, const char *name, const char *after)
{
    size_t used = strlen(profiler_log);

    snprintf(profiler_log + used, sizeof profiler_log - used, "%s%s%s ", before, name, after);
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    note("[", name, "]");
    return (nvtxDomainHandle_t)&the_domain;
}

static const char *judge(nvtxDomainHandle_t domain)
{
    return domain == (nvtxDomainHandle_t)&the_domain ? "" : " in another domain";
}

static nvtxRangeId_t start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *about)
{
    int sound = about->version == NVTX_VERSION && about->size == sizeof *about &&
                about->messageType == NVTX_MESSAGE_TYPE_ASCII;
    char *label = labels[++ranges % 16];

    snprintf(label, sizeof *labels, "%s", sound ? about->message.ascii : "malformed");
    note("+", label, judge(domain));
    return ranges;
}

static void end(nvtxDomainHandle_t domain, nvtxRangeId_t range)
{
    note("-", labels[range % 16], judge(domain));
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table);
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table)
{
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;

    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size))
        return 0;
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}
