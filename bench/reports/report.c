/* Prints what a run was made on, and the figures of its series. */
#include "reports/report.h"

#include "measure/errors.h"
#include "measure/program.h"
#include "peers/peer.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/utsname.h>

static const char *const figure_keys[FIGURES] = {
    [CHAINS] = "chains",
    [RATE] = "chains_per_second",
    [BYTES_RATE] = "bytes_per_second",
    [P50] = "p50_us",
    [P99] = "p99_us",
    [P999] = "p99_9_us",
    [CPU_PER_CHAIN] = "cpu_us_per_chain",
    [CPU_PERCENT] = "cpu_percent",
    [STALL_P99] = "stall_p99_us",
    [STALL_WORST] = "stall_worst_us",
    [PEAK_BYTES] = "peak_memory_bytes",
    [UNSERVED] = "unserved",
    [BYTES_PER_CHAIN] = "memory_bytes_per_chain",
    [NS_PER_CHAIN] = "ns_per_chain",
    [MALLOCS] = "mallocs",
    [SYSCALLS_PER_CHAIN] = "syscalls_per_chain",
    [DRIVER_CALLS_PER_CHAIN] = "driver_calls_per_chain",
    [CALLS_WITHOUT_QUERIES] = "driver_calls_without_queries",
    [EPOLL_CTLS] = "epoll_ctls",
    [GOODPUT] = "goodput_per_second",
    [SUBMIT_US] = "submit_us",
    [IN_TIME] = "in_time",
    [PIECES_WAITED] = "pieces_waited",
    [PIECES_AFTER_CANCEL] = "pieces_after_cancel",
    [RATE_KEPT] = "rate_kept",
    [RATE_KEPT_BUSY] = "rate_kept_busy",
    [SHARE_OF_ALLOWED] = "share_of_allowed",
    [DISPATCH_P999] = "dispatch_p99_9_us",
    [NOTICE_MS] = "notice_ms",
    [POOLED_MIB] = "pooled_mib",
    [ROOM_MIB] = "room_mib",
    [LIMITS_MIB] = "limits_mib",
    [MEMORY_GROWTH] = "memory_growth",
    [BYTES_PER_PART] = "bytes_per_part",
    [WEIGHT_COPIES] = "weight_copies",
    [NEW_THREADS] = "new_threads",
    [GRAPH_PAYS_FROM] = "graph_pays_from",
    [EVGPU_THREADS] = "evgpu_threads",
    [UNATTENDED] = "run_unattended",
    [FIRST_UNATTENDED] = "first_run_unattended",
    [RUN_AFTER_CANCEL] = "run_after_cancel",
    [ITEMS_A_BATCH] = "items_per_batch",
    [IDLE_PERCENT] = "idle_percent",
};

static const struct {
    const char *head;
    enum figure figure;
    double unit;
} columns[] = {
    {"goodput/s", GOODPUT, 1},    {"GB/s", BYTES_RATE, 1e9},    {"p50 us", P50, 1},
    {"p99 us", P99, 1},           {"p99.9 us", P999, 1},        {"submit us", SUBMIT_US, 1},
    {"CPU us", CPU_PER_CHAIN, 1}, {"stall us", STALL_WORST, 1}, {"peak MiB", PEAK_BYTES, 1 << 20},
    {"unserved", UNSERVED, 1},    {"mallocs", MALLOCS, 1},      {"syscalls", SYSCALLS_PER_CHAIN, 1},
};

const char *device_label(const struct device_info *device)
{
    return device->stand_in ? "stand-in" : device->name;
}

const char *machine_description(void)
{
    static char description[400];
    FILE *cpuinfo = fopen("/proc/cpuinfo", "re");
    struct utsname system;
    char model[128] = "";
    char line[256];

    uname(&system);
    while (cpuinfo && !*model && fgets(line, sizeof line, cpuinfo))
        sscanf(line, "model name : %127[^\n]", model);
    if (cpuinfo)
        fclose(cpuinfo);
    snprintf(description, sizeof description, "%u usable cores of %s, Linux %.*s", usable_cpus(),
             *model ? model : system.machine, (int)strspn(system.release, "0123456789."),
             system.release);
    return description;
}

json_t *report_object(const char *key, ...)
{
    json_t *object = report_empty_object();
    va_list args;

    va_start(args, key);
    for (; key; key = va_arg(args, const char *))
        report_set(object, key, va_arg(args, json_t *));
    va_end(args);
    return object;
}

json_t *report_spread(struct spread spread)
{
    if (!isfinite(spread.median))
        return report_number(NAN);
    return report_object("median", report_number(spread.median), "min", report_number(spread.least),
                         "max", report_number(spread.most), NULL);
}

