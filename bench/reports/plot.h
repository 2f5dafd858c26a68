/* Latency or goodput against load, as SVG. */
#ifndef BENCH_PLOT_H
#define BENCH_PLOT_H

#include "measure/series.h"

/* Fails now, and not after minutes of work, if the file could not be written. */
void plot_check_path(const char *path);
/* Draws the list's open-loop series, and a line at p99_limit unless that is 0. If they have a
 * deadline it draws their goodput. */
void plot_write(const char *path, const struct series_list *list, const struct device_info *device,
                double p99_limit);

#endif
