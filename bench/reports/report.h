/* The parts that every command's report shares. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "measure/series.h"
#include "reports/json.h"
#include "reports/table.h"

/* Tables are printed as they come, and JSON at the end. */
struct report {
    enum format format;
    FILE *file;
    json_t *json;
};

/* Starts a report on the standard output with the version, the machine and the devices. */
struct report report_head(enum format format, const struct device_info *const *devices,
                          unsigned count);
/* A line, or an object, for first and each later series of its list that ran. */
void report_series(const struct report *report, const struct series *first);
void report_end(struct report *report);

/* Keys and their values in turn, up to a NULL. */
json_t *report_object(const char *key, ...) __attribute__((sentinel));
json_t *report_spread(struct spread spread);

/* The device's name, but never one that lets the stand-in pass for a GPU. */
const char *device_label(const struct device_info *device);
const char *machine_description(void);

#endif