static json_t *head_as_json(const struct device_info *const *devices, unsigned count)
{
    json_t *list = report_list();

    for (unsigned i = 0; i < count; i++)
        report_append(list,
                      report_object("name", report_text(device_label(devices[i])), "description",
                                    report_text(devices[i]->description), "stand_in",
                                    report_flag(devices[i]->stand_in), "start_seconds",
                                    report_number(devices[i]->start_seconds), NULL));
    return report_object("version", report_text(program.version()), "machine",
                         report_text(machine_description()), "devices", list, NULL);
}

struct report report_head(enum format format, const struct device_info *const *devices,
                          unsigned count)
{
    const char *bullet = format == FORMAT_MARKDOWN ? "- " : "";

    if (format == FORMAT_JSON)
        return (struct report){format, stdout, head_as_json(devices, count)};
    printf("%sevgpu %s on %s\n", bullet, program.version(), machine_description());
    for (unsigned i = 0; i < count; i++)
        printf("%s%s: %s%s\n", bullet, device_label(devices[i]), devices[i]->description,
               devices[i]->stand_in ? "; a test driver on the CPU, not a GPU" : "");
    return (struct report){format, stdout, NULL};
}

void report_end(struct report *report)
{
    if (report->format != FORMAT_JSON)
        return;
    if (!report_dump(report->json, report->file))
        fatal("cannot write the report: %s", strerror(errno));
    fputc('\n', report->file);
}

static json_t *series_as_json(const struct series *series)
{
    const struct trial *trial = &series->trial;
    json_t *object = report_empty_object();

    if (series->row) {
        report_set(object, "row", report_text(series->row));
        report_set(object, "variant", report_text(series->variant));
    }
    report_set(object, "peer", report_text(trial->peer->name));
    report_set(object, "device", report_text(trial->stand_in ? "stand-in" : trial->device));
    report_set(object, "workload", report_text(trial_name(trial)));
    report_set(object, "size", report_number((double)trial->size));
    report_set(object, "depth", report_number(trial->depth));
    report_set(object, "offered_per_second", report_number(trial->rate > 0 ? trial->rate : NAN));
    report_set(object, "deadline_us",
               report_number(trial->deadline_us ? (double)trial->deadline_us : NAN));
    report_set(object, "seconds", report_number(trial->seconds));
    report_set(object, "rounds", report_number(series->rounds));
    for (int i = 0; i < FIGURES; i++) {
        struct spread spread = series_spread(series, (enum figure)i);

        if (i < FIRST_OF_A_SCENARIO || !isnan(spread.median))
            report_set(object, figure_keys[i], report_spread(spread));
    }
    return object;
}

static void add_own_figures(const struct series *series, struct table *table)
{
    char text[256] = "";

    for (int i = FIRST_OF_A_SCENARIO; i < FIGURES; i++) {
        double median = series_median(series, (enum figure)i);

        if (!isnan(median))
            snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s %s", *text ? ", " : "",
                     figure_keys[i], plain(median).chars);
    }
    table_cell(table, "%s", text);
}

static void series_as_row(const struct series *series, struct table *table)
{
    const struct trial *trial = &series->trial;
    struct spread rate = series_spread(series, RATE);

    if (series->row)
        table_cell(table, "%s", series->row);
    else
        table_cell(table, "%s%s%s", trial_name(trial), trial->size ? " " : "",
                   trial->size ? size_text((double)trial->size).chars : "");
    table_cell(table, "%s", series->row ? "" : plain(trial->depth).chars);
    table_cell(table, "%s", trial->rate > 0 ? scaled(trial->rate).chars : "");
    table_cell(table, "%s%s%s", trial->peer->name, series->variant ? ", " : "",
               series->variant ? series->variant : "");
    table_cell(table, "%s", scaled(rate.median).chars);
    if (series->rounds > 1 && !isnan(rate.median))
        table_cell(table, "%s-%s", scaled(rate.least).chars, scaled(rate.most).chars);
    else
        table_cell(table, "%s", "");
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        table_cell(table, "%s",
                   plain(series_median(series, columns[i].figure) / columns[i].unit).chars);
    add_own_figures(series, table);
}

void report_series(const struct report *report, const struct series *first)
{
    struct table table = {0};

    if (report->format == FORMAT_JSON) {
        json_t *results = report_list();

        for (const struct series *series = first; series; series = series->next)
            if (series->rounds)
                report_append(results, series_as_json(series));
        report_set(report->json, "results", results);
        return;
    }
    table_column(&table, first && first->row ? "row" : "workload", false);
    table_column(&table, "depth", true);
    table_column(&table, "offered/s", true);
    table_column(&table, "peer", false);
    table_column(&table, "chains/s", true);
    table_column(&table, "range", true);
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        table_column(&table, columns[i].head, true);
    table_column(&table, "other figures", false);
    for (const struct series *series = first; series; series = series->next)
        if (series->rounds)
            series_as_row(series, &table);
    table_print(&table, report->format, report->file);
}
