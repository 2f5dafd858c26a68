/* Tables, as text or Markdown, and the numbers in them. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include <stdbool.h>
#include <stdio.h>

enum format { FORMAT_TEXT, FORMAT_MARKDOWN, FORMAT_JSON };

enum { TABLE_COLUMNS = 24 };

struct table {
    char **cells; /* row by row; the first row is the head */
    size_t count;
    unsigned columns;
    bool right[TABLE_COLUMNS];
};

/* All columns come before any cell. A column whose cells are all empty is not printed. */
void table_column(struct table *table, const char *head, bool right_aligned);
void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Also frees it. */
void table_print(struct table *table, enum format format, FILE *file);

struct text {
    char chars[32];
};

/* Three significant digits, never an exponent; empty for NaN. */
struct text plain(double value);
struct text scaled(double value);    /* 1.25M, in powers of 1000 */
struct text size_text(double bytes); /* 4 KiB */

#endif
